"""How a model's time is shared. Jobs are held by gates, so no outcome depends on speed."""

import asyncio
import math
import threading
import time

import pytest

from cache_service.core.errors import BusyError, UnavailableError
from cache_service.matching.models.budget import Budget, StoreBudget
from cache_service.matching.models.worker import Worker


@pytest.fixture
async def worker():
    made = Worker("judge", threads=1, deadline=60, queue=50)
    yield made
    made.close()


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()


async def begin(worker, job, tenant, budget=None):
    async def call():
        if budget is None:
            return await worker.run(job, tenant)
        with budget:
            return await worker.run(job, tenant)

    task = asyncio.create_task(call())
    await asyncio.sleep(0)
    return task


async def test_a_slow_call_on_an_idle_model_is_not_charged(worker):
    budget = Budget(0.001)
    with budget:
        for _ in range(2):
            assert await worker.run(lambda: time.sleep(0.02) or "done", "acme") == "done"
    assert budget.left == 0.001


async def test_waiting_behind_other_work_ends_with_the_budget(worker, gate):
    await begin(worker, gate.wait, "acme")
    ran = []
    patient = await begin(worker, lambda: ran.append("patient"), "acme", Budget(60))
    hurried = await begin(worker, lambda: ran.append("hurried"), "acme", Budget(0.01))
    with pytest.raises(BusyError):
        await hurried
    gate.set()
    await patient
    await worker.run(lambda: None, "acme")
    assert ran == ["patient"]


async def test_a_call_that_could_not_start_in_time_is_skipped_at_once(worker, gate):
    await worker.run(lambda: time.sleep(0.1), "acme")
    queued = [await begin(worker, gate.wait, "acme") for _ in range(30)]
    hopeless = await begin(worker, gate.wait, "acme", Budget(0.2))
    assert isinstance(hopeless.exception(), BusyError)
    gate.set()
    await asyncio.gather(*queued)


async def test_lasting_overload_stops_the_queueing_until_it_ends(worker, gate):
    first = await begin(worker, gate.wait, "acme")
    for _ in range(10):
        await asyncio.gather(await begin(worker, int, "acme", Budget(1e-3)), return_exceptions=True)
    assert isinstance((await begin(worker, int, "acme", Budget(60))).exception(), BusyError)
    gate.set()
    await first
    for _ in range(10):
        await (await begin(worker, int, "acme", Budget(60)))
    burst = [await begin(worker, int, "acme", Budget(60)) for _ in range(5)]
    assert await asyncio.gather(*burst) == [0] * 5


async def test_a_quiet_tenant_does_not_wait_for_a_busy_one(worker, gate):
    flood = [await begin(worker, gate.wait, "flood") for _ in range(50)]
    with pytest.raises(UnavailableError, match="queue is full"):
        await worker.run(int, "flood")
    with Budget(0):
        assert await worker.run(lambda: "served", "quiet") == "served"
    gate.set()
    await asyncio.gather(*flood)


async def test_turns_go_by_time_used_and_not_by_arrival(worker, gate):
    order, spare = [], threading.Event()
    await begin(worker, gate.wait, "holder")
    await begin(worker, spare.wait, "other holder")
    slow = [await begin(worker, lambda: order.append("slow") or time.sleep(0.3), "a") for _ in "12"]
    quick = [await begin(worker, lambda: order.append("quick"), "b") for _ in "123"]
    spare.set()
    await asyncio.gather(*slow, *quick)
    assert order == ["slow", "quick", "quick", "quick", "slow"]


async def test_a_store_is_deferred_behind_lookups_and_never_refused(worker, gate):
    await begin(worker, gate.wait, "acme")
    order, budgets = [], [StoreBudget(0) for _ in range(80)]
    calls = [await begin(worker, lambda: order.append("store"), "acme", b) for b in budgets]
    assert all(budget.deferred.done() for budget in budgets)
    calls.append(await begin(worker, lambda: order.append("lookup"), "acme", Budget(60)))
    gate.set()
    await asyncio.gather(*calls)
    assert order == ["lookup", *["store"] * 80]


async def test_a_store_does_not_wait_for_ever_on_a_model_that_hangs(gate):
    worker = Worker("embedder", threads=1, deadline=0.05, queue=50)
    hung = await begin(worker, gate.wait, "acme")
    with StoreBudget(math.inf), pytest.raises(UnavailableError, match="not answering"):
        await worker.run(int, "acme")
    await asyncio.gather(hung, return_exceptions=True)
    worker.close()
