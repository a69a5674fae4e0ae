"""Keeps an index in step with a ledger."""

import asyncio
import logging

from cache_service.core.errors import UnavailableError
from cache_service.storage.ports import Index, Ledger

_BATCH = 500
log = logging.getLogger(__name__)


class Follower:
    def __init__(self, ledger: Ledger, index: Index, embedder: str) -> None:
        self._ledger = ledger
        self._index = index
        self._embedder = embedder
        self._lock = asyncio.Lock()

    @property
    def fault(self) -> str | None:
        return "waiting to be rebuilt" if self._index.cursor is None else None

    async def catch_up(self) -> None:
        """Apply the ledger's new changes. This never rebuilds, so a request can wait for it."""
        if self.fault:
            raise UnavailableError("index", self.fault)
        async with self._lock:
            await self._follow()

    async def repair(self) -> None:
        """Catch up, rebuilding first if the index is broken or the feed has moved on without it."""
        async with self._lock:
            if not await self._follow():
                await self._rebuild()
                await self._follow()

    async def _follow(self) -> bool:
        while (cursor := self._index.cursor) is not None:
            changes = await self._ledger.changes(cursor, self._embedder, _BATCH)
            if changes is None:
                break
            if changes.cursor == cursor:
                return True
            await self._index.apply(changes.points, changes.cursor)
            await asyncio.sleep(0)
        return False

    async def _rebuild(self) -> None:
        # The cursor comes first, so that whatever changes during the scan is applied after it.
        cursor = await self._ledger.cursor()
        await self._index.clear()
        count = 0
        async for points in self._ledger.points(self._embedder):
            await self._index.apply(points, None)
            count += len(points)
            await asyncio.sleep(0)
        await self._index.apply([], cursor)
        if count:
            log.info("Rebuilt the index from %d entries in the ledger", count)
