"""What a hit leaves behind is written later: nothing may wait between its last check and it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

from cache_service.core.entries import Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import Review
from cache_service.core.question import Audience
from cache_service.storage.ports import EntryStore, ReviewStore

_PENDING_REVIEWS = 200


class HitBuffer:
    def __init__(self, entries: EntryStore, clock: Callable[[], float]) -> None:
        self._entries = entries
        self._clock = clock
        self._hits = defaultdict[str, Counter[str]](Counter)

    def add(self, tenant: str, entry_id: str) -> None:
        self._hits[tenant][entry_id] += 1

    async def save(self) -> None:
        """One pass. Hits keep coming during each write, and to chase them would never end."""
        fault = None
        for tenant in list(self._hits):
            try:
                if hits := self._hits.pop(tenant, None):
                    await self._entries.record_hits(tenant, hits, self._clock())
            except UnavailableError as error:
                fault = error
        if fault:
            raise fault


class ReviewBuffer:
    def __init__(self, reviews: ReviewStore) -> None:
        self._reviews = reviews
        self._pending: dict[tuple[Audience, str, str], tuple[Review, Snapshot]] = {}
        self._saving = asyncio.Lock()

    async def add(self, review: Review, seen: Snapshot) -> None:
        """A match that was not served is written at once. Past the limit, others are dropped."""
        if not review.served:
            await self._reviews.add_review(review, seen)
        elif len(self._pending) < _PENDING_REVIEWS:
            pair = (review.audience, review.entry_id, review.query)
            self._pending[pair] = review, replace(seen, states={}, entries=())

    async def save(self) -> None:
        """Those that the ledger cannot take are dropped, so no question lingers in memory."""
        async with self._saving:
            pending, self._pending = self._pending, {}
            for review, seen in pending.values():
                await self._reviews.add_review(review, seen)
