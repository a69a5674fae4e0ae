"""Keeps an index in step with a ledger."""

import asyncio
import logging
import secrets
from collections.abc import Callable

from cache_service.core.errors import UnavailableError
from cache_service.storage.ports import NO_TENANT, Index, Ledger

_BATCH = 500
_CLAIM = "rebuild"
_CLAIM_SECONDS = 45
_WAITING = "waiting to be rebuilt"
log = logging.getLogger(__name__)


class Follower:
    def __init__(
        self, ledger: Ledger, index: Index, embedder: str, on_rebuild: Callable[[], None]
    ) -> None:
        self._ledger = ledger
        self._index = index
        self._embedder = embedder
        self._on_rebuild = on_rebuild
        self._holder = secrets.token_hex(8)
        self._lock = asyncio.Lock()
        self._cause = _WAITING

    @property
    def fault(self) -> str | None:
        return self._cause if self._index.cursor is None else None

    async def catch_up(self) -> None:
        """Apply this process's new changes. This never rebuilds, so a request can wait for it."""
        if self.fault:
            raise UnavailableError("index", self.fault)
        async with self._lock:
            await self._follow(own=True)

    async def repair(self) -> None:
        """Catch up, rebuilding first if the index is broken or the feed has moved on without it."""
        async with self._lock:
            try:
                if not await self._resume():
                    await self._rebuild_alone()
            except UnavailableError as error:
                if error.component == "index":
                    self._cause = str(error).removeprefix("index: ")
                raise

    async def _resume(self) -> bool:
        await self._index.reload()
        self._cause = _WAITING
        return await self._follow()

    async def _follow(self, *, own: bool = False) -> bool:
        lapped = False
        while (cursor := self._index.cursor) is not None:
            changes = await self._ledger.changes(cursor, self._embedder, _BATCH, own=own)
            if changes is None:
                break
            if changes.cursor != cursor:
                await self._index.apply(changes.points, changes.cursor)
                # A slow write to a shared index may have undone a later one by another replica.
                # One more lap mends that; more could hold the lock for as long as others write.
                if self._index.shared and changes.complete and not lapped:
                    lapped = True
                    continue
            if changes.complete:
                return True
            await asyncio.sleep(0)
        return False

    async def _claim(self) -> bool:
        """An index that replicas share is rebuilt by one of them at a time."""
        return not self._index.shared or await self._ledger.claim(
            NO_TENANT, f"{_CLAIM}:{self._embedder}", self._holder, _CLAIM_SECONDS
        )

    async def _rebuild_alone(self) -> None:
        if not await self._claim():
            return
        try:
            # The last holder of the claim may have just finished.
            if not (self._index.shared and await self._resume()):
                await self._rebuild()
        finally:
            if self._index.shared:
                await self._ledger.release(NO_TENANT, f"{_CLAIM}:{self._embedder}", self._holder)
        await self._follow()

    async def _rebuild(self) -> None:
        # The cursor comes first, so that whatever changes during the scan is applied after it.
        cursor = await self._ledger.cursor()
        await self._index.clear()
        count = 0
        async for points in self._ledger.points(self._embedder):
            if not await self._claim():
                return
            await self._index.apply(points, None)
            # A long scan keeps up with the feed, which would otherwise be trimmed past its start.
            if changes := await self._ledger.changes(cursor, self._embedder, _BATCH):
                await self._index.apply(changes.points, None)
                cursor = changes.cursor
            count += len(points)
            await asyncio.sleep(0)
        await self._index.apply([], cursor)
        self._on_rebuild()
        if count:
            log.info("Rebuilt the index from %d entries in the ledger", count)
