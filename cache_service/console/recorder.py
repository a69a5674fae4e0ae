"""Writes this replica's traffic to the ledger, where all replicas' history adds up."""

import asyncio
from collections import Counter, defaultdict
from contextlib import AbstractAsyncContextManager

from cache_service.cache.maintenance.schedule import repeated
from cache_service.console.counts import lapsed
from cache_service.console.history import counts_for, totals_of
from cache_service.wiring import Service

_SAVE_EVERY = 5
_TIDY_EVERY = 600


class Recorder:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._saved = defaultdict[str, Counter[str]](Counter, totals_of(service.metrics))
        self._saving = asyncio.Lock()
        self._tidy_at: dict[str, float] = {}

    def running(self) -> AbstractAsyncContextManager[None]:
        return repeated(self.save, _SAVE_EVERY, self._service.faults)

    async def save(self) -> None:
        """What the ledger refuses is counted in the period of the next save that works."""
        ledger = self._service.ledger
        async with self._saving:
            for tenant, totals in totals_of(self._service.metrics).items():
                if not (growth := totals - self._saved[tenant]):
                    continue
                now = self._service.clock()
                with self._service.faults.tolerated():
                    await ledger.add_counts(tenant, counts_for(growth, now))
                    self._saved[tenant] = totals
                    if now >= self._tidy_at.get(tenant, now):
                        await ledger.drop_counts(tenant, lapsed(await ledger.counts(tenant), now))
                        self._tidy_at[tenant] = now + _TIDY_EVERY
