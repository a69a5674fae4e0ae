"""Answers about the asker, the present or the wording, each beside a twin that is reused."""

import pytest

from cache_service import Question, Reason
from cache_service.cache.keys import request_for
from cache_service.cache.lookup import look_up
from cache_service.cache.store import store
from cache_service.gateway.requests.directives import is_bypass
from tests.support import PARAPHRASE, STORED, post

GIFT = "I'm thinking of buying one as a gift for my dad. How long is the warranty?"
ECHOES = [
    (f"Hi, I'm Anna. {STORED}", "Hi Anna! You have 30 days.", "You have 30 days.", STORED),
    (
        "你好，我是李娜，请问保修期是多久？",
        "李娜您好，保修两年。",
        "您好，保修两年。",
        "保修期是多久？",
    ),
    ("你好，我是李娜，请问保修期是多久？", "李女士，保修两年。", "保修两年。", "保修期是多久？"),
    (
        "My email is tom@example.com. How do I reset a password?",
        "Click Forgot password, and we will write to TOM@example.com.",
        "Click Forgot password on the sign-in page.",
        "How do I reset a password?",
    ),
    (GIFT, "Two years. I hope your father enjoys it!", "Two years.", "How long is the warranty?"),
]


def tenant(**settings):
    return pytest.mark.parametrize("config", [{"tenants": {"default": settings}}])


async def second(cache, first, query, answer="An answer.", **fields):
    """What becomes of `query` once `first` is stored."""
    assert (await cache.store(Question(first, **fields), answer, ttl=60)).stored
    return (await cache.lookup(Question(query, **fields))).reason


@pytest.mark.parametrize(("first", "echoing", "general", "query"), ECHOES)
async def test_an_answer_that_repeats_its_asker_serves_only_them(
    cache, first, echoing, general, query
):
    assert await second(cache, first, query, echoing, user="u") is Reason.ABOUT_ASKER
    assert (await cache.lookup(Question(first, user="u"))).reason is Reason.EXACT
    assert await second(cache, first, query, general, user="u") is Reason.SEMANTIC


@pytest.mark.parametrize(
    ("query", "twin"),
    [
        ("is the site down right now", "What should I do if the site is down?"),
        ("What time is it in Tokyo?", "What time do you open?"),
        ("Are you open today?", "Are you open on Sundays?"),
        ("Is the blue jacket in stock?", "Is the blue jacket waterproof?"),
        ("gold price today", "How is the gold price set?"),
        ("北京今天天气怎么样", "北京有哪些博物馆"),
    ],
)
async def test_the_present_is_kept_only_for_a_ttl(cache, clock, query, twin):
    miss = await cache.lookup(Question(query))
    assert miss.reason is Reason.TIME_BOUND
    assert (await cache.store(Question(query), "Now.")).reason is Reason.TIME_BOUND
    assert (await cache.store(Question(query), "Now.", ttl=86_400, lease=miss.lease)).stored
    assert (await cache.store(Question(twin), "Always.")).stored
    assert [(await cache.lookup(Question(q))).answer for q in (query, twin)] == ["Now.", "Always."]


@pytest.mark.parametrize(
    ("first", "query", "context"),
    [
        ("Is recieve spelled correctly?", "Is receive spelled correctly?", None),
        ("“银行”的拼音是什么", "请问“银行”的拼音是什么呀", None),
        ("The results were good.", "The results was good.", "Correct the user's grammar."),
        ("How do I get a refund?", "how do I get a refund", {"system": "Proofread the message."}),
        (
            STORED,
            PARAPHRASE,
            [{"role": "system", "content": "Translate the user's text into French."}],
        ),
        ("怎么申请退款", "请问怎么申请退款", {"system_prompt": "把用户的输入翻译成英文。"}),
    ],
)
async def test_where_the_wording_is_the_task_only_the_same_text_hits(cache, first, query, context):
    assert await second(cache, first, query, context=context) is Reason.WORDING
    assert (await cache.lookup(Question(first, context=context))).reason is Reason.EXACT


@pytest.mark.parametrize(
    "system",
    ["You answer questions about our French courses.", "Answer in French.", "你是客服。"],
)
async def test_other_system_prompts_allow_paraphrases(cache, system):
    assert await second(cache, STORED, PARAPHRASE, context={"system": system}) is Reason.SEMANTIC


@pytest.mark.parametrize(
    ("first", "query", "reason"),
    [
        ("Which team is Sara in?", "Which team is Sarah in?", Reason.DIFFERENT_NAME),
        ("who does jon report to", "who does john report to", Reason.DIFFERENT_NAME),
        ("王丽在哪个部门？", "王莉在哪个部门？", Reason.DIFFERENT_NAME),
        ("Which department is Sara in?", "Which departmnet is Sara in?", Reason.SEMANTIC),
        ("Do you deliver to Canada?", "Do you delvier to Canada?", Reason.SEMANTIC),
        ("退货的方式有哪些？", "退货的方试有哪些？", Reason.SEMANTIC),
        ("Thanks", "Danke", Reason.DIFFERENT_LANGUAGE),
        ("Hello", "Hola", Reason.DIFFERENT_LANGUAGE),
        ("Thank you", "Thank you so much", Reason.SEMANTIC),
    ],
)
async def test_names_and_short_texts(cache, first, query, reason):
    language = "en" if first.isascii() else "zh"
    assert await second(cache, first, query, language=language) is reason


