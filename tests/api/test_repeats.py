"""A lookup that is sent again follows every change since the last."""

import re
from unittest.mock import AsyncMock

import pytest

from cache_service import Question
from cache_service.cache.keys import key_for
from cache_service.cache.maintenance import buffers
from cache_service.matching.policy import Policy, Tuned
from cache_service.storage.sqlite.ledger import SqliteLedger
from tests.support import PARAPHRASE, STORED, post

SCOPE = {"scope": ["staff"]}
asking = pytest.mark.parametrize("query", [STORED, PARAPHRASE])


@pytest.fixture
def config():
    keys = [{"key": "emea-key", "roles": ["lookup"], "scopes": ["emea"]}]
    return {"tenants": {"acme": {"restricted_keys": keys}}}


@pytest.fixture
async def entry_id(acme):
    """Both questions have hit twice by the time that the test begins."""
    stored = await post(
        acme, "store", query=STORED, answer=1, documents={"d": "1"}, ttl=60, **SCOPE
    )
    for query in (STORED, PARAPHRASE) * 2:
        assert (await post(acme, "lookup", query=query, **SCOPE))["answer"] == 1
    return stored["entry_id"]


@pytest.fixture
def ask(acme, entry_id):
    return lambda query, **more: post(acme, "lookup", query=query, **SCOPE, **more)


@asking
async def test_a_repeat_has_the_same_reply_with_a_new_age_and_is_counted(ask, acme, clock, query):
    first = await ask(query)
    clock.now += 59
    assert await ask(query) == first | {"age": 59}
    metrics = (await acme.get("/metrics")).text
    assert re.search(rf'lookups_total{{reason="{first["reason"]}",tenant="acme"}} 4.0', metrics)


@asking
async def test_a_repeat_expires(ask, clock, query):
    clock.now += 60
    assert (await ask(query))["reason"] == "expired"


@asking
@pytest.mark.parametrize(("document", "answer"), [("d", None), ("another", 1)])
async def test_a_repeat_follows_a_revision(ask, acme, query, document, answer):
    await post(acme, "revisions", type="document.revised", data={"id": document, "version": "2"})
    assert (await ask(query)).get("answer") == answer


@asking
@pytest.mark.parametrize(("scope", "answer"), [("staff", None), ("board", 1)])
async def test_a_repeat_follows_a_purge(ask, acme, query, scope, answer):
    await post(acme, "purge", scope=[scope])
    assert (await ask(query)).get("answer") == answer


@asking
@pytest.mark.parametrize("documents", [{"d": "1"}, {"e": "1"}])
async def test_a_repeat_gets_the_newest_answer(ask, acme, query, documents):
    await post(acme, "store", query=STORED, answer=2, documents=documents, **SCOPE)
    assert (await ask(query))["answer"] == 2


@asking
async def test_a_repeat_sees_a_write_by_another_process(ask, entry_id, service, query):
    other = SqliteLedger(service.settings.storage.ledger_path)
    await other.delete("acme", entry_id)
    await other.close()
    assert not (await ask(query))["hit"]


@pytest.mark.parametrize("correct", [True, False])
async def test_a_repeat_follows_feedback(ask, acme, entry_id, correct):
    await post(acme, "feedback", entry_id=entry_id, query=PARAPHRASE, correct=correct)
    assert (await ask(PARAPHRASE))["reason"] == ("semantic" if correct else "reported_wrong")


async def test_a_repeat_finds_a_nearer_question(ask, acme):
    nearer = "What's the time limit for getting refunds?"
    await post(acme, "store", query=nearer, answer=2, **SCOPE)
    assert (await ask(PARAPHRASE))["answer"] == 2


@pytest.mark.parametrize("documents", [{"d": "1"}, {"e": "1"}])
async def test_a_newer_answer_is_served_before_the_index_hears_of_it(
    ask, acme, service, monkeypatch, documents
):
    monkeypatch.setattr(service.index, "apply", AsyncMock())
    assert (await ask(PARAPHRASE, language="en"))["answer"] == 1
    await post(acme, "store", query=STORED, answer=2, documents=documents, **SCOPE)
    assert (await ask(PARAPHRASE, language="en"))["answer"] == 2


async def test_a_match_that_found_the_review_queue_full_is_recorded_later(service, monkeypatch):
    await service.cache.store(Question(STORED), "answer")
    for room in (0, 1):
        monkeypatch.setattr(buffers, "_PENDING_REVIEWS", room)
        assert (await service.cache.lookup(Question(PARAPHRASE), min_confidence=0)).hit
        await service.reviews.save()
        assert len(await service.ledger.reviews("default")) == room


async def test_remembered_keys_are_bounded_by_their_size(service):
    for number in range(100):
        scope = [f"{number} {part} {'x' * 1_000}" for part in range(256)]
        key_for(service, Question(STORED, scope=scope, language="en"))
    assert 0 < len(service.matcher.keys) < 70


@pytest.mark.parametrize(("threshold", "hit"), [(1, False), (0.5, True)])
async def test_a_repeat_follows_a_new_policy(ask, service, threshold, hit):
    embedder, judge = service.policies.models.split(":")
    policy = Policy(embedder=embedder, judge=judge, default=Tuned(pooled=threshold))
    policy.write(service.settings.policy_path)
    service.policies.refresh()
    assert (await ask(PARAPHRASE))["hit"] is hit


async def test_a_paraphrase_with_other_options_is_decided_anew(ask):
    assert not (await ask(PARAPHRASE, min_confidence=1))["hit"]
    assert not (await ask(PARAPHRASE, documents={"e": "1"}))["hit"]
    assert (await ask(PARAPHRASE, documents={"d": "1"}))["hit"]


@asking
async def test_the_same_bytes_from_another_caller_are_checked_anew(ask, connect, query):
    body = {"query": query, **SCOPE}
    assert (await connect("emea-key").post("/v1/lookup", json=body)).status_code == 403
    assert (await connect("wrong").post("/v1/lookup", json=body)).status_code == 401
    assert not (await post(connect("globex-key"), "lookup", **body))["hit"]
    assert (await ask(query))["hit"]


async def test_a_lookup_that_a_revision_overtakes_is_not_repeated(ask, acme, service, monkeypatch):
    real = service.cache.lookup

    async def overtaken(question, **options):
        result = await real(question, **options)
        monkeypatch.undo()
        await post(acme, "revisions", type="document.deleted", data={"id": "d"})
        await ask("Is parking free?")
        return result

    monkeypatch.setattr(service.cache, "lookup", overtaken)
    assert (await ask(STORED, language="en"))["hit"]
    assert not (await ask(STORED, language="en"))["hit"]


async def test_purging_a_user_forgets_their_keys(acme, service):
    for user in ("ann", "bo"):
        await post(acme, "store", query=STORED, answer=1, user=user)
        await post(acme, "lookup", query=PARAPHRASE, user=user)
    await post(acme, "purge", user="ann")
    assert {user for _, user, _ in service.matcher.keys} == {"bo"}


async def test_saving_hits_ends_while_more_keep_coming(service, monkeypatch):
    saved = []

    async def record(tenant, hits, _):
        saved.append(dict(hits))
        assert len(saved) == 1
        service.hits.add(tenant, "later")

    with monkeypatch.context() as patch:
        patch.setattr(service.ledger, "record_hits", record)
        service.hits.add("acme", "first")
        await service.hits.save()
    assert saved == [{"first": 1}]
