"""Runs one model's blocking calls off the event loop, and shares its time between tenants."""

import asyncio
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from cache_service.core.errors import BusyError, UnavailableError
from cache_service.matching.models.budget import Budget, StoreBudget, current_budget
from cache_service.matching.models.runtime import model_threads

T = TypeVar("T")

_SILENT = "not answering"
_WEIGHT = 0.1
"""Of the newest value in a moving average."""
_OVERLOADED = 0.5
"""The share of a tenant's recent calls that ran out of budget, above which its calls stop queueing.

A queue absorbs bursts. Under lasting overload it serves no more calls, and only delays them all.
"""


@dataclass(eq=False, slots=True)
class _Call:
    job: Callable[[], Any]
    started: asyncio.Future[asyncio.Future[Any]]
    """Gives the job's future, once a thread has it."""
    is_deferred: bool = False


@dataclass(eq=False, slots=True)
class _Line:
    """One tenant's calls. The dictionaries are sets in order of arrival."""

    waiting: dict[_Call, None] = field(default_factory=dict)
    deferred: dict[_Call, None] = field(default_factory=dict)
    running: set[_Call] = field(default_factory=set)
    used: float = 0.0
    """Seconds of model time, on a scale that the tenants share."""
    overruns: float = 0.0

    @property
    def queued(self) -> int:
        return len(self.waiting) + len(self.deferred)

    @property
    def awaited(self) -> int:
        """The calls that a request is waiting for."""
        return len(self.waiting) + sum(not call.is_deferred for call in self.running)


class Worker:
    """A free thread goes to the tenant that has had least model time.

    One thread more than `threads` is kept for quiet tenants, so that they do not wait even for
    the end of a busy one's call. No tenant holds more than `threads`.
    """

    def __init__(self, name: str, *, threads: int, deadline: float, queue: int) -> None:
        self._name = name
        self._size = threads
        self._deadline = deadline
        self._queue = queue
        self._lines = defaultdict[str, _Line](_Line)
        self._backlogged: dict[_Line, None] = {}
        self._running = 0
        self._least_used = 0.0
        self._usual_seconds = 0.0
        self._busy_since: dict[int, float] = {}
        self._failure: str | None = None
        self._threads = model_threads(name, threads + 1)

    @property
    def fault(self) -> str | None:
        """What is wrong with the model. A long queue is load, and not a fault."""
        now = time.monotonic()
        if now - min([now, *self._busy_since.values()]) > self._deadline:
            return _SILENT
        return self._failure

    async def run(self, job: Callable[[], T], tenant: str = "") -> T:
        line, budget = self._lines[tenant], current_budget()
        if budget is None and line.awaited >= self._queue:
            raise UnavailableError(self._name, "its queue is full")
        call = _Call(job, asyncio.get_running_loop().create_future())
        # Time in which a tenant asked for nothing is not saved up.
        line.used = max(line.used, self._least_used)
        line.waiting[call] = self._backlogged[line] = None
        self._start_next()
        try:
            if budget is not None:
                await self._wait_within(budget, line, call)
            async with asyncio.timeout(self._deadline):
                result: T = await asyncio.shield(await asyncio.shield(call.started))
                return result
        except TimeoutError as error:
            raise UnavailableError(self._name, f"no result in {self._deadline:g} s") from error
        finally:
            self._leave(line, call)

    async def _wait_within(self, budget: Budget, line: _Line, call: _Call) -> None:
        if budget.left > 0:
            if not call.started.done() and self._is_worth_waiting(budget, line):
                began = time.monotonic()
                await self._wait(call, budget.left)
                budget.left -= time.monotonic() - began
            line.overruns += _WEIGHT * ((not call.started.done()) - line.overruns)
        if call.started.done():
            return
        if not isinstance(budget, StoreBudget):
            raise BusyError(self._name, "it has too much other work")
        del line.waiting[call]
        line.deferred[call], call.is_deferred = None, True
        budget.left = 0
        if not budget.deferred.done():
            budget.deferred.set_result(None)
        await self._wait(call, math.inf)

    def _is_worth_waiting(self, budget: Budget, line: _Line) -> bool:
        """For the newest call in `line`."""
        if budget.left == math.inf:
            return True
        if line.awaited > self._queue or (
            line.overruns > _OVERLOADED and line.awaited > self._size
        ):
            return False
        # Each tenant gets about as many turns as this one needs.
        ahead = sum(min(other.queued, len(line.waiting)) for other in self._backlogged) - 1
        return ahead * self._usual_seconds / self._size < budget.left

    async def _wait(self, call: _Call, seconds: float) -> None:
        """Until the call starts or the time is up. Nothing waits on for a model that hangs."""
        while seconds > 0 and not call.started.done():
            await asyncio.wait([call.started], timeout=min(seconds, self._deadline))
            seconds -= self._deadline
            if not call.started.done() and self.fault == _SILENT:
                raise UnavailableError(self._name, _SILENT)

    def _start_next(self) -> None:
        while self._running <= self._size:
            only_spare = self._running == self._size
            able = [line for line in self._backlogged if not only_spare or self._is_quiet(line)]
            if not able:
                return
            line = min(able, key=lambda line: line.used + len(line.running) * self._usual_seconds)
            call = next(iter(line.waiting or line.deferred))
            self._least_used = max(self._least_used, min(one.used for one in self._backlogged))
            self._leave(line, call)
            line.running.add(call)
            self._running += 1
            work = asyncio.wrap_future(self._threads.submit(self._watched, call.job))
            work.add_done_callback(partial(self._finished, line, call, time.monotonic()))
            call.started.set_result(work)

    def _is_quiet(self, line: _Line) -> bool:
        within_share = len(line.running) < self._size and not line.deferred
        return not line.running or (within_share and line.overruns <= _OVERLOADED)

    def _leave(self, line: _Line, call: _Call) -> None:
        line.waiting.pop(call, None)
        line.deferred.pop(call, None)
        if not line.queued:
            self._backlogged.pop(line, None)

    def _finished(self, line: _Line, call: _Call, began: float, work: asyncio.Future[Any]) -> None:
        """A thread is taken until its job ends, even if the caller has left."""
        if not work.cancelled():
            work.exception()
        seconds = time.monotonic() - began
        line.used += seconds
        self._usual_seconds += _WEIGHT * (seconds - self._usual_seconds)
        line.running.remove(call)
        self._running -= 1
        self._start_next()

    def _watched(self, job: Callable[[], T]) -> T:
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            result = job()
        # ONNX Runtime and the tokenizers raise plain Exceptions, which may quote the question.
        except Exception as error:
            self._failure = f"failed with {type(error).__name__}"
            raise UnavailableError(self._name, self._failure) from error
        finally:
            del self._busy_since[threading.get_ident()]
        self._failure = None
        return result

    def close(self) -> None:
        self._backlogged.clear()
        self._threads.shutdown(wait=False, cancel_futures=True)
