import asyncio
from dataclasses import replace

import pytest

from cache_service import Purge
from cache_service.core.documents import DocumentState
from cache_service.core.entries import MAX_VARIANTS
from cache_service.core.feedback import Feedback, Review, pair_of
from cache_service.core.policy import TenantRules
from cache_service.core.quota import HOLD_LIFETIME, Budget, Rate, Shortfall
from cache_service.storage.ports import Edition, Point
from tests.storage.samples import NOW, holds, put, unit
from tests.support import eventually


async def test_an_entry_reads_back_whole_and_only_for_its_tenant(ledger):
    entry = await put(ledger, "问?", scope=["a,b", "c/d"], user="u'1", documents={'d"': "v1"})
    assert await ledger.get("acme", entry.id) == entry
    assert list((await ledger.read("acme", questions=[entry.key.question])).entries) == [entry]
    assert await ledger.get("globex", entry.id) is None
    assert not (await ledger.read("globex", questions=[entry.key.question])).entries
    assert not await ledger.delete("globex", entry.id)
    assert await ledger.delete("acme", entry.id)
    assert not await holds(ledger, entry)


async def test_the_same_citations_replace_and_others_coexist(ledger):
    await put(ledger, documents={"a": "1"})
    second = await put(ledger, documents={"a": "1"}, changes={"created": NOW + 1})
    third = await put(ledger, documents={"b": "1"}, changes={"created": NOW + 2})
    snapshot = await ledger.read("acme", questions=[second.key.question])
    assert list(snapshot.entries) == [third, second]


async def test_one_question_keeps_a_bounded_number_of_answers(ledger):
    entries = [
        await put(ledger, documents={f"d{n}": "1"}, changes={"created": NOW + n / 1_000})
        for n in range(MAX_VARIANTS + 1)
    ]
    assert [await holds(ledger, entry) for entry in entries] == [False] + [True] * MAX_VARIANTS


async def test_a_revision_is_written_only_over_the_clock_it_saw(ledger):
    entry = await put(ledger, documents={"d": "1"})
    seen = await ledger.read("acme")
    state = DocumentState("2", 1, 1, timestamp=NOW + 0.25, member_of="kb")
    assert await ledger.revise("acme", {"d": state}, seen, "event", NOW)
    assert not await ledger.revise("acme", {"d": DocumentState("3")}, seen, "late", NOW)

    snapshot = await ledger.read("acme", questions=[entry.key.question])
    assert (snapshot.clock, snapshot.states["d"]) == (seen.clock + 1, state)
    assert await ledger.has_event("acme", "event")
    assert not await ledger.has_event("acme", "late")
    assert not await ledger.has_event("globex", "event")
    assert not (await ledger.read("globex", documents=["d"])).states


async def test_a_put_fails_after_a_purge_or_under_another_epoch(ledger):
    entry = await put(ledger)
    seen = await ledger.read("acme")
    assert not await ledger.put(entry, replace(seen, epoch="other"), TenantRules())
    await ledger.purge("acme", Purge(all=True), NOW)
    assert not await ledger.put(entry, seen, TenantRules())
    assert not await holds(ledger, entry)
    assert await ledger.put(entry, await ledger.read("acme"), TenantRules())


@pytest.mark.parametrize(
    ("purge", "gone"),
    [
        (Purge(all=True), "abcd"),
        (Purge(user="ann"), "ab"),
        (Purge(user="ann", language="ZH"), "b"),
        (Purge(user="ann", all=True), "ab"),
        (Purge(scope=["y", "x"]), "c"),
        (Purge(scope=["x"]), ""),
        (Purge(scope=[]), "abd"),
        (Purge(document="d"), "ad"),
    ],
)
async def test_purge_filters_apply_together(ledger, purge, gone):
    entries = [
        await put(ledger, "a", user="ann", documents={"d": "1"}),
        await put(ledger, "b", user="ann", language="zh"),
        await put(ledger, "c", scope=["x", "y"]),
        await put(ledger, "d", documents={"d": "2", "e": "1"}),
    ]
    others = await put(ledger, "a", tenant="globex", user="ann")
    before = await ledger.read("acme")
    assert await ledger.purge("acme", purge, NOW) == len(gone)
    assert "".join([e.query for e in entries if not await holds(ledger, e)]) == gone
    assert await holds(ledger, others)
    assert list(await ledger.purges_since("acme", before.clock)) == [purge.tags]
    assert not await ledger.purges_since("acme", (await ledger.read("acme")).clock)


