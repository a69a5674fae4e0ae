"""What a tenant can make the service keep, or work on, has a bound."""

import threading

import pytest

from cache_service import InvalidInputError, Purge, Question, Revision
from cache_service.core import limits
from tests.support import PARAPHRASE, STORED, eventually, post


async def test_a_lowered_limit_is_reached_without_a_store(start):
    async with start() as service:
        for scope in "abc":
            await service.cache.store(Question(STORED, scope=[scope]), 1)
    async with start(tenants={"default": {"max_entries": 1}}) as service:

        async def trimmed():
            return sum([len(batch) async for batch in service.ledger.entries("default")]) == 1

        await eventually(trimmed)


@pytest.mark.parametrize("config", [{"tenants": {"default": {"max_documents": 2}}}])
async def test_a_document_past_the_cap_is_refused_and_leaves_no_old_answer(cache):
    citing, plain = Question(STORED, documents={"c": "1"}), Question(STORED, scope=["plain"])
    for document in "ab":
        await cache.revise(Revision(document, "1"))
    for question in (citing, plain):
        await cache.store(question, 1)
    assert (await cache.revise(Revision("a", "2"))).applied
    assert (await cache.lookup(citing)).hit
    with pytest.raises(InvalidInputError, match="max_documents"):
        await cache.revise(Revision("c", "2"))
    assert [(await cache.lookup(question)).hit for question in (citing, plain)] == [False, True]


@pytest.mark.parametrize("config", [{"tenants": {"default": {"max_bytes": 20_000}}}])
async def test_feedback_stays_within_the_tenants_bytes(service):
    stored = await service.cache.store(Question(STORED), 1)
    for n in range(10):
        await service.cache.feedback(stored.entry_id, f"{n} " + "word " * 1_000, correct=False)
    assert [item.query[0] for item in await service.ledger.feedback("default")] == ["7", "8", "9"]


async def test_feedback_that_races_a_users_purge_does_not_survive_it(service, monkeypatch):
    stored = await service.cache.store(Question(STORED, user="ann"), 1)
    add = service.ledger.add_feedback

    async def overtaken(*arguments):
        await service.cache.purge(Purge(user="ann"))
        return await add(*arguments)

    monkeypatch.setattr(service.ledger, "add_feedback", overtaken)
    await service.cache.feedback(stored.entry_id, PARAPHRASE, correct=False)
    assert not await service.ledger.feedback("default")


async def test_a_large_request_is_worked_on_beside_the_event_loop(acme, monkeypatch):
    items, check, threads = [0] * 50_000, limits.check_json, set()

    def watched(field, value, *rest):
        if isinstance(value, list):
            threads.add(threading.current_thread())
        check(field, value, *rest)

    monkeypatch.setattr(limits, "check_json", watched)
    await post(acme, "store", query=STORED, context=items, answer=items)
    assert (await post(acme, "lookup", query=STORED, context=items))["answer"] == items
    assert threads
    assert threading.current_thread() not in threads
