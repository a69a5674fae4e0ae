"""Which questions hit, for how long, and what a lookup says about it."""

import pytest

from cache_service import Purge, Question, Reason
from cache_service.cache.maintenance.sweeper import sweep
from tests.support import (
    NEAR_MISS,
    NEAR_MISS_ZH,
    PARAPHRASE,
    PARAPHRASE_ZH,
    STORED,
    STORED_ZH,
)


@pytest.mark.parametrize(
    ("stored", "paraphrase", "trap"),
    [
        (STORED, PARAPHRASE, NEAR_MISS),
        (STORED_ZH, PARAPHRASE_ZH, NEAR_MISS_ZH),
        ("How do I lock my card?", "HOW CAN I LOCK MY CARD", "How do I unlock my card?"),
        ("trains from Paris to Rome", "trains to Rome from Paris", "trains from Rome to Paris"),
        ("如何退货", "怎么退货？", "营业时间是几点"),
        ("Can I bring 2 bags?", "Can I bring two bags?", "Can I bring 3 bags?"),
        (
            "How do I sort a list in C?",
            "How can I sort a list in C?",
            "How do I sort a list in C++?",
        ),
    ],
)
async def test_a_paraphrase_hits_and_its_near_miss_does_not(cache, stored, paraphrase, trap):
    await cache.store(Question(stored), "answer")
    assert not (await cache.lookup(Question(trap))).hit
    result = await cache.lookup(Question(paraphrase))
    assert (result.answer, result.match.kind, result.match.query) == ("answer", "semantic", stored)


async def test_the_right_entry_is_found_behind_a_nearer_trap(cache):
    await cache.store(Question("Can I bring 3 bags on the train?"), "three")
    await cache.store(Question("Am I allowed to take two bags on the train?"), "two")
    result = await cache.lookup(Question("Can I bring 2 bags on the train?"))
    assert result.answer == "two"


@pytest.mark.parametrize(
    ("passage", "stored", "paraphrase", "trap"),
    [
        (
            "Orders ship within a week. Returns are free for members. Gift cards never expire. ",
            STORED,
            PARAPHRASE,
            NEAR_MISS,
        ),
        ("订单一周内发货。会员退货免运费。礼品卡永久有效。", "如何退货", "怎么退货？", "如何换货"),
    ],
)
async def test_a_shared_passage_does_not_hide_the_question(
    cache, passage, stored, paraphrase, trap
):
    await cache.store(Question(passage + stored), "answer")
    assert not (await cache.lookup(Question(passage + trap))).hit
    assert (await cache.lookup(Question(passage + paraphrase))).hit


@pytest.mark.parametrize("crowd", [True, False])
async def test_a_candidate_must_stand_out_from_the_crowd(cache, crowd):
    for case in ("a late order", "a deposit", "a fee", "a purchase") if crowd else ():
        for opening in ("How long is the wait", "What is the last day"):
            rival = Question(f"{opening} for getting a refund on {case}?", user="u")
            await cache.store(rival, "another answer", ttl=60)
    await cache.store(Question(STORED, user="u"), "answer", ttl=60)
    result = await cache.lookup(Question(PARAPHRASE, user="u"))
    assert result.reason is (Reason.AMBIGUOUS if crowd else Reason.SEMANTIC)
    assert (await cache.lookup(Question("What's the deadline for a refund?", user="u"))).hit


async def test_questions_that_a_guard_tells_apart_are_no_crowd(cache):
    for kilos in range(2, 20):
        await cache.store(Question(f"How much does it cost to ship {kilos} kg?"), kilos)
    assert (await cache.lookup(Question("What does it cost to ship 7 kg?"))).answer == 7


async def test_text_beyond_the_window_matches_exactly_only(cache):
    policy = "The supplier shall deliver the goods to the agreed place on time. " * 250
    await cache.store(Question(policy + "Who signs?"), "The director.")
    assert (
        await cache.lookup(Question(policy + "When does it lapse?"))
    ).reason is Reason.EXACT_ONLY
    assert (await cache.lookup(Question(policy + "Who signs?"))).reason is Reason.EXACT


