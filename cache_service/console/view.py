"""What one key may see."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass

from cache_service.core.entries import Entry
from cache_service.storage.ports import Ledger

PAGE = 25
_BATCH = 200


@dataclass(frozen=True, slots=True)
class View:
    """None for `scopes` means all of the tenant."""

    tenant: str
    scopes: frozenset[str] | None
    sees: Callable[[Collection[str]], bool]

    async def entry(self, ledger: Ledger, entry_id: str | None) -> Entry | None:
        """The id of a further wording gives the entry that answers it."""
        entry = await ledger.get(self.tenant, entry_id) if entry_id else None
        if entry is None or not self.sees(entry.key.audience.scope):
            return None
        return await self.answering(ledger, entry)

    async def answering(self, ledger: Ledger, entry: Entry) -> Entry | None:
        """The entry itself or, for a further wording, the newest that holds its answer."""
        if entry.wording_of is None:
            return entry
        seen = await ledger.read(self.tenant, questions=[entry.wording_of])
        return next(iter(seen.entries), None)

    async def entries(
        self, ledger: Ledger, before: int | None = None, first: int = _BATCH
    ) -> AsyncIterator[tuple[int, Entry]]:
        """Newest first, with their numbers. They are read only as far as they are taken."""
        limit = first
        while batch := await ledger.newest(self.tenant, before, limit):
            for number, entry in batch:
                if self.sees(entry.key.audience.scope):
                    yield number, entry
            before, limit = batch[-1][0], _BATCH
            # The embedded ledger reads without waiting, and lookups need their turn.
            await asyncio.sleep(0)
