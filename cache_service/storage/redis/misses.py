"""The shared ledger's missed questions."""

from collections.abc import Collection, Mapping, Sequence

from cache_service.core.entries import Snapshot
from cache_service.core.misses import MAX_MISSES, Miss
from cache_service.storage.misses import miss_from, record_of
from cache_service.storage.redis.link import RedisLink
from cache_service.storage.redis.records import encode


class RedisMisses:
    """Implements `MissStore`."""

    _link: RedisLink

    async def add_misses(
        self, tenant: str, misses: Sequence[Miss], costs: Mapping[str, int], seen: Snapshot
    ) -> bool:
        items = encode([(miss.key.question, miss.count, record_of(miss)) for miss in misses])
        args = (seen.epoch, seen.last_purge, MAX_MISSES, items, encode(costs))
        return bool(await self._link.call(tenant, "add_misses", *args))

    async def misses(self, tenant: str) -> Sequence[Miss]:
        rows = (row.split(b" ", 2) for row in await self._link.call(tenant, "misses"))
        return [miss_from(record, int(count), int(cost)) for count, cost, record in rows]

    async def drop_misses(self, tenant: str, questions: Collection[str]) -> None:
        if questions:
            await self._link.call(tenant, "erase_misses", *questions)
