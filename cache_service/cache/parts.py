"""What the driver's functions work with. `wiring.py` makes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from cache_service.cache.maintenance.buffers import HitBuffer, ReviewBuffer
from cache_service.cache.maintenance.misses import MissBuffer
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import InvalidInputError
from cache_service.core.policy import TenantRules
from cache_service.core.request import CacheRequest
from cache_service.matching.agreement import Agreement
from cache_service.matching.matcher import Matcher
from cache_service.matching.policy import Policies
from cache_service.matching.reuse import Reuse
from cache_service.storage.index.follower import Follower
from cache_service.storage.ports import Index, Ledger
from cache_service.telemetry.faults import Faults
from cache_service.telemetry.metrics import Metrics


class Referee(Protocol):
    @property
    def min_confidence(self) -> float:
        """It is not asked about a candidate in which the judge has less."""

    async def accepts(self, request: CacheRequest, entry: Entry, seen: Snapshot) -> bool:
        """Whether it says, in time, that the entry answers the request. A failure is a no."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Parts:
    tenants: Mapping[str, TenantRules]
    ledger: Ledger
    index: Index
    follower: Follower
    matcher: Matcher
    reuse: Reuse
    agreement: Agreement
    policies: Policies
    hits: HitBuffer
    reviews: ReviewBuffer
    misses: MissBuffer
    metrics: Metrics
    faults: Faults
    clock: Callable[[], float]
    candidates: int
    """How many neighbours to fetch."""
    judged: int
    """How many of them the judge may read. Those refused before the judge do not count."""
    referees: dict[str, Referee] = field(default_factory=dict, init=False)
    tightened: dict[str, float] = field(default_factory=dict, init=False)
    """The least confidence that each tenant's audits allow. The gateway fills this and `referees`,
    which a copy with other settings does not inherit."""

    def rules(self, tenant: str) -> TenantRules:
        if tenant not in self.tenants:
            raise InvalidInputError("tenant", "is not in the settings")
        return self.tenants[tenant]

    async def update_index(self) -> None:
        """The ledger has the change, so a broken index costs only hits until it is repaired."""
        with self.faults.tolerated():
            await self.follower.catch_up()