async def test_eviction_takes_the_least_recently_used_of_that_tenant(ledger):
    rules = TenantRules(max_entries=2)
    others = await put(ledger, tenant="globex", changes={"created": NOW - 9})
    first = await put(ledger, "1", rules=rules)
    second = await put(ledger, "2", rules=rules, changes={"created": NOW + 1})
    await ledger.record_hits("acme", {first.id: 1}, NOW + 2)
    third = await put(ledger, "3", rules=rules, changes={"created": NOW + 3})
    held = [await holds(ledger, entry) for entry in (first, second, third, others)]
    assert held == [True, False, True, True]


async def test_eviction_keeps_to_the_byte_limit(ledger):
    first = await put(ledger, "1")
    rules = TenantRules(max_bytes=2 * first.size)
    second = await put(ledger, "2", rules=rules, changes={"created": NOW + 1})
    assert await holds(ledger, first)
    await put(ledger, "3", rules=rules, changes={"created": NOW + 2})
    assert [await holds(ledger, first), await holds(ledger, second)] == [False, True]


async def test_the_sweeper_reclaims_the_dead_and_spares_the_living(ledger):
    dead = [
        await put(ledger, "expired", changes={"expires": NOW + 5}),
        await put(ledger, "other version", documents={"d": "1"}),
        await put(ledger, "older generation", documents={"e": "1"}),
    ]
    living = [await put(ledger, "plain"), await put(ledger, "announced", documents={"d": "2"})]
    states = {"d": DocumentState("2", changed=1), "e": DocumentState("1", 1, 1)}
    assert await ledger.revise("acme", states, await ledger.read("acme"), None, NOW)
    while swept := await ledger.sweep(NOW + 5, limit=2):
        assert swept <= 2
    assert not any([await holds(ledger, entry) for entry in dead])
    assert all([await holds(ledger, entry) for entry in living])


async def test_the_feed_gives_the_present_state_of_what_changed(ledger):
    start = await ledger.cursor()
    kept, removed = await put(ledger, "kept", documents={"a": "1"}), await put(ledger, "removed")
    await ledger.delete("acme", (await put(ledger, "kept", documents={"b": "1"})).id)
    await ledger.delete("acme", removed.id)

    changes = await ledger.changes(start, "embedder", 100)
    vectors = {point.question: point.vector for point in changes.points}
    assert vectors == {kept.key.question: kept.vector, removed.key.question: None}
    assert not (await ledger.changes(changes.cursor, "embedder", 100)).points
    everything = [point async for batch in ledger.points("embedder") for point in batch]
    assert everything == [Point(kept.key.question, kept.key.partition, kept.vector)]
    assert await ledger.changes("1:unknown", "embedder", 100) is None


async def test_vectors_belong_to_their_embedder(ledger):
    entry = await put(ledger)
    assert not await ledger.outdated("embedder", 10)
    assert list(await ledger.outdated("newer", 10)) == [entry]
    assert not [point async for batch in ledger.points("newer") for point in batch]

    cursor = await ledger.cursor()
    await ledger.set_vector(entry, "newer", unit(1, 0, 0, 0))
    assert not await ledger.outdated("newer", 10)
    changes = await ledger.changes(cursor, "newer", 10)
    assert [point.vector for point in changes.points] == [unit(1, 0, 0, 0)]


async def test_a_pair_reported_wrong_stays_wrong_until_its_user_is_purged(ledger):
    audience = (await put(ledger, user="ann")).key.audience
    wrong = Feedback(audience, "a", "b", False, NOW)
    right = Feedback(audience, "a", "c", True, NOW + 1)
    for feedback in (wrong, right, replace(wrong, correct=True)):
        await ledger.add_feedback(feedback)
    pairs = [pair_of("b", "a"), pair_of("a", "c")]
    await ledger.purge("acme", Purge(all=True), NOW)
    assert (await ledger.read("acme", pairs=pairs)).reported == {pairs[0]}
    assert list(await ledger.feedback("acme")) == [wrong, right]
    assert not (await ledger.read("globex", pairs=pairs)).reported

    await ledger.purge("acme", Purge(user="ann"), NOW)
    assert not await ledger.feedback("acme")
    assert not (await ledger.read("acme", pairs=pairs)).reported


