"""Gathers missed questions, and writes them to the ledger apart from any lookup."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from cache_service.core.entries import Snapshot
from cache_service.core.misses import MISS_LIFETIME, Miss, miss_of
from cache_service.core.policy import TenantRules
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import LookupResult
from cache_service.matching.matcher import Matcher
from cache_service.storage.ports import Ledger

_MAX_PENDING = 200


@dataclass(slots=True)
class _Batch:
    misses: dict[tuple[str, str, int], Miss] = field(default_factory=dict)
    """By question, and by the epoch and last purge that the lookup saw."""
    costs: Counter[str] = field(default_factory=Counter)


class MissBuffer:
    def __init__(self, ledger: Ledger, matcher: Matcher, clock: Callable[[], float]) -> None:
        self._ledger = ledger
        self._matcher = matcher
        self._clock = clock
        self._pending = defaultdict[str, _Batch](_Batch)
        self._saving = asyncio.Lock()

    def add(self, request: CacheRequest, result: LookupResult, seen: Snapshot) -> None:
        """Past the limit, new wordings are dropped until the next save."""
        if request.rules.list_misses and (miss := miss_of(request, result, self._clock())):
            misses = self._pending[request.tenant].misses
            name = miss.key.question, seen.epoch, seen.last_purge
            if name in misses:
                misses[name] = replace(miss, count=misses[name].count + 1)
            elif len(misses) < _MAX_PENDING:
                misses[name] = miss

    def charge(self, request: CacheRequest, cost: int | None) -> None:
        """Add what the backend's answer to a miss cost."""
        if request.rules.list_misses and cost:
            self._pending[request.tenant].costs[request.key.question] += cost

    async def save(self) -> None:
        """Those that cannot be written are dropped, so no question lingers in memory."""
        async with self._saving:
            pending, self._pending = self._pending, defaultdict(_Batch)
            for tenant, batch in pending.items():
                while not await self._write(tenant, batch):
                    pass

    async def _write(self, tenant: str, batch: _Batch) -> bool:
        now, kept = await self._ledger.read(tenant), []
        purges = {
            clock: await self._ledger.purges_since(tenant, clock)
            for clock in {clock for _, _, clock in batch.misses} - {now.last_purge}
        }
        for (_, epoch, clock), miss in batch.misses.items():
            if epoch != now.epoch or any(tags <= miss.tags for tags in purges.get(clock, ())):
                continue
            # Whatever the lookup's reason, and even where the tenant has turned the guard off.
            reading = await self._matcher.read(miss.key.audience, miss.query)
            if Reason.PERSONAL not in reading.kinds:
                kept.append(miss)
        return await self._ledger.add_misses(tenant, kept, batch.costs, now)

    async def forget_old(self, tenants: Mapping[str, TenantRules]) -> None:
        """A tenant that has switched the list off loses all of it."""
        oldest = self._clock() - MISS_LIFETIME
        for tenant, rules in tenants.items():
            held = await self._ledger.misses(tenant)
            if old := [m.key.question for m in held if m.time < oldest or not rules.list_misses]:
                await self._ledger.drop_misses(tenant, old)
