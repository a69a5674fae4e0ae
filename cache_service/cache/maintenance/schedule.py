"""When each background job runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from cache_service.cache.maintenance import vectors
from cache_service.cache.maintenance.replicas import PurgeFollower, share_policy
from cache_service.cache.maintenance.sweeper import sweep, trim
from cache_service.cache.parts import Parts
from cache_service.telemetry.faults import Faults

Job = Callable[[], Awaitable[object]]

log = logging.getLogger(__name__)


@asynccontextmanager
async def maintained(parts: Parts, *, sweep_interval: float, shared: bool) -> AsyncIterator[None]:
    """Get ready to serve, then run each job at its own pace until the block ends."""
    ledger, matcher, faults = parts.ledger, parts.matcher, parts.faults
    purges = PurgeFollower(parts.tenants if shared else (), ledger, matcher, parts.metrics, faults)
    sharing = partial(share_policy, parts.policies, ledger)
    renewing = partial(vectors.renew_batch, ledger, matcher)

    async def refresh() -> None:
        parts.policies.refresh()
        if any(matcher.faults.values()):
            await matcher.probe()

    for first in (matcher.probe, sharing, purges.follow, renewing, parts.follower.repair):
        with faults.tolerated():
            await first()
    pauses: list[tuple[Job, float]] = [
        (parts.follower.repair, 0.25),
        (refresh, 0.25),
        (sharing, 0.5),
        (purges.follow, 1),
        (parts.reviews.save, 1),
        (parts.misses.save, 1),
        (partial(parts.misses.forget_old, parts.tenants), sweep_interval),
        # An eviction and a sweep, which need the counts, save them first.
        (parts.hits.save, 5),
        (partial(sweep, parts), sweep_interval),
        (partial(trim, parts), 2),
        (partial(vectors.renew_all, ledger, matcher), 5 if shared else 1),
    ]
    tasks = [asyncio.create_task(_repeat(job, pause, faults)) for job, pause in pauses]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        with faults.tolerated():
            await parts.hits.save()
            await parts.reviews.save()
            await parts.misses.save()


async def _repeat(job: Job, pause: float, faults: Faults) -> None:
    while True:
        await asyncio.sleep(pause)
        try:
            with faults.tolerated():
                await job()
        except Exception:
            log.exception("A background job failed, and will run again")


@asynccontextmanager
async def repeated(save: Job, pause: float, faults: Faults) -> AsyncIterator[None]:
    """Save until the block ends, and then once more. A cancelled write might be made twice."""
    stop = asyncio.Event()

    async def repeat() -> None:
        last = False
        while not last:
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), pause)
            last = stop.is_set()
            with faults.tolerated():
                await save()

    saver = asyncio.create_task(repeat())
    try:
        yield
    finally:
        stop.set()
        await saver