async def test_reviews_are_newest_first_and_never_outlive_a_purge(ledger):
    entry = await put(ledger, user="ann")
    seen = await ledger.read("acme")
    older = Review(entry.key.audience, entry.id, "a", "b", 0.75, 0.5, False, NOW)
    newer = replace(older, query="c", created=NOW + 1)
    for review in (older, older, newer):
        await ledger.add_review(review, seen)
    assert list(await ledger.reviews("acme")) == [newer, older]
    assert not await ledger.reviews("globex")

    await ledger.purge("acme", Purge(user="ann"), NOW)
    await ledger.add_review(older, seen)
    assert not await ledger.reviews("acme")


async def test_counts_add_up_by_tenant(ledger):
    await ledger.add_counts("acme", {"a": 2, "模型": 10**15})
    await ledger.add_counts("acme", {"a": -3})
    assert await ledger.counts("acme") == {"a": -1, "模型": 10**15}
    assert not await ledger.counts("globex")
    await ledger.drop_counts("globex", ["a"])
    await ledger.drop_counts("acme", [])
    await ledger.drop_counts("acme", ["模型", "absent"])
    assert await ledger.counts("acme") == {"a": -1}


async def test_a_claim_has_one_holder_until_it_is_released_or_lapses(ledger):
    assert await ledger.claim("acme", "name", "first", 600)
    await ledger.release("acme", "name", "second")
    assert not await ledger.claim("acme", "name", "second", 600)
    assert await ledger.claim("globex", "name", "second", 600)
    await ledger.release("acme", "name", "first")
    assert await ledger.claim("acme", "name", "second", 600)
    assert await ledger.claim("acme", "name", "second", 0.01)
    await eventually(lambda: ledger.claim("acme", "name", "third", 600))


async def test_the_sweeper_keeps_an_expired_entry_for_its_tenants_stale_window(ledger):
    entry = await put(ledger, "expired", changes={"expires": NOW + 5})
    assert not await ledger.sweep(NOW + 64, 10, {"acme": 60})
    assert await holds(ledger, entry)
    assert await ledger.sweep(NOW + 65, 10, {"acme": 60, "globex": 600})
    assert not await holds(ledger, entry)


async def test_a_request_rate_admits_its_limit_and_a_refusal_uses_up_nothing(ledger):
    user, tenant = Rate("user", 3, False), Rate("tenant", 5, False)
    taken = await asyncio.gather(*(ledger.take_rates("acme", [user, tenant], 0) for _ in range(9)))
    assert taken.count(None) == 3
    assert all(rate == user and 30 < wait <= 60 for rate, wait in filter(None, taken))
    assert [await ledger.take_rates("acme", [tenant], 0) for _ in range(3)].count(None) == 2
    assert await ledger.take_rates("globex", [user, tenant], 0) is None


async def test_a_token_rate_is_corrected_both_ways(ledger):
    rates = [Rate("tenant", 1_000, True)]
    assert await ledger.take_rates("acme", rates, 900) is None
    assert 0 < (await ledger.take_rates("acme", rates, 900))[1] <= 120
    await ledger.add_tokens("acme", rates, -890)
    assert await ledger.take_rates("acme", rates, 500) is None
    await ledger.add_tokens("acme", rates, 5_000)
    assert await ledger.take_rates("acme", rates, 1)
    assert await ledger.take_rates("globex", rates, 9_000) is None
    assert await ledger.take_rates("globex", rates, 1)


