"""Stores that outlast their requests, because the models were busy."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from cache_service.core.reasons import Reason
from cache_service.core.results import StoreResult
from cache_service.matching.models.budget import StoreBudget
from cache_service.telemetry.metrics import Metrics

MAX_BYTES = 64 << 20
"""Of each tenant's unfinished stores. Past it a request waits for its own, so none is dropped."""

_OVERHEAD = 8 << 10

log = logging.getLogger(__name__)


class Backlog:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._bytes = Counter[str]()
        self._tasks: set[asyncio.Task[StoreResult]] = set()

    async def finish(
        self, tenant: str, store: Coroutine[None, None, StoreResult], size: int, seconds: float
    ) -> StoreResult:
        """The store's result, or `deferred` once it would wait longer than that for the models."""
        size += _OVERHEAD
        self._bytes[tenant] += size
        budget = StoreBudget(seconds if self._bytes[tenant] <= MAX_BYTES else math.inf)
        with budget:
            task = asyncio.create_task(store)

        def forget(_: object) -> None:
            self._tasks.remove(task)
            self._bytes[tenant] -= size

        self._tasks.add(task)
        task.add_done_callback(forget)
        endings: list[asyncio.Future[Any]] = [task, budget.deferred]
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        self._metrics.deferred_stores.labels(tenant).inc()
        waiting = self._metrics.waiting_stores.labels(tenant)
        waiting.inc()
        task.add_done_callback(lambda _: waiting.dec())
        return StoreResult(Reason.DEFERRED)

    async def close(self) -> None:
        if self._tasks:
            log.info("Finishing %d stores", len(self._tasks))
            await asyncio.wait(self._tasks)
