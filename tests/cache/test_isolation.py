"""An answer never leaves its partition, on either tier."""

import pytest

from cache_service import Question, Reason
from tests.support import PARAPHRASE, STORED

LAPTOPS = [{"role": "user", "content": "Tell me about laptops"}]
DESKS = [{"role": "user", "content": "Tell me about desks"}]
SCHEMA = {"response_format": {"type": "object"}}


@pytest.mark.parametrize("query", [STORED, PARAPHRASE])
@pytest.mark.parametrize(
    ("own", "other"),
    [
        ({"tenant": "acme"}, {"tenant": "globex"}),
        ({"scope": ["staff"]}, {"scope": ["board"]}),
        ({"scope": ["staff"]}, {}),
        ({}, {"scope": ["staff"]}),
        ({"scope": ["staff"]}, {"scope": ["staff", "board"]}),
        ({"scope": ["legal,hr"]}, {"scope": ["legal", "hr"]}),
        ({"scope": ["legal/emea"]}, {"scope": ["legal"]}),
        ({"user": "ann"}, {"user": "bob"}),
        ({"user": "ann"}, {}),
        ({}, {"user": "ann"}),
        ({"language": "en"}, {"language": "fr"}),
        ({"language": "zh"}, {"language": "zh-TW"}),
        ({"context": {"model": "acme/chat:v2"}}, {"context": {"model": "acme/chat:v3"}}),
        ({"context": {"system": "Be brief"}}, {"context": {"system": "Answer in verse"}}),
        ({"context": LAPTOPS}, {"context": DESKS}),
        ({"context": {"top_k": 5}}, {"context": {"top_k": 50}}),
        ({"context": SCHEMA}, {"context": {"response_format": {"type": "array"}}}),
        ({"context": SCHEMA}, {}),
    ],
)
async def test_only_the_own_partition_hits(cache, query, own, other):
    await cache.store(Question(STORED, **own), "mine")
    miss = await cache.lookup(Question(query, **other))
    assert (miss.reason, miss.candidates) == (Reason.NO_CANDIDATE, ())
    assert (await cache.lookup(Question(query, **own))).answer == "mine"


@pytest.mark.parametrize(
    ("stored", "asked"),
    [
        ({"scope": ["a", "b"]}, {"scope": ["b", "a", "a"]}),
        ({"language": "EN"}, {"language": "en_us"}),
        ({"language": "en-GB"}, {}),
        (
            {"context": {"a": 1, "b": {"c": 2, "d": 3}}},
            {"context": {"b": {"d": 3, "c": 2}, "a": 1}},
        ),
    ],
)
async def test_other_spellings_of_one_partition_hit(cache, stored, asked):
    await cache.store(Question(STORED, **stored), "yes")
    assert (await cache.lookup(Question(STORED, **asked))).answer == "yes"


async def test_each_scope_keeps_its_own_answer(cache):
    question = "What is the travel allowance?"
    for scope in ("staff", "board"):
        await cache.store(Question(question, scope=[scope]), scope)
    for scope in ("staff", "board"):
        assert (await cache.lookup(Question(question, scope=[scope]))).answer == scope


async def test_a_long_question_stays_with_its_tenant(cache):
    question = "Explain the rule on " + "shipping and handling costs " * 50
    await cache.store(Question(question, tenant="acme"), "ours")
    assert not (await cache.lookup(Question(question, tenant="globex"))).hit
    assert (await cache.lookup(Question(question, tenant="acme"))).hit


async def test_tool_requests_are_neither_served_nor_stored(cache):
    assert (await cache.store(Question(STORED, tools=True), "call")).reason is Reason.TOOLS
    assert not (await cache.lookup(Question(STORED))).hit
    await cache.store(Question(STORED), "text")
    assert (await cache.lookup(Question(STORED, tools=True))).reason is Reason.TOOLS
    assert (await cache.lookup(Question(STORED))).hit


@pytest.mark.parametrize(
    "query", ["where is my order?", "我的订单到哪了", "Summarise my last invoice"]
)
async def test_a_personal_question_needs_a_user_and_a_ttl(cache, query):
    assert (await cache.store(Question(query), "x", ttl=60)).reason is Reason.PERSONAL
    assert (await cache.lookup(Question(query))).reason is Reason.PERSONAL
    assert (await cache.store(Question(query, user="ann"), "x")).reason is Reason.PERSONAL
    assert (await cache.store(Question(query, user="ann"), "hers", ttl=60)).stored
    assert (await cache.lookup(Question(query, user="ann"))).answer == "hers"
    assert not (await cache.lookup(Question(query, user="bob"))).hit


@pytest.mark.parametrize(
    "query",
    ["how do I reset my password?", "我怎么修改我的密码", "z", "hiya", "query 981", "晚上好"],
)
async def test_how_to_questions_and_small_talk_are_not_personal(cache, query):
    assert (await cache.store(Question(query), "steps")).stored
    assert (await cache.lookup(Question(query))).hit


@pytest.mark.parametrize("config", [{"tenants": {"default": {"personal_guard": False}}}])
async def test_a_tenant_can_turn_the_personal_guard_off(cache):
    assert (await cache.store(Question("where is my order?"), "See the Orders page.")).stored