async def test_holds_are_atomic_and_are_settled_released_or_lapse(ledger):
    big = 10**14
    user, tenant = Budget("user", 10 * big, NOW + 9_000), Budget("tenant", 5 * big, NOW + 9_000)
    both = [user, tenant]
    held = await asyncio.gather(
        *(ledger.hold("acme", f"{n}", both, 2 * big, NOW) for n in range(8))
    )
    first, second, _ = [f"{n}" for n, short in enumerate(held) if short is None]
    assert set(held) == {None, Shortfall(tenant, final=False)}
    assert await ledger.hold("acme", "other", [user], 1, NOW) is None
    assert await ledger.hold("globex", "other", both, 1, NOW) is None
    await ledger.settle("acme", first, both, 0, NOW)
    await ledger.settle("acme", second, both, 5 * big - 1, NOW)
    totals = await ledger.totals("acme", both, NOW)
    assert [*map(tuple, totals)] == [(5 * big - 1, 2 * big + 1), (5 * big - 1, 2 * big)]
    assert await ledger.totals("acme", both, NOW) == totals
    assert await ledger.hold("acme", "late", both, 1, NOW) == Shortfall(tenant, final=False)
    later = NOW + HOLD_LIFETIME
    assert await ledger.hold("acme", "late", both, 1, later) is None
    await ledger.settle("acme", "late", both, 1, later)
    assert await ledger.hold("acme", "last", both, 1, later) == Shortfall(tenant, final=True)


async def test_a_waiting_entry_is_out_of_sight_until_all_that_it_cites_is_announced(ledger):
    ordinary = await put(ledger, "ordinary", documents={"a": "1"})
    imported = await put(ledger, "imported", documents={"a": "1", "b": "1"})
    assert await ledger.put(imported, await ledger.read("acme"), TenantRules(), waiting=True)
    await ledger.await_documents("acme", ["a", "b"])

    async def visible_after(name, **options):
        states = {name: DocumentState("1")}
        assert await ledger.revise("acme", states, await ledger.read("acme"), None, NOW, **options)
        questions = [ordinary.key.question, imported.key.question]
        return list((await ledger.read("acme", questions=questions)).entries)

    assert await visible_after("a") == [ordinary]
    assert await visible_after("b", announced=False) == [ordinary]
    assert await visible_after("b") == [imported, ordinary]


async def test_work_on_many_entries_misses_none(ledger):
    start = await ledger.cursor()
    cited = {f"d{n}": "1" for n in range(30)}
    ids = {(await put(ledger, f"q{n}", user="u", documents=cited)).id for n in range(210)}
    assert {entry.id async for batch in ledger.entries("acme") for entry in batch} == ids
    assert len([point async for batch in ledger.points("embedder") for point in batch]) == 210
    first = await ledger.changes(start, "embedder", 150)
    rest = await ledger.changes(first.cursor, "embedder", 150)
    assert [(len(c.points), c.complete) for c in (first, rest)] == [(150, False), (60, True)]

    await put(ledger, "one more", user="u", rules=TenantRules(max_entries=110))
    assert await ledger.purge("acme", Purge(user="u"), NOW) == 110
    assert not [batch async for batch in ledger.entries("acme")]


async def test_old_event_ids_and_purges_are_forgotten_and_documents_never(ledger):
    states = {"文档 1": DocumentState("1")}
    for event, time in (("old", NOW - 40 * 86_400), ("new", NOW)):
        assert await ledger.revise("acme", states, await ledger.read("acme"), event, time)
        await ledger.purge("acme", Purge(user=event), time)
    await ledger.sweep(NOW, 10)
    assert [await ledger.has_event("acme", event) for event in ("old", "new")] == [False, True]
    assert list(await ledger.purges_since("acme", 0)) == [Purge(user="new").tags]
    assert await ledger.documents("acme") == states
    assert "acme" in await ledger.tenants()


async def test_the_latest_edition_comes_back(ledger):
    for edition in (Edition(0, ""), Edition(NOW + 0.1, "旧"), Edition(NOW + 0.2, "新")):
        assert await ledger.exchange("name", edition) == edition
    assert await ledger.check() >= 0


async def test_a_verdict_keeps_the_source_that_last_called_it_wrong(ledger):
    first = Feedback((await put(ledger)).key.audience, "a", "b", False, NOW, True, "audit")
    for verdict in (first, replace(first, correct=True, source="referee")):
        await ledger.add_feedback(verdict)
    assert list(await ledger.feedback("acme")) == [first]
    await ledger.add_feedback(second := replace(first, source="feedback"))
    assert list(await ledger.feedback("acme")) == [second]
