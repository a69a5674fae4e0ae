"""What each ledger remembers of the entries that revisions killed."""

import pytest

from cache_service import Purge
from cache_service.core.documents import DocumentState
from cache_service.storage.ports import LOST_LIFETIME, Lost
from cache_service.storage.redis import ledger as redis_ledger
from cache_service.storage.sqlite import reclaiming as sqlite
from tests.storage.samples import NOW, put


async def revise(ledger, document, now=NOW):
    seen = await ledger.read("acme")
    state = DocumentState(generation=seen.clock + 1, changed=seen.clock + 1)
    assert await ledger.revise("acme", {document: state}, seen, None, now)
    while await ledger.sweep(now, 2, {"acme": 60}):
        pass


async def listed(ledger, tenant="acme"):
    return [(lost.query, lost.hits) for lost in await ledger.lost(tenant)]


async def test_revised_entries_are_listed_by_hits_and_no_others(ledger):
    rare = await put(ledger, "rare", documents={"a": "1"})
    usual = await put(ledger, "常问?", scope=["s"], user="u", documents={"a": "1", "b": None})
    await put(ledger, "never", documents={"a": "1"})
    await put(ledger, "spared", documents={"b": "1"})
    await put(ledger, "expired", documents={"a": "1"}, changes={"expires": NOW})
    await put(ledger, "foreign", documents={"a": "1"}, tenant="globex")
    await ledger.record_hits("acme", {rare.id: 2, usual.id: 4, "gone": 9}, NOW)
    await ledger.record_hits("acme", {usual.id: 6}, NOW)
    await revise(ledger, "a")
    assert await listed(ledger) == [("常问?", 10), ("rare", 2), ("never", 0)]
    assert (await ledger.lost("acme"))[0] == Lost(usual.key, usual.query, usual.citations, 10)
    assert await listed(ledger, "globex") == []


async def test_a_question_lost_twice_is_listed_once_with_all_its_hits(ledger):
    for document in "ab":
        entry = await put(ledger, documents={document: "1"})
        await ledger.record_hits("acme", {entry.id: 3}, NOW)
        await revise(ledger, document)
    assert list(await ledger.lost("acme")) == [Lost(entry.key, "q", entry.citations, 6)]


@pytest.mark.parametrize("purge", [Purge(user="ann"), Purge(document="b")])
async def test_a_purge_erases_the_lost_questions_that_it_covers(ledger, purge):
    await put(ledger, "hers", user="ann", documents={"a": "1", "b": "1"})
    await put(ledger, "his", user="bob", documents={"a": "1"})
    await revise(ledger, "a")
    assert len(await listed(ledger)) == 2
    await ledger.purge("acme", purge, NOW)
    assert await listed(ledger) == [("his", 0)]


async def test_the_least_hit_make_room_and_all_are_forgotten_in_time(ledger, monkeypatch):
    for module in (sqlite, redis_ledger):
        monkeypatch.setattr(module, "MAX_LOST", 2)
    for hits in (5, 1, 9, 2):
        entry = await put(ledger, f"q{hits}", documents={"a": "1"})
        await ledger.record_hits("acme", {entry.id: hits}, NOW)
    await revise(ledger, "a")
    await ledger.sweep(NOW + LOST_LIFETIME - 1, 10)
    assert await listed(ledger) == [("q9", 9), ("q5", 5)]
    await ledger.sweep(NOW + LOST_LIFETIME + 1, 10)
    assert await listed(ledger) == []


async def test_a_lost_wording_names_its_question(ledger):
    await put(ledger, documents={"a": "1"}, changes={"wording_of": "other"})
    await revise(ledger, "a")
    assert [item.wording_of for item in await ledger.lost("acme")] == ["other"]
