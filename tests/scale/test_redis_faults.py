"""Two replicas with their own indexes, under load, while Redis or one of them fails.

`under_load` fails a test if any answer was stale or came from another partition.
"""

import asyncio
from pathlib import Path

import pytest

from tests.scale.rig import Canary, revised, running, under_load
from tests.support import STORED, eventually


@pytest.fixture(scope="module")
def pair(models, redis, tmp_path_factory):
    with running(tmp_path_factory.mktemp("pair"), {"redis_url": redis.url, "timeout": 2}) as both:
        yield both


async def rises(replica, metric, above):
    async def risen():
        return await replica.metric(metric) > above

    await eventually(risen)


async def test_lookups_raced_against_revisions_are_never_stale(replicas):
    async with under_load(replicas, lookups=1_000, finish=True) as load:
        await load.hits()
    assert load.outcomes[None, "revised"] > 5


@pytest.mark.parametrize("from_an_old_file", [False, True])
async def test_redis_killed_and_restarted(replicas, redis, from_an_old_file):
    async with under_load(replicas) as load:
        await load.hits()
        canary, resets = (
            await Canary().plant(replicas),
            await replicas[1].metric("ledger_resets_total"),
        )
        if from_an_old_file:
            redis.admin.save()
        await canary.kill()
        redis.kill()
        await load.sees("unavailable")
        for replica in replicas:
            assert "Redis" in await replica.reports("ledger")
            await replica.post("revisions", 503, **revised("d", 1))
            await replica.post("store", 503, query=STORED, answer=1)
        redis.start()
        Path(redis.folder, "dump.rdb").unlink(missing_ok=True)  # noqa: ASYNC240
        await canary.stays_dead()
        await load.hits()
        await rises(replicas[1], "ledger_resets_total", resets)


async def test_redis_paused(replicas, redis):
    async with under_load(replicas) as load:
        await load.hits()
        dead, alive = await (await Canary().plant(replicas)).kill(), await Canary().plant(replicas)
        with redis.paused():
            await load.sees("unavailable")
            for replica in replicas:
                assert await replica.reports("ledger") == "ledger: Redis is not answering"
        await load.hits()
        await dead.stays_dead()
        assert (await replicas[1].post("lookup", **alive.asked))["hit"]


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-random"])
async def test_redis_evicting(replicas, redis, policy):
    async with under_load(replicas) as load:
        await load.hits()
        canary = await (await Canary().plant(replicas)).kill()
        evicted = await replicas[0].metric("ledger_evicted_keys")
        resets = await replicas[0].metric("ledger_resets_total")
        redis.admin.config_set("maxmemory-policy", policy)
        # Each squeeze lets Redis take some keys and leave others. The last takes all that it may.
        for room in (*[-20_000] * 8, None):
            limit = redis.admin.info("memory")["used_memory"] + room if room else 1
            redis.admin.config_set("maxmemory", limit)
            await asyncio.sleep(0.2)
            assert not (await replicas[1].post("lookup", **canary.asked))["hit"]
        redis.admin.config_set("maxmemory", 0)
        await canary.stays_dead()
        await load.hits()
        await rises(replicas[0], "ledger_evicted_keys", evicted)
        if policy == "volatile-lru":
            assert await replicas[0].metric("ledger_resets_total") == resets
        else:
            await rises(replicas[0], "ledger_resets_total", resets)


async def test_a_replica_killed_in_mid_write_starts_again_while_redis_is_away(replicas, redis):
    async with under_load(replicas) as load:
        await load.hits()
        canary = await (await Canary().plant(replicas)).kill()
        # Redis holds the replica's writes unread, and runs them once their sender is dead.
        with redis.paused():
            store = asyncio.create_task(replicas[0].post("store", query=STORED, answer=1))
            await asyncio.sleep(0.2)
            replicas[0].kill()
        await asyncio.gather(store, return_exceptions=True)
        await load.hits(on=[1])
    redis.kill()
    await asyncio.to_thread(replicas[0].start)
    assert "Redis" in await replicas[0].reports("ledger")
    assert (await replicas[0].post("lookup", query=STORED))["reason"] == "unavailable"
    redis.start()
    async with under_load(replicas) as load:
        await load.hits()
        await canary.stays_dead()
