"""What one replica learns, the others honour. These replicas run in the test's own process."""

import asyncio
import os

import pytest

from cache_service import Purge, Question, Reason, Revision
from cache_service.matching.policy import Policy, Tuned
from tests.storage.servers import unique
from tests.support import PARAPHRASE, STORED, eventually


@pytest.fixture
def config(redis):
    return {"storage": {"redis_url": redis.url, "namespace": unique(), "timeout": 60}}


@pytest.fixture
async def both(start, tmp_path):
    """They have one data folder, as two started on one machine with no flags would."""
    async with (
        start(policy_file=tmp_path / "first.json") as first,
        start(policy_file=tmp_path / "second.json") as second,
    ):
        yield first, second


async def until_hit(service, question):
    async def hit():
        return (await service.cache.lookup(question)).hit

    await eventually(hit)


async def test_stores_and_revisions_reach_the_other_replica(both):
    (first, second), stored, asked = both, STORED, PARAPHRASE
    await first.cache.store(Question(stored, documents={"d": "1"}), "answer")
    assert (await first.cache.lookup(Question(asked))).reason is Reason.SEMANTIC
    assert (await second.cache.lookup(Question(stored))).reason is Reason.EXACT
    await until_hit(second, Question(asked))
    await first.cache.revise(Revision("d", "2"))
    for query in (stored, asked):
        assert (await second.cache.lookup(Question(query))).reason is Reason.STALE


async def test_revisions_from_both_at_once_are_all_kept(both):
    await asyncio.gather(*(both[n % 2].cache.revise(Revision(f"d{n}", "1")) for n in range(40)))
    assert len(await both[0].ledger.documents("default")) == 40


async def test_a_pair_reported_wrong_on_one_is_refused_by_the_other(both):
    first, second = both
    stored = await first.cache.store(Question(STORED), "answer")
    await until_hit(second, Question(PARAPHRASE))
    await first.cache.feedback(stored.entry_id, PARAPHRASE, correct=False)
    assert (await second.cache.lookup(Question(PARAPHRASE))).reason is Reason.REPORTED_WRONG


async def test_a_purged_user_is_forgotten_by_the_other_replicas_models(both):
    first, second = both
    for user in ("ann", "bob"):
        await first.cache.store(Question(STORED, user=user), "answer")
        await until_hit(second, Question(PARAPHRASE, user=user))

    def remembered():
        return [{key[1] for key in m} for m in (second.matcher._readings, second.matcher._verdicts)]

    assert remembered() == [{"ann", "bob"}] * 2
    await first.cache.purge(Purge(user="ann", language="en"))

    async def forgotten():
        return remembered() == [{"bob"}] * 2

    await eventually(forgotten)


async def test_a_replica_that_starts_late_or_falls_behind_builds_its_index(start, redis, config):
    async with start() as first:
        await first.cache.store(Question(STORED), "early")
        async with start() as second:
            assert (await second.cache.lookup(Question(PARAPHRASE))).answer == "early"
        await first.cache.store(Question(STORED, context=2), "late")
        feed = f"{config['storage']['namespace']}:{{t:default}}:feed"
        redis.admin.xtrim(feed, 1, approximate=False)
        async with start() as second:
            assert (await second.cache.lookup(Question(PARAPHRASE, context=2))).answer == "late"


async def test_the_latest_policy_file_of_any_replica_is_in_force_on_all(
    both, start, models, redis, tmp_path
):
    shipped = both[0].policies.thresholds("acme").pooled
    names = {"embedder": models.embedder.manifest.identity, "judge": models.judge.manifest.identity}

    async def all_use(threshold, services=both):
        async def agreed():
            return {s.policies.thresholds("acme").pooled for s in services} == {threshold}

        await eventually(agreed)

    Policy(**names, default=Tuned(pooled=0.123)).write(tmp_path / "first.json")
    await all_use(0.123)
    Policy(**names, tenants={"acme": Tuned(pooled=0.456)}).write(tmp_path / "second.json")
    await all_use(0.456)

    redis.admin.flushall()
    Policy(**names, default=Tuned(pooled=0.789)).write(tmp_path / "old.json")
    os.utime(tmp_path / "old.json", (1, 1))
    async with start(policy_file=tmp_path / "old.json") as third:
        await all_use(0.456, (*both, third))

    (tmp_path / "second.json").unlink()
    await all_use(shipped)
