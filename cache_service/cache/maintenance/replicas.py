"""Learns what the other replicas have done."""

import logging
from collections.abc import Collection

from cache_service.core.entries import Snapshot
from cache_service.core.purge import Purge
from cache_service.matching.matcher import Matcher
from cache_service.matching.policy import Policies
from cache_service.storage.ports import Coordinator, Edition, EntryStore
from cache_service.telemetry.faults import Faults
from cache_service.telemetry.metrics import Metrics

log = logging.getLogger(__name__)


async def share_policy(policies: Policies, coordinator: Coordinator) -> None:
    """Every replica keeps offering its edition, so a ledger that loses it gets it back."""
    own = Edition(*policies.edition)
    latest = await coordinator.exchange(f"policy:{policies.models}", own)
    if latest != own:
        policies.adopt(latest.time, latest.text)


class PurgeFollower:
    """Forgets the users whom other replicas have purged, and counts what the ledger has lost."""

    def __init__(
        self,
        tenants: Collection[str],
        entries: EntryStore,
        matcher: Matcher,
        metrics: Metrics,
        faults: Faults,
    ) -> None:
        self._seen: dict[str, Snapshot | None] = dict.fromkeys(tenants)
        self._entries = entries
        self._matcher = matcher
        self._faults = faults
        # An alert cannot see a rise in a series that begins at 1.
        self._resets = {tenant: metrics.ledger_resets.labels(tenant) for tenant in tenants}

    async def follow(self) -> None:
        for tenant, before in self._seen.items():
            with self._faults.tolerated():
                now = await self._entries.read(tenant)
                if before is None or now.epoch != before.epoch:
                    # A purge may have been missed, or lost with the rest.
                    self._matcher.forget_each(tenant, lambda _: True)
                    if before is not None:
                        self._resets[tenant].inc()
                        log.warning("Redis may have lost data; %s starts with no entries", tenant)
                elif now.last_purge > before.clock:
                    await self._forget_purged(tenant, before.clock)
                self._seen[tenant] = now

    async def _forget_purged(self, tenant: str, since: int) -> None:
        tags = frozenset[str]().union(*await self._entries.purges_since(tenant, since))
        self._matcher.forget_each(tenant, lambda user: Purge(user=user).tags <= tags)