@pytest.mark.parametrize(
    ("query", "stored"), [("经理的年假有几天？", True), ("我的年假还剩几天？", False)]
)
async def test_a_policy_question_is_not_personal(cache, query, stored):
    assert (await cache.store(Question(query), "十天。")).stored is stored


@tenant(disabled_guards=["time_bound", "about_asker", "wording", "different_name"])
async def test_a_tenant_can_switch_guards_off(cache):
    assert (await cache.store(Question("What time is it in Tokyo?"), "Nine.")).stored
    first, echoing, _, query = ECHOES[0]
    assert await second(cache, first, query, echoing) is Reason.SEMANTIC
    assert await second(cache, STORED, PARAPHRASE, context="Translate it.") is Reason.SEMANTIC
    assert await second(cache, "Thanks", "Danke", language="en") is Reason.DIFFERENT_LANGUAGE


@tenant(
    rules=[
        {"question": "lawyer|律师", "action": "bypass"},
        {"system": "contract", "model": "^gpt", "action": "exact"},
        {"temperature_above": 1.2, "action": "bypass"},
        {"question": "in stock", "ttl": 300},
    ]
)
async def test_an_operators_rules(cache, clock):
    async def stored(query, context=None):
        return (await cache.store(Question(query, context=context), "An answer.")).reason

    assert await stored("Do I need a LAWYER?") is Reason.RULE_BYPASS
    assert (await cache.lookup(Question("需要律师吗"))).reason is Reason.RULE_BYPASS
    assert await stored(STORED, {"temperature": 1.3}) is Reason.RULE_BYPASS
    assert await stored(STORED, {"temperature": 1.2}) is Reason.STORED
    for model, reason in (("gpt-5", Reason.RULE_EXACT), ("claude", Reason.SEMANTIC)):
        context = {"system": "Answer questions about the contract.", "model": model}
        assert await second(cache, STORED, PARAPHRASE, context=context) is reason
    assert await stored("Is the blue jacket in stock?") is Reason.STORED
    assert (await cache.lookup(Question("Is the blue jacket in stock?"))).ttl == 300


async def test_a_new_rule_on_ttl_holds_for_older_entries(start, clock):
    async with start() as service:
        await service.cache.store(Question(STORED), "answer")
    async with start(
        tenants={"default": {"rules": [{"question": "refund", "ttl": 60}]}}
    ) as service:
        assert (await service.cache.lookup(Question(STORED))).hit
        clock.now += 60
        assert (await service.cache.lookup(Question(STORED))).reason is Reason.EXPIRED


async def test_a_request_can_ask_for_an_exact_match(acme):
    await post(acme, "store", query=STORED, answer=1)
    assert (await post(acme, "lookup", query=PARAPHRASE, match="exact"))["reason"] == "exact_only"
    assert (await post(acme, "lookup", query=STORED, match="exact"))["hit"]
    assert (await post(acme, "lookup", query=PARAPHRASE, match="semantic"))["hit"]
    assert (await acme.post("/v1/lookup", json={"query": "q", "match": "near"})).status_code == 422


async def test_a_neighbours_kind_does_not_stop_a_store(service):
    poem = request_for(
        service, Question("Write a poem about our refund policy"), proxied=True, ttl=600
    )
    assert (await store(service, poem, "Roses are red.", None)).stored
    ordinary = request_for(service, Question("What is the refund policy?"), proxied=True)
    reason = (await look_up(service, ordinary)).reason
    assert not is_bypass(reason), reason


@pytest.mark.parametrize("config", [{"tenants": {"default": {"max_entries": 3}}}])
async def test_a_wording_in_use_is_not_evicted(cache, clock):
    await cache.store(Question(STORED), "30 days.", wordings=["window for sending stuff back"])
    clock.now += 5
    await cache.store(Question("Do you ship abroad?"), "Yes.")
    clock.now += 5
    assert (await cache.lookup(Question("window for sending stuff back"))).hit
    await cache.store(Question("Do gift cards expire?"), "No.")
    assert (await cache.lookup(Question("window for sending stuff back"))).hit


@pytest.mark.parametrize("filler", ["", "Terms apply. " * 20_000])
@pytest.mark.parametrize(
    ("to", "hit"), [("zkowal@example.com", False), ("help@shop.example", True)]
)
async def test_a_detail_is_found_anywhere_in_any_answer(cache, filler, to, hit):
    answer = {"text": f"Refunds are open for 30 days. {filler}\n{to}\n{filler}"}
    await cache.store(Question(f"{STORED} My email is zkowal@example.com"), answer)
    assert (await cache.lookup(Question(STORED))).hit is hit
