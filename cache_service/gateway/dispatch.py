"""The calls of one leg: each model of its ladder in turn, and each retried while that may help."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import replace

from cachetools import LRUCache

from cache_service.core.question import digest
from cache_service.gateway.accounts import Accounts
from cache_service.gateway.call import Reply
from cache_service.gateway.errors import ProxyError, RefusalError, retry_after
from cache_service.gateway.flight import Ending, Flight
from cache_service.gateway.forwarding import Attempt, Forwarder, Miss
from cache_service.gateway.quotas import Quotas
from cache_service.gateway.retries import Breaker, is_outage, pause_after
from cache_service.gateway.routes import Leg, Target

_BREAKERS = 10_000

Outcome = Reply | ProxyError | None
"""None for a stream that has already gone to the client."""


class Dispatcher:
    def __init__(
        self,
        *,
        forwarder: Forwarder,
        quotas: Quotas,
        accounts: Accounts,
        clock: Callable[[], float],
    ) -> None:
        self._forwarder = forwarder
        self._quotas = quotas
        self._accounts = accounts
        self._clock = clock
        self._breakers = LRUCache[str, Breaker](_BREAKERS)

    async def dispatch(self, leg: Leg, miss: Miss, flight: Flight) -> None:
        for step, target in enumerate(leg.ladder, 1):
            rung = replace(miss, call=target.call, backend=target.backend, checks=leg.checks)
            outcome, attempt = await self._insist(leg, target, rung, flight)
            if outcome is None or not (attempt.failed_check or is_outage(outcome)):
                break
            if step < len(leg.ladder):
                self._count(leg, "escalations")
        if isinstance(outcome, ProxyError):
            raise outcome
        if outcome is not None:
            if attempt.failed_check:
                flight.end(Ending.UNSHARED)
                outcome = outcome.noting(f"check={attempt.failed_check}")
            flight.answer(outcome)

    async def _insist(
        self, leg: Leg, target: Target, miss: Miss, flight: Flight
    ) -> tuple[Outcome, Attempt]:
        loop, retried, settings = asyncio.get_running_loop(), 0, target.backend.settings.retry
        breaker = self._breaker(target)
        while True:
            attempt = Attempt()
            try:
                outcome: Outcome = await self._try(leg, target, miss, flight, attempt)
            except ProxyError as error:
                outcome = error
                if isinstance(error, RefusalError) or not attempt.sent:
                    self._accounts.noted(miss.call, "refusals")
            if outcome is None or outcome.status < 400 or not attempt.sent:
                return outcome, attempt
            now = self._clock()
            pause = pause_after(outcome, retried, settings, now=now, chance=random.random())
            if breaker and breaker.wait(now):
                return outcome, attempt
            if pause is None or loop.time() + pause >= leg.journey.deadline:
                return _for_good(outcome) if 0 < settings.times == retried else outcome, attempt
            await asyncio.sleep(pause)
            retried += 1
            self._count(leg, "retries")

    async def _try(
        self, leg: Leg, target: Target, miss: Miss, flight: Flight, attempt: Attempt
    ) -> Reply | None:
        breaker, journey = self._breaker(target), leg.journey
        self._heed(breaker, target)
        async with self._quotas.cleared(target, journey, attempt):
            # It may have opened while this call was in the queue.
            self._heed(breaker, target)
            if breaker:
                breaker.note_call(self._clock())
            if not journey.begun:
                journey.begun = True
                self._accounts.routed(miss.call, journey.route, {"tasks": 1})
            attempt.sent, down = True, None
            try:
                reply = await self._forwarder.forward(miss, flight, attempt)
                down = reply is not None and is_outage(reply)
            except ProxyError:
                down = True
                raise
            except asyncio.CancelledError:
                if attempt.answering or attempt.ended:
                    down = False
                elif journey.overdue:
                    down = attempt.failed = True
                raise
            finally:
                if breaker and down is not None:
                    breaker.note_outcome(self._clock(), failed=down)
                self._accounts.routed(miss.call, journey.route, attempt.counts)
            return reply

    def _breaker(self, target: Target) -> Breaker | None:
        if (settings := target.backend.settings.breaker) is None:
            return None
        name = digest(target.backend.name, target.call.model)
        return self._breakers.setdefault(name, Breaker(settings))

    def _heed(self, breaker: Breaker | None, target: Target) -> None:
        if breaker and (wait := breaker.wait(self._clock())):
            message = f"The backend {target.backend.name!r} keeps failing, and is being left alone."
            raise ProxyError(503, message, retry_after(wait))

    def _count(self, leg: Leg, event: str) -> None:
        self._accounts.noted(leg.call, event)
        self._accounts.routed(leg.call, leg.journey.route, {event: 1})


def _for_good(failure: Reply | ProxyError) -> Reply | ProxyError:
    """The SDK's own retries would multiply ours."""
    if isinstance(failure, ProxyError):
        failure.headers["x-should-retry"] = "false"
        return failure
    others = [pair for pair in failure.headers if pair[0] != "x-should-retry"]
    return replace(failure, headers=[*others, ("x-should-retry", "false")])
