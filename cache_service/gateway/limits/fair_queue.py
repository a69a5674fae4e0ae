"""A bounded queue that is fair between tenants."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager


class QueueFullError(Exception):
    """There was no room in the queue, or no place came free in time."""


class FairQueue:
    """A free place goes to the tenant that holds fewest, and round the tenants among equals.

    When the queue is full, a newcomer displaces the last request of a tenant with a longer line.
    """

    def __init__(self, places: int | None, queue: int) -> None:
        self._places = places
        self._queue = queue
        self._lines: dict[str, deque[asyncio.Future[bool]]] = {}
        self._holding = Counter[str]()
        self._at_door = False

    @asynccontextmanager
    async def place(
        self, tenant: str, patience: float, entry_check: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[None]:
        """`entry_check` runs at the head of the queue, so what it waits for is shared as fairly."""
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(tenant, deque()).append(turn)
        self._call_next()
        self._shed(tenant)
        checked = False
        try:
            if not turn.done():
                await asyncio.wait([turn], timeout=patience)
            if not turn.done() or not turn.result():
                raise QueueFullError
            if entry_check is not None:
                await entry_check()
            checked, self._at_door = True, False
            self._call_next()
            yield
        finally:
            if not turn.done():
                self._leave(tenant, turn)
            elif turn.result():
                self._holding -= Counter([tenant])
                self._at_door &= checked
                self._call_next()

    def _call_next(self) -> None:
        full = self._places is not None and self._holding.total() >= self._places
        if full or self._at_door or not self._lines:
            return
        tenant = min(self._lines, key=self._holding.__getitem__)
        line = self._lines[tenant] = self._lines.pop(tenant)
        turn = line[0]
        self._leave(tenant, turn)
        self._holding[tenant] += 1
        self._at_door = True
        turn.set_result(True)

    def _shed(self, newcomer: str) -> None:
        # Those for whom a place is free wait only for the one ahead to pass the door.
        free = 0 if self._places is None else self._places - self._holding.total()
        if sum(map(len, self._lines.values())) > self._queue + free:
            tenant = max(self._lines, key=lambda name: (len(self._lines[name]), name == newcomer))
            turn = self._lines[tenant][-1]
            self._leave(tenant, turn)
            turn.set_result(False)

    def _leave(self, tenant: str, turn: asyncio.Future[bool]) -> None:
        self._lines[tenant].remove(turn)
        if not self._lines[tenant]:
            del self._lines[tenant]
