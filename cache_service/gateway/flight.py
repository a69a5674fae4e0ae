"""One request does the work, and identical ones wait for it: here, and on other replicas."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from enum import Enum, auto

from cache_service.gateway.call import Reply
from cache_service.gateway.errors import ProxyError
from cache_service.storage.ports import Ledger
from cache_service.upkeep import Upkeep

CLAIM_SECONDS = 10.0
_FIRST_POLL, _LAST_POLL = 0.02, 0.25


class Ending(Enum):
    STORED = auto()
    """Waiters will find the answer in the cache."""
    UNSHARED = auto()
    """Another flight would do no better, so each waiter goes on alone."""
    FAILED = auto()
    """One waiter should try again for the rest."""


class Flight:
    """Work that runs apart from its request, for as long as anyone wants the result."""

    def __init__(self, job: Callable[["Flight"], Awaitable[None]]) -> None:
        loop = asyncio.get_running_loop()
        self.ending: asyncio.Future[Ending] = loop.create_future()
        self._reply: asyncio.Future[Reply | Exception] = loop.create_future()
        self._chunks = asyncio.Queue[bytes | None]()
        self._riders = 0
        self.task = asyncio.create_task(self._run(job))
        self.task.add_done_callback(self._close)

    async def _run(self, job: Callable[["Flight"], Awaitable[None]]) -> None:
        try:
            await job(self)
        except Exception as error:
            if self._reply.done():
                raise
            self._reply.set_result(error)

    def _close(self, _: object) -> None:
        self.end(Ending.FAILED)
        self._chunks.put_nowait(None)
        if not self._reply.done():
            self._reply.set_result(ProxyError(502, "The service is stopping. Send it again."))

    def end(self, ending: Ending) -> None:
        """Release the waiters. The first ending stands."""
        if not self.ending.done():
            self.ending.set_result(ending)

    def answer(self, reply: Reply) -> None:
        self._reply.set_result(reply)

    def emit(self, chunk: bytes) -> None:
        self._chunks.put_nowait(chunk)

    async def chunks(self) -> AsyncIterator[bytes]:
        while (chunk := await self._chunks.get()) is not None:
            yield chunk

    async def reply(self) -> Reply:
        reply = await asyncio.shield(self._reply)
        if isinstance(reply, Exception):
            raise reply
        return reply

    @contextmanager
    def boarded(self) -> Iterator[None]:
        """When the last request leaves, work that is still under way is cancelled."""
        self._riders += 1
        try:
            yield
        finally:
            self._riders -= 1
            if not self._riders:
                self.end(Ending.FAILED)
                self.task.cancel()

    async def wait(self, seconds: float) -> Ending:
        with self.boarded():
            await asyncio.wait([self.ending], timeout=seconds)
            return self.ending.result() if self.ending.done() else Ending.UNSHARED


class Flights:
    def __init__(self, ledger: Ledger, upkeep: Upkeep, max_wait: float) -> None:
        self._ledger = ledger
        self._upkeep = upkeep
        self._max_wait = max_wait
        self._named: dict[str, Flight] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, name: str | None, job: Callable[[Flight], Awaitable[None]]) -> Flight:
        flight = Flight(job)
        self._tasks.add(flight.task)
        flight.task.add_done_callback(self._tasks.discard)
        if name is not None:
            self._named[name] = flight
            flight.ending.add_done_callback(lambda _: self._forget(name, flight))
        return flight

    def _forget(self, name: str, flight: Flight) -> None:
        if self._named.get(name) is flight:
            del self._named[name]

    async def join(self, name: str) -> Ending | None:
        """Wait for the flight of that name, and for one more try if it fails.

        None means that there is no flight, and the caller must start one before it next awaits.
        """
        deadline = asyncio.get_running_loop().time() + self._max_wait
        for _ in range(2):
            flight = self._named.get(name)
            if flight is None or flight.ending.done():
                return None
            ending = await flight.wait(deadline - asyncio.get_running_loop().time())
            if ending is not Ending.FAILED:
                break
        return ending

    @asynccontextmanager
    async def claimed(
        self, tenant: str, name: str, answered: Callable[[], Awaitable[bool]]
    ) -> AsyncIterator[bool]:
        """Hold the name across replicas. Yields True if another replica has stored the answer.

        The block runs without the claim once the wait is up, or if the ledger fails.
        """
        holder, found, keeper = uuid.uuid4().hex, False, None
        try:
            with self._upkeep.tolerating_faults(), suppress(TimeoutError):
                async with asyncio.timeout(self._max_wait):
                    pause = _FIRST_POLL
                    while True:
                        if await self._ledger.claim(tenant, name, holder, CLAIM_SECONDS):
                            keeper = asyncio.create_task(self._keep(tenant, name, holder))
                        # Asked after the claim, since its last holder may have only just stored.
                        if (found := await answered()) or keeper:
                            break
                        await asyncio.sleep(pause)
                        pause = min(2 * pause, _LAST_POLL)
            yield found
        finally:
            if keeper is not None:
                keeper.cancel()
            # Even with no keeper: a claim can land after its caller was cancelled.
            with self._upkeep.tolerating_faults():
                await asyncio.shield(self._ledger.release(tenant, name, holder))

    async def _keep(self, tenant: str, name: str, holder: str) -> None:
        while True:
            await asyncio.sleep(CLAIM_SECONDS / 3)
            with self._upkeep.tolerating_faults():
                await self._ledger.claim(tenant, name, holder, CLAIM_SECONDS)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
