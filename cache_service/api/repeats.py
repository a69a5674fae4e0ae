"""Answers a lookup that hit a moment ago, if nothing that could alter the result has changed."""

import asyncio
from dataclasses import dataclass
from time import perf_counter

from cache_service.api.auth import Caller
from cache_service.core.question import Question
from cache_service.core.results import LookupResult
from cache_service.wiring import Service

_MAX_BYTES = 32 << 20
_OVERHEAD = 1_000
_LIFETIME = 5
"""Seconds. Purged text stays in memory for no longer."""


@dataclass(frozen=True, slots=True)
class Moment:
    """When a lookup began, and the state of all that decides it."""

    time: float
    state: object


@dataclass(frozen=True, slots=True)
class _Hit:
    question: Question
    result: LookupResult
    reply: bytes
    created: float
    expires: float


class Repeats:
    """Hits by tenant and request body. Any write to the ledger, by any process, drops them all.

    Only the embedded ledger can say that quickly that nothing was written. A traced lookup always
    runs in full, for its spans.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._clock = service.cache.clock
        self._hits: dict[tuple[str, bytes], _Hit] = {}
        self._state: object = None
        self._bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def _present_state(self) -> object:
        service = self._service
        version = None if service.metrics.tracer else service.ledger.version()
        if version is None:
            return None
        return version, service.index.cursor, service.policies.edition

    def _drop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._hits, self._bytes, self._timer = {}, 0, None

    def find(self, caller: Caller, body: bytes) -> tuple[bytes, float] | Moment:
        """The reply as it was kept and the answer's age, or else what to pass to `keep`."""
        began, now, state = perf_counter(), self._clock(), self._present_state()
        if state != self._state:
            self._state = state
            self._drop()
        hit = self._hits.get((caller.tenant, body))
        if hit is None or now >= hit.expires:
            return Moment(now, state)
        caller.require_scope(hit.question.scope)
        self._service.upkeep.note_hit(caller.tenant, hit.result.entry_id or "")
        self._service.metrics.count(hit.question, hit.result, perf_counter() - began)
        return hit.reply, max(0.0, now - hit.created)

    def keep(
        self, body: bytes, question: Question, result: LookupResult, reply: bytes, began: Moment
    ) -> None:
        """A write during the lookup has moved the state on, and the next `find` will see that."""
        size = 2 * (len(body) + len(reply)) + _OVERHEAD
        if not began.state or began.state != self._state or self._bytes + size > _MAX_BYTES:
            return
        created, expires = self._clock() - (result.age or 0), began.time + (result.ttl or 0)
        self._hits[question.tenant, body] = _Hit(question, result, reply, created, expires)
        self._bytes += size
        self._timer = self._timer or asyncio.get_running_loop().call_later(_LIFETIME, self._drop)
