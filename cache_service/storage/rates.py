"""Rates, counted by `limits` in memory or in Redis.

Requests are counted one by one in a moving window. That would take a record for each token, so
tokens are counted in two windows, the older of which fades.
"""

import sys
import time
from collections.abc import Sequence
from typing import Any

from limits.aio.storage import MemoryStorage, RedisStorage

from cache_service.core.quota import WINDOW, Rate

_SHORTEST_WAIT = 0.01


class _Borrowing(RedisStorage):
    """Uses the ledger's client, which already knows of clusters, TLS and time-outs."""

    def __init__(self, client: Any, prefix: str) -> None:
        self._client = client
        super().__init__("async+redis://", implementation="redispy", key_prefix=prefix)

    def configure_bridge(self) -> None:
        self.bridge.connection_getter = lambda _: self._client  # type: ignore[attr-defined]


class Windows:
    def __init__(self, redis: Any = None, prefix: str = "") -> None:
        self._storage = MemoryStorage() if redis is None else _Borrowing(redis, prefix)

    async def take(
        self, tenant: str, rates: Sequence[Rate], tokens: int
    ) -> tuple[Rate, float] | None:
        # All are asked first, so that a request which one refuses uses up none of the others.
        for rate in rates:
            if wait := await self._wait(tenant, rate, tokens):
                return rate, wait
        for rate in rates:
            storage, key = self._storage, _key(tenant, rate)
            if rate.tokens:
                # More than a whole window's worth is let in once the window is empty.
                limit = max(rate.limit, tokens)
                taken = await storage.acquire_sliding_window_entry(key, limit, WINDOW, tokens)
            else:
                taken = await storage.acquire_entry(key, rate.limit, WINDOW)
            if not taken:
                return rate, await self._wait(tenant, rate, tokens) or _SHORTEST_WAIT
        return None

    async def add(self, tenant: str, rates: Sequence[Rate], tokens: int) -> None:
        for rate in rates:
            if rate.tokens:
                key = _key(tenant, rate)
                await self._storage.acquire_sliding_window_entry(key, sys.maxsize, WINDOW, tokens)

    async def _wait(self, tenant: str, rate: Rate, tokens: int) -> float:
        key = _key(tenant, rate)
        if rate.tokens:
            room = max(0, rate.limit - tokens)
            return _fading(room, *await self._storage.get_sliding_window(key, WINDOW))
        oldest, count = await self._storage.get_moving_window(key, rate.limit, WINDOW)
        return max(_SHORTEST_WAIT, oldest + WINDOW - time.time()) if count >= rate.limit else 0


def _key(tenant: str, rate: Rate) -> str:
    return f"{tenant}/{rate.name}/{'tokens' if rate.tokens else 'requests'}"


def _fading(room: int, older: int, older_left: float, newer: int, newer_left: float) -> float:
    """Seconds until at most `room` tokens count. Each window counts until its time left is up."""
    if newer > room:
        return max(_SHORTEST_WAIT, newer_left - WINDOW * room / newer)
    return max(0, older_left - WINDOW * (room - newer) / older) if older > 0 else 0
