"""Request collapsing: one request fills the cache, and identical ones wait for it."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto

from cache_service.cache import search
from cache_service.cache.parts import Parts
from cache_service.core import admission
from cache_service.core.documents import EVERY_DOCUMENT, UNKNOWN
from cache_service.core.entries import Snapshot
from cache_service.core.lease import issue_lease
from cache_service.core.question import digest
from cache_service.core.request import CacheRequest

CLAIM_SECONDS = 10.0
_FIRST_POLL, _LAST_POLL = 0.02, 0.25


@dataclass(frozen=True, slots=True)
class Reservation:
    """What to know before paying for an answer."""

    lease: str
    answered: bool
    """Whether the exact tier has an answer now."""
    fill: str | None
    """Equal for requests that one answer would serve. None if no answer could be served."""
    snapshot: Snapshot


async def reserve(parts: Parts, request: CacheRequest) -> Reservation:
    """One ledger read and no model. A revision or a purge changes the fill's name."""
    key, documents = request.key, request.question.documents
    cited = {*(documents or ()), *request.collections}
    names = sorted(cited | {EVERY_DOCUMENT}) if cited else []
    seen = await search.read(parts, request.tenant, request.exact_keys, names)
    changes = [(name, seen.states.get(name, UNKNOWN).changed) for name in names]
    own = search.exact(request, seen, parts.clock())
    futile = documents == {} or admission.lists_old_version(request, seen.states)
    return Reservation(
        issue_lease(key, seen, parts.clock()),
        answered=own is not None and own.refusal is None,
        fill=None
        if futile
        else digest(key.question, documents, changes, seen.epoch, seen.last_purge),
        snapshot=seen,
    )


class Ending(Enum):
    STORED = auto()
    """Waiters will find the answer in the cache."""
    UNSHARED = auto()
    """Another fill would do no better, so each waiter goes on alone."""
    FAILED = auto()
    """One waiter should try again for the rest."""


class Fill:
    """One request's work on an answer. It runs for as long as anyone wants the result."""

    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.name: str | None = None
        """Set while it leads, so that others may wait for it."""
        self.ending: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        self._waiters = 0

    @property
    def is_shared(self) -> bool:
        """Whether other requests wait for it."""
        return self._waiters > 1

    def end(self, ending: Ending) -> None:
        """Release the waiters. The first ending stands."""
        if not self.ending.done():
            self.ending.set_result(ending)

    @contextmanager
    def wanted(self) -> Iterator[None]:
        """When the last request leaves, work that is still under way is cancelled."""
        self._waiters += 1
        try:
            yield
        finally:
            self._waiters -= 1
            if not self._waiters:
                self.end(Ending.FAILED)
                self.task.cancel()


class Fills:
    def __init__(self, parts: Parts, max_wait: float) -> None:
        self._parts = parts
        self._max_wait = max_wait
        self._leaders: dict[str, Fill] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, fill: Fill, work: Coroutine[None, None, None]) -> None:
        fill.task = asyncio.create_task(work)
        self._tasks.add(fill.task)
        fill.task.add_done_callback(self._tasks.discard)
        fill.task.add_done_callback(lambda _: fill.end(Ending.FAILED))

    async def join(self, name: str) -> Ending | None:
        """Wait for the fill of that name, and once more if it fails. None if there is none."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._max_wait
        for _ in range(2):
            leader = self._leaders.get(name)
            if leader is None or leader.ending.done():
                return None
            with leader.wanted():
                await asyncio.wait([leader.ending], timeout=deadline - loop.time())
                ending = leader.ending.result() if leader.ending.done() else Ending.UNSHARED
            if ending is not Ending.FAILED:
                break
        return ending

    def lead(self, fill: Fill, name: str) -> None:
        """Nothing may be awaited between a `join` that found no fill and this."""

        def forget(_: object) -> None:
            if self._leaders.get(name) is fill:
                del self._leaders[name]

        fill.name, self._leaders[name] = name, fill
        fill.ending.add_done_callback(forget)

    @asynccontextmanager
    async def claimed(self, request: CacheRequest, fill: Fill) -> AsyncIterator[bool]:
        """Hold a leader's name across replicas. Yields whether another has stored the answer.

        The block runs without the claim once the wait is up, or if the ledger fails.
        """
        if fill.name is None:
            yield False
            return
        parts, claim = self._parts, (request.tenant, fill.name, uuid.uuid4().hex)
        found, renewal = False, None
        try:
            with parts.faults.tolerated(), suppress(TimeoutError):
                async with asyncio.timeout(self._max_wait):
                    pause = _FIRST_POLL
                    while True:
                        if await parts.ledger.claim(*claim, CLAIM_SECONDS):
                            renewal = asyncio.create_task(self._renew(*claim))
                        # Asked after the claim, since its last holder may have only just stored.
                        if (found := (await reserve(parts, request)).answered) or renewal:
                            break
                        await asyncio.sleep(pause)
                        pause = min(2 * pause, _LAST_POLL)
            yield found
        finally:
            if renewal is not None:
                renewal.cancel()
            # Even with no renewal: a claim can land after its caller was cancelled.
            with parts.faults.tolerated():
                await asyncio.shield(parts.ledger.release(*claim))

    async def _renew(self, tenant: str, name: str, holder: str) -> None:
        while True:
            await asyncio.sleep(CLAIM_SECONDS / 3)
            with self._parts.faults.tolerated():
                await self._parts.ledger.claim(tenant, name, holder, CLAIM_SECONDS)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