async def test_a_caller_can_tighten_the_threshold_but_not_loosen_it(cache):
    await cache.store(Question(STORED), "answer")
    assert not (await cache.lookup(Question(NEAR_MISS), min_confidence=0)).hit
    confidence = (await cache.lookup(Question(PARAPHRASE))).match.confidence
    assert (await cache.lookup(Question(PARAPHRASE), min_confidence=confidence)).hit
    tightened = await cache.lookup(Question(PARAPHRASE), min_confidence=(1 + confidence) / 2)
    assert tightened.reason is Reason.LOW_CONFIDENCE
    assert (await cache.lookup(Question(STORED), min_confidence=1)).hit


async def test_a_repeated_paraphrase_costs_no_model_time(cache, models, monkeypatch):
    await cache.store(Question(STORED), "answer")
    first = await cache.lookup(Question(PARAPHRASE))
    monkeypatch.setattr(models.embedder, "embed", None)
    monkeypatch.setattr(models.judge, "confidence", None)
    assert (await cache.lookup(Question(PARAPHRASE))).match == first.match
    assert first.hit
    await cache.purge(Purge(user="ann"))
    assert (await cache.lookup(Question(PARAPHRASE))).hit


@pytest.mark.parametrize(("ttl", "lifetime"), [(60, 60), (None, 86_400)])
async def test_hits_do_not_put_off_expiry(cache, clock, ttl, lifetime):
    await cache.store(Question(STORED), "answer", ttl=ttl)
    for step in range(6):
        assert (await cache.lookup(Question(STORED))).age == step * lifetime / 6
        clock.now += lifetime / 6
    for query in (STORED, PARAPHRASE):
        assert (await cache.lookup(Question(query))).reason is Reason.EXPIRED


async def test_the_sweeper_reclaims_expired_entries_from_ledger_and_index(service, clock):
    stored = await service.cache.store(Question(STORED), "answer", ttl=60)
    await sweep(service)
    entry = await service.ledger.get("default", stored.entry_id)
    assert await service.index.search(entry.key.partition, entry.vector, 5, 0.5)
    clock.now += 60
    await sweep(service)
    assert await service.ledger.get("default", stored.entry_id) is None
    assert not await service.index.search(entry.key.partition, entry.vector, 5, 0.5)


@pytest.mark.parametrize(
    "config", [{"tenants": {"default": {"max_entries": 2, "max_bytes": 9_000}}}]
)
async def test_a_full_tenant_evicts_what_it_used_least(cache, clock):
    france, spain, italy = (Question(f"Capital of {x}?") for x in ("France", "Spain", "Italy"))
    for step in (cache.store(france, 1), cache.store(spain, 2), cache.lookup(france)):
        await step
        clock.now += 1
    await cache.store(italy, 3)
    assert (await cache.store(spain, "x" * 9_000)).reason is Reason.TOO_LARGE
    assert [(await cache.lookup(q)).hit for q in (france, spain, italy)] == [True, False, True]


@pytest.mark.parametrize("config", [{"tenants": {"default": {"mode": "exact"}}}])
async def test_exact_mode_serves_no_paraphrase(cache):
    await cache.store(Question(STORED), "answer")
    assert (await cache.lookup(Question(PARAPHRASE))).reason is Reason.EXACT_ONLY
    assert (await cache.lookup(Question(STORED))).hit


async def test_purging_a_user_erases_every_trace_of_them(service, tmp_path, models, monkeypatch):
    cache, user = service.cache, "user-7c1d"
    stored = await cache.store(Question(STORED, user=user), "a private answer")
    await cache.lookup(Question(PARAPHRASE, user=user))
    await cache.feedback(stored.entry_id, NEAR_MISS, correct=False)
    entry = await service.ledger.get("default", stored.entry_id)
    traces = [user.encode(), b"a private answer", NEAR_MISS.encode(), entry.vector]

    def on_disk():
        files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
        return [any(trace in content for content in files) for trace in traces]

    assert all(on_disk())
    assert await cache.purge(Purge(user=user)) == 1
    assert not any(on_disk())
    monkeypatch.setattr(models.embedder, "embed", None)
    assert (await cache.lookup(Question(PARAPHRASE, user=user))).reason is Reason.UNAVAILABLE
