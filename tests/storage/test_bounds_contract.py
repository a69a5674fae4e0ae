"""Long jobs go in batches, and nothing that a tenant keeps grows without limit."""

import asyncio
from dataclasses import replace

import pytest

from cache_service import Purge, UnavailableError
from cache_service.core.documents import DocumentState
from cache_service.core.feedback import Feedback
from cache_service.core.policy import TenantRules
from cache_service.core.question import Audience
from cache_service.storage.sqlite import purges
from cache_service.storage.sqlite.ledger import SqliteLedger
from tests.storage.samples import NOW, holds, put

ANN = Audience("acme", (), "ann", "en")
MANY = 450

pytestmark = pytest.mark.parametrize("open_ledger", ["sqlite", "redis"], indirect=True)


async def fill(ledger, count=MANY, **fields):
    return [
        await put(ledger, f"q{n}", changes={"created": NOW + n}, **fields) for n in range(count)
    ]


async def served(ledger, entry):
    return bool((await ledger.read("acme", questions=[entry.key.question])).entries)


async def indexed(ledger):
    return sum([len(points) async for points in ledger.points("embedder")])


async def test_a_purge_is_in_force_at_once_and_other_writes_go_between_its_batches(ledger):
    entries = await fill(ledger)
    await ledger.read("globex")
    purging = asyncio.create_task(ledger.purge("acme", Purge(all=True), NOW))
    while not (await ledger.read("acme")).last_purge:  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert not await served(ledger, entries[-1])
    other = await put(ledger, tenant="globex")
    assert not purging.done()
    later = await put(ledger, "asked again")
    assert await served(ledger, later)
    assert await purging == MANY
    assert [await holds(ledger, entry) for entry in (other, later)] == [True, True]


async def test_a_purge_that_is_cut_short_stays_in_force_and_the_sweeper_ends_it(
    ledger, monkeypatch
):
    purged, spared = await put(ledger, user="ann"), await put(ledger, user="bob")
    await ledger.add_feedback(Feedback(ANN, "q", "secret", False, NOW))

    async def fail(*_):
        raise UnavailableError("ledger", "cut short")

    with monkeypatch.context() as patch:
        is_sqlite = isinstance(ledger, SqliteLedger)
        patch.setattr(*((purges, "finish") if is_sqlite else (ledger, "_erase")), fail)
        with pytest.raises(UnavailableError):
            await ledger.purge("acme", Purge(user="ann"), NOW)
    assert not await served(ledger, purged)
    assert not await holds(ledger, purged)
    await ledger.delete("acme", spared.id)
    later = await put(ledger, "later", user="ann")
    assert await indexed(ledger) == 2
    await ledger.sweep(NOW + 100, 10)
    assert await indexed(ledger) == 1
    assert await served(ledger, later)
    assert not await ledger.feedback("acme")


async def test_a_lowered_limit_is_reached_in_batches(ledger, monkeypatch):
    monkeypatch.setattr(f"{type(ledger).__module__}.PUT_BATCHES", 1)
    entries, lowered = await fill(ledger), TenantRules(max_entries=2)
    newest = await put(ledger, "newest", rules=lowered, changes={"created": NOW + MANY})
    assert MANY - 200 <= await indexed(ledger) < MANY
    while evicted := await ledger.trim("acme", lowered, NOW):
        assert evicted <= 200
    assert await indexed(ledger) == 2
    assert [await holds(ledger, entry) for entry in (entries[-1], newest)] == [True, True]


async def test_feedback_decided_before_a_purge_does_not_land(ledger):
    verdict, seen = Feedback(ANN, "q", "secret", False, NOW), await ledger.read("acme")
    await ledger.purge("acme", Purge(user="ann"), NOW)
    assert not await ledger.add_feedback(verdict, seen)
    assert not await ledger.feedback("acme")
    assert await ledger.add_feedback(verdict, await ledger.read("acme"))
    assert await ledger.feedback("acme") == [verdict]


async def test_past_its_limit_feedback_loses_the_oldest_right_verdicts_first(ledger):
    right = [Feedback(ANN, "q", f"right {n}", True, NOW) for n in range(4)]
    wrong = [replace(right[0], query=f"wrong {n}", correct=False) for n in range(4)]
    room = 3 * right[0].size
    for verdict in (wrong[0], *right, right[-1]):
        await ledger.add_feedback(verdict, None, room)
    assert await ledger.feedback("acme") == [wrong[0], *right[2:]]
    for verdict in wrong[1:]:
        await ledger.add_feedback(verdict, None, room)
    assert await ledger.feedback("acme") == wrong[1:]
    marks = [verdict.mark for verdict in wrong]
    assert (await ledger.read("acme", pairs=marks)).reported == set(marks[1:])


async def test_documents_are_counted_once(ledger):
    for names in ("ab", "bc"):
        states = dict.fromkeys(names, DocumentState("1"))
        await ledger.revise("acme", states, await ledger.read("acme"), None, NOW)
    assert (await ledger.read("acme")).documents == 3


async def test_a_question_with_many_variants_is_read_whole_and_newest_first(ledger):
    entries = [await put(ledger, documents={f"d{n}": "1"}) for n in range(80)]
    assert (await ledger.read("acme", questions=[entries[0].key.question])).entries == entries[::-1]
