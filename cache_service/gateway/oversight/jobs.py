"""Backend calls that no client asked for: bounded, counted, and ended with the service."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Literal, get_args

from cache_service.cache.parts import Parts
from cache_service.core.entries import Snapshot
from cache_service.core.reasons import Reason
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.outlet import Outlet
from cache_service.gateway.requests.call import Purpose
from cache_service.gateway.upstream.dispatch import Dispatcher
from cache_service.gateway.upstream.forwarding import Answer
from cache_service.gateway.upstream.routes import Choice, Progress, Target

Outcome = Literal["same", "different", "unclear", "failed"]

_MOST_AT_ONCE = 32

log = logging.getLogger(__name__)


class Jobs:
    """One tenant's, for one purpose."""

    def __init__(self, parts: Parts, dispatcher: Dispatcher, tenant: str, purpose: Purpose) -> None:
        self._parts = parts
        self._dispatcher = dispatcher
        self._tenant = tenant
        self._purpose: Purpose = purpose
        self._running: dict[str, asyncio.Task[Outcome]] = {}
        # A series that first appears at 1 shows no increase.
        for outcome in get_args(Outcome):
            parts.metrics.oversight.labels(tenant, purpose, outcome)

    def start(
        self, name: str, job: Callable[[], Awaitable[Outcome]]
    ) -> asyncio.Task[Outcome] | None:
        """A job of that name that is under way is shared. None if too many are."""
        if name not in self._running:
            if len(self._running) >= _MOST_AT_ONCE:
                self.count("skipped")
                return None
            self._running[name] = asyncio.create_task(self._run(job))
            self._running[name].add_done_callback(lambda _: self._running.pop(name))
        return self._running[name]

    async def _run(self, job: Callable[[], Awaitable[Outcome]]) -> Outcome:
        outcome: Outcome = "failed"
        try:
            with self._parts.faults.tolerated():
                outcome = await job()
        except Exception:
            log.exception("A job of the %s failed", self._purpose)
        self.count(outcome)
        return outcome

    def count(self, outcome: Outcome | Literal["skipped", "late"]) -> None:
        self._parts.metrics.oversight.labels(self._tenant, self._purpose, outcome).inc()
        self._dispatcher.accounts.overseen(self._tenant, self._purpose, outcome)

    async def call(self, choice: Choice, seconds: float) -> Answer | None:
        """It is under the budgets, but is never the request that puts a client over its rate."""
        deadline = asyncio.get_running_loop().time() + seconds
        targets = (
            Target(replace(t.call, purpose=self._purpose), t.backend) for t in choice.targets
        )
        own = replace(choice, targets=(*targets,), progress=Progress(deadline, None, admitted=True))
        try:
            async with asyncio.timeout_at(deadline):
                answer = await self._dispatcher.dispatch(own, Reason.CACHE_CONTROL, Outlet())
        except (ProxyError, TimeoutError):
            return None
        return None if answer.parsed is None else answer

    async def is_purged_since(self, seen: Snapshot) -> bool:
        """What is written after a purge would bring a user's question back."""
        now = await self._parts.ledger.read(self._tenant)
        return (now.epoch, now.last_purge) != (seen.epoch, seen.last_purge)

    async def close(self) -> None:
        tasks = [*self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
