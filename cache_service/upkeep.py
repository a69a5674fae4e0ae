"""Background work: the index, hit counts, the sweeper, new vectors, and healing after faults."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace

from prometheus_client import Gauge

from cache_service.core.entries import Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import Review
from cache_service.core.purge import Purge
from cache_service.core.question import Audience
from cache_service.matching.matcher import Matcher
from cache_service.matching.policy import Policies
from cache_service.matching.runtime import keep_a_core_free
from cache_service.metrics import Metrics
from cache_service.storage.follower import Follower
from cache_service.storage.ports import Edition, Index, Ledger

_TICK = 0.25
_FREQUENT_HITS = 25
"""In one tick."""
_SWEEP_BATCH = 200
_EMBED_BATCH = 100
_LOG_EVERY = 10
_SAVE_HITS_EVERY = 5
"""Seconds. A store and a sweep, which need the counts, save them first."""
_PENDING_REVIEWS = 200

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        *,
        ledger: Ledger,
        index: Index,
        matcher: Matcher,
        policies: Policies,
        metrics: Metrics,
        clock: Callable[[], float],
        shared_tenants: Collection[str] = (),
        stale: Mapping[str, float] | None = None,
    ) -> None:
        self._stale = stale
        self._ledger = ledger
        self._matcher = matcher
        self._policies = policies
        self._metrics = metrics
        self._clock = clock
        self._embedder = matcher.embedder.manifest.identity
        self._hits = defaultdict[str, Counter[str]](Counter)
        self._hits_in_tick, self._is_core_free = 0, False
        self._reviews: dict[tuple[Audience, str, str], tuple[Review, Snapshot]] = {}
        self._saving_reviews = asyncio.Lock()
        self._logged: dict[str, float] = {}
        self._watched: dict[str, Snapshot | None] = dict.fromkeys(shared_tenants)
        self._resets = metrics.counter("ledger_resets", "New epochs after a loss", "tenant")
        for tenant in shared_tenants:
            # An alert cannot see a rise in a series that begins at 1.
            self._resets.labels(tenant)
        self._evicted = Gauge(
            "cache_service_ledger_evicted_keys",
            "Keys that Redis has evicted since it started",
            registry=metrics.registry,
        )
        rebuilds = metrics.counter("index_rebuilds", "Rebuilds of the index from the ledger")
        self.follower = Follower(ledger, index, self._embedder, rebuilds.inc)

    def note_hit(self, tenant: str, entry_id: str) -> None:
        """Hits are counted in memory, so that serving one writes nothing."""
        self._hits[tenant][entry_id] += 1
        self._hits_in_tick += 1

    async def note_review(self, review: Review, seen: Snapshot) -> bool:
        """A served match is written later: nothing may wait between a hit's last check and it.

        Returns False if too many are waiting to be written.
        """
        if not review.served:
            await self._ledger.add_review(review, seen)
        elif len(self._reviews) < _PENDING_REVIEWS:
            pair = (review.audience, review.entry_id, review.query)
            self._reviews[pair] = review, replace(seen, states={}, entries=())
        else:
            return False
        return True

    def note_fault(self, error: UnavailableError) -> None:
        self._metrics.faults.labels(error.component).inc()
        now = time.monotonic()
        if now >= self._logged.get(error.component, now):
            self._logged[error.component] = now + _LOG_EVERY
            log.warning("Unavailable: %s", error)

    @contextmanager
    def tolerating_faults(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self.note_fault(error)

    async def faults(self) -> dict[str, str | None]:
        """Each component's fault, or None where it works."""
        found = {"ledger": None, "index": self.follower.fault, **self._matcher.faults}
        try:
            self._evicted.set(await self._ledger.check())
        except UnavailableError as error:
            found["ledger"] = str(error)
        for component, fault in found.items():
            self._metrics.healthy.labels(component).set(fault is None)
        return found

    @asynccontextmanager
    async def running(self, sweep_interval: float) -> AsyncIterator[None]:
        """Get ready to serve, then run each job at its own pace until the block ends."""
        for first in (
            self._matcher.probe,
            self._share_policy,
            self.watch_replicas,
            self.renew_vectors,
            self.follower.repair,
        ):
            with self.tolerating_faults():
                await first()
        jobs = [
            (self.follower.repair, _TICK),
            (self._refresh, _TICK),
            (self.make_room_for_hits, _TICK),
            (self._share_policy, 2 * _TICK),
            (self.watch_replicas, 1),
            (self.save_hits, _SAVE_HITS_EVERY),
            (self.save_reviews, 1),
            (self.sweep, sweep_interval),
            (self._renew_all_vectors, 5 if self._watched else 1),
        ]
        tasks = [asyncio.create_task(self._repeat(job, pause)) for job, pause in jobs]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            with self.tolerating_faults():
                await self.save_hits()
                await self.save_reviews()

    async def _repeat(self, job: Callable[[], Awaitable[None]], pause: float) -> None:
        while True:
            await asyncio.sleep(pause)
            try:
                with self.tolerating_faults():
                    await job()
            except Exception:
                log.exception("A background job failed, and will run again")

    async def _refresh(self) -> None:
        self._policies.refresh()
        if any(self._matcher.faults.values()):
            await self._matcher.probe()

    async def make_room_for_hits(self) -> None:
        """While hits are frequent they get a core to themselves. Otherwise the models have all."""
        frequent, self._hits_in_tick = self._hits_in_tick >= _FREQUENT_HITS, 0
        if frequent or self._is_core_free:
            keep_a_core_free(frequent)
        self._is_core_free = frequent

    async def _share_policy(self) -> None:
        """Every replica keeps offering its edition, so a ledger that loses it gets it back."""
        own = Edition(*self._policies.edition)
        latest = await self._ledger.exchange(f"policy:{self._policies.models}", own)
        if latest != own:
            self._policies.adopt(latest.time, latest.text)

    async def watch_replicas(self) -> None:
        """Forget the users whom other replicas have purged, and count what the ledger has lost."""
        for tenant, before in self._watched.items():
            with self.tolerating_faults():
                now = await self._ledger.read(tenant)
                if before is None or now.epoch != before.epoch:
                    # A purge may have been missed, or lost with the rest.
                    self._matcher.forget_each(tenant, lambda _: True)
                    if before is not None:
                        self._resets.labels(tenant).inc()
                        log.warning("Redis may have lost data; %s starts with no entries", tenant)
                elif now.last_purge > before.clock:
                    await self._forget_purged(tenant, before.clock)
                self._watched[tenant] = now

    async def _forget_purged(self, tenant: str, since: int) -> None:
        tags = frozenset[str]().union(*await self._ledger.purges_since(tenant, since))
        self._matcher.forget_each(tenant, lambda user: Purge(user=user).tags <= tags)

    async def save_hits(self) -> None:
        """One pass. Hits keep coming during each write, and to chase them would never end."""
        for tenant in list(self._hits):
            if hits := self._hits.pop(tenant, None):
                await self._ledger.record_hits(tenant, hits, self._clock())

    async def save_reviews(self) -> None:
        """Those that the ledger cannot take are dropped, so no question lingers in memory."""
        async with self._saving_reviews:
            pending, self._reviews = self._reviews, {}
            for review, seen in pending.values():
                await self._ledger.add_review(review, seen)

    async def sweep(self) -> None:
        """Reclaim dead entries, in small batches so that other writes get their turn."""
        await self.save_hits()
        while await self._ledger.sweep(self._clock(), _SWEEP_BATCH, self._stale):
            await self.follower.repair()

    async def renew_vectors(self) -> bool:
        """Embed anew a batch of entries from another embedder. Returns whether there were any."""
        entries = await self._ledger.outdated(self._embedder, _EMBED_BATCH)
        for entry in entries:
            reading = await self._matcher.read(entry.key.audience, entry.query)
            await self._ledger.set_vector(entry, self._embedder, reading.vector)
        return bool(entries)

    async def _renew_all_vectors(self) -> None:
        while await self.renew_vectors():
            pass
