"""Two replicas that share an index, under load, while that index fails."""

from functools import partial

import pytest

from tests.scale.rig import Canary, running, time_until_hit, under_load
from tests.storage.servers import QdrantStandIn, unique
from tests.support import PARAPHRASE, STORED, eventually


@pytest.fixture(scope="module")
def qdrant():
    with QdrantStandIn() as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def pair(models, redis, qdrant, tmp_path_factory):
    """They start while Qdrant is down."""
    storage = {"redis_url": redis.url, "qdrant_url": qdrant.url, "timeout": 20}
    qdrant.reachable = False
    with running(tmp_path_factory.mktemp("pair"), storage) as both:
        for replica in both:
            assert "Qdrant" in replica.process.client.get("/readyz").json()["components"]["index"]
        qdrant.reachable = True
        yield both


async def total(replicas, metric, **labels):
    return sum([await replica.metric(metric, **labels) for replica in replicas])


async def blames_qdrant(replica):
    return "Qdrant" in await replica.reports("index")


async def test_an_unreachable_index_costs_only_semantic_hits(replicas, qdrant):
    context = unique()
    async with under_load(replicas) as load:
        await load.hits()
        rebuilds = await total(replicas, "index_rebuilds_total")
        qdrant.reachable = False
        await load.sees("exact", "unavailable")
        for replica in replicas:
            # A failed search marks the index at once; the next repair finds out why.
            await eventually(partial(blames_qdrant, replica))
        assert (await replicas[0].post("store", query=STORED, context=context, answer=1))["stored"]
        qdrant.reachable = True
        await time_until_hit(replicas[1], query=PARAPHRASE, context=context)
        await load.hits()
    assert await total(replicas, "index_rebuilds_total") == rebuilds


async def test_an_emptied_index_is_rebuilt_by_one_replica(replicas, qdrant):
    async with under_load(replicas) as load:
        await load.hits()
        alive = await Canary().plant(replicas)
        rebuilds = await total(replicas, "index_rebuilds_total")
        qdrant.restore({})
        for replica in replicas:
            await time_until_hit(replica, query=PARAPHRASE, context=alive.name)
        await load.hits()
    assert await total(replicas, "index_rebuilds_total") == rebuilds + 1


async def test_an_index_restored_from_an_old_copy_catches_up(replicas, qdrant):
    async with under_load(replicas) as load:
        dead = await Canary().plant(replicas)
        old = qdrant.copy()
        await dead.kill()
        alive = await Canary().plant(replicas)
        for _ in range(3):
            await load.hits()
        faults = await total(replicas, "faults_total", component="index")
        qdrant.restore(old)
        await dead.stays_dead()
        for replica in replicas:
            await time_until_hit(replica, query=PARAPHRASE, context=alive.name)
        await load.hits()
    assert await total(replicas, "faults_total", component="index") > faults
