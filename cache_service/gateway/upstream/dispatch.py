"""Decides retries: each of a choice's models is called in turn, and again while that may help."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.errors import ProxyError, RefusalError, retry_after
from cache_service.gateway.limits.quotas import Quotas
from cache_service.gateway.outlet import Outlet
from cache_service.gateway.upstream.forwarding import Answer, Attempt, Forwarder, Miss
from cache_service.gateway.upstream.retries import Breaker, is_outage, pause_after
from cache_service.gateway.upstream.routes import Choice, Target

_BREAKERS = 10_000


@dataclass(frozen=True, slots=True)
class Dispatcher:
    forwarder: Forwarder
    quotas: Quotas
    accounts: Accounts
    clock: Callable[[], float]
    breakers: LRUCache[str, Breaker] = field(default_factory=lambda: LRUCache(_BREAKERS))

    async def dispatch(self, choice: Choice, reason: Reason, outlet: Outlet) -> Answer:
        for step, target in enumerate(choice.targets, 1):
            miss = Miss(target.call, target.backend, reason, choice.checks)
            outcome = await self._with_retries(choice, miss, outlet)
            if not (is_outage(outcome) or (isinstance(outcome, Answer) and outcome.failed_check)):
                break
            if step < len(choice.targets):
                self._count(choice, "escalations")
        if isinstance(outcome, ProxyError):
            raise outcome
        return outcome

    async def _with_retries(
        self, choice: Choice, miss: Miss, outlet: Outlet
    ) -> Answer | ProxyError:
        loop, retried, settings = asyncio.get_running_loop(), 0, miss.backend.settings.retry
        breaker = self._breaker(miss)
        while True:
            attempt = Attempt()
            try:
                outcome: Answer | ProxyError = await self._attempt(choice, miss, outlet, attempt)
            except ProxyError as error:
                outcome = error
                if isinstance(error, RefusalError) or not attempt.sent:
                    self.accounts.noted(miss.call, "refusals")
            now = self.clock()
            if outcome.status < 400 or not attempt.sent or (breaker and breaker.wait(now)):
                return outcome
            pause = pause_after(outcome, retried, settings, now=now, chance=random.random())
            if pause is None or loop.time() + pause >= choice.progress.deadline:
                return _for_good(outcome) if 0 < settings.times == retried else outcome
            await asyncio.sleep(pause)
            retried += 1
            self._count(choice, "retries")

    async def _attempt(
        self, choice: Choice, miss: Miss, outlet: Outlet, attempt: Attempt
    ) -> Answer:
        breaker, progress = self._breaker(miss), choice.progress
        self._heed(breaker, miss)
        async with self.quotas.cleared(Target(miss.call, miss.backend), progress, attempt):
            # It may have opened while this call was in the queue.
            self._heed(breaker, miss)
            if breaker:
                breaker.note_call(self.clock())
            if not progress.begun:
                progress.begun = True
                self.accounts.routed(miss.call, progress.route, {"tasks": 1})
            attempt.sent, down = True, None
            try:
                answer = await self.forwarder.forward(miss, outlet, attempt)
                down = is_outage(answer)
            except ProxyError:
                down = True
                raise
            except asyncio.CancelledError:
                if attempt.answering:
                    down = False
                elif progress.overdue:
                    down = attempt.failed = True
                raise
            finally:
                if breaker and down is not None:
                    breaker.note_outcome(self.clock(), failed=down)
                self.accounts.routed(miss.call, progress.route, attempt.counts)
            return answer

    def _breaker(self, miss: Miss) -> Breaker | None:
        if (settings := miss.backend.settings.breaker) is None:
            return None
        name = digest(miss.backend.name, miss.call.model)
        return self.breakers.setdefault(name, Breaker(settings))

    def _heed(self, breaker: Breaker | None, miss: Miss) -> None:
        if breaker and (wait := breaker.wait(self.clock())):
            message = f"The backend {miss.backend.name!r} keeps failing, and is being left alone."
            raise ProxyError(503, message, retry_after(wait))

    def _count(self, choice: Choice, event: str) -> None:
        self.accounts.noted(choice.call, event)
        self.accounts.routed(choice.call, choice.progress.route, {event: 1})


def _for_good(failure: Answer | ProxyError) -> Answer | ProxyError:
    """The SDK's own retries would multiply ours."""
    if isinstance(failure, ProxyError):
        failure.headers["x-should-retry"] = "false"
        return failure
    others = [pair for pair in failure.headers if pair[0] != "x-should-retry"]
    return replace(failure, headers=[*others, ("x-should-retry", "false")])
