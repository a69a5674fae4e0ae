"""Takes a call's share of rates, budgets and its backend's capacity, and squares up afterwards."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

from cache_service.cache.apart import apart
from cache_service.core.errors import UnavailableError
from cache_service.core.question import digest
from cache_service.core.quota import Budget, Rate, Shortfall
from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.errors import ProxyError, RefusalError, retry_after
from cache_service.gateway.limits.allowances import (
    budgets_of,
    estimate_by_kind,
    may_cost,
    payer_of,
    rates_named,
    rates_of,
)
from cache_service.gateway.limits.fair_queue import FairQueue, QueueFullError
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.call import Call
from cache_service.gateway.upstream.forwarding import Attempt
from cache_service.gateway.upstream.routes import Progress, Target, matching
from cache_service.settings.limits import ModelLimits, TenantLimits
from cache_service.settings.root import Settings
from cache_service.storage.ports import NO_TENANT, QuotaStore
from cache_service.storage.rates import Windows
from cache_service.telemetry.faults import Faults

_NO_LIMITS = TenantLimits()


class Quotas:
    def __init__(
        self,
        settings: Settings,
        ledger: QuotaStore,
        faults: Faults,
        accounts: Accounts,
        clock: Callable[[], float],
    ) -> None:
        self._tenants = settings.tenants
        self._ledger = ledger
        self._faults = faults
        self._accounts = accounts
        self._clock = clock
        self._own_windows = Windows()
        """Used while the ledger is down, when each replica counts for itself."""
        self.queues = WeakValueDictionary[str, FairQueue]()
        self._settling: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def cleared(
        self, target: Target, progress: Progress, attempt: Attempt
    ) -> AsyncIterator[None]:
        """The block makes one backend call, and leaves what it used in `attempt`."""
        call, capacities = target.call, target.backend.settings.limits
        limits, pattern = self._tenants[call.tenant].limits, matching(capacities, call.model)
        if limits == _NO_LIMITS and pattern is None:
            yield
            return
        guess = await apart(len(call.raw), estimate_by_kind, call)
        async with AsyncExitStack() as stack:
            if may_cost(call) and (budgets := budgets_of(call, limits, self._clock())):
                await stack.enter_async_context(self._held(target, budgets, guess, attempt))
            # A request is refused for its rate once or never. Its later calls only add tokens.
            rates, taken = rates_of(call, limits), 0
            if not progress.admitted:
                if over := await self._take(call.tenant, rates, guess.input):
                    raise _too_fast(*over)
                progress.admitted, taken = True, guess.input
            stack.push_async_callback(self._square, call.tenant, rates, guess, taken, attempt)
            if pattern is not None:
                place = self._placed(target, capacities[pattern], progress, guess, attempt)
                await stack.enter_async_context(place)
            yield

    @asynccontextmanager
    async def _held(
        self, target: Target, budgets: Sequence[Budget], guess: Usage, attempt: Attempt
    ) -> AsyncIterator[None]:
        call, holder, short = target.call, uuid.uuid4().hex, None
        held = 0 if call.kind is Kind.STATEFUL else self._accounts.cost(call, target.backend, guess)
        if held is None:
            raise RefusalError(
                403,
                f"The model {(call.model or '')[:128]!r} has no known price, so the budget cannot "
                'be kept. Add one to the settings as [prices."MODEL"].',
            )
        try:
            try:
                short = await self._ledger.hold(call.tenant, holder, budgets, held, self._clock())
            except UnavailableError as error:
                self._faults.note(error)
                message = "The budget cannot be checked, because the ledger is down."
                raise RefusalError(503, message, retry_after(1)) from error
            if short is not None:
                raise _out_of_money(short, self._clock())
            yield
        finally:
            # A hold whose reply never came may still have landed.
            if short is None:
                cost = attempt.charge(attempt.cost, held)
                now = self._clock()
                await self._finish(self._ledger.settle(call.tenant, holder, budgets, cost, now))

    @asynccontextmanager
    async def _placed(
        self,
        target: Target,
        limits: ModelLimits,
        progress: Progress,
        guess: Usage,
        attempt: Attempt,
    ) -> AsyncIterator[None]:
        name, loop = digest(target.backend.name, target.call.model), asyncio.get_running_loop()
        rates, who = rates_named(name, limits), f"The backend {target.backend.name!r}"
        size = limits.concurrency, limits.queue
        queue = self.queues.setdefault(digest(name, size), FairQueue(*size))
        give_up = min(progress.deadline, loop.time() + limits.queue_wait)

        async def wait_for_rates() -> None:
            while over := await self._take(NO_TENANT, rates, guess.input):
                if loop.time() + over[1] > give_up:
                    message = f"{who} is at its limit of {_spelled(over[0])} for this model."
                    raise ProxyError(429, message, retry_after(over[1]))
                await asyncio.sleep(over[1])

        try:
            async with queue.place(target.call.tenant, give_up - loop.time(), wait_for_rates):
                try:
                    yield
                finally:
                    await self._square(NO_TENANT, rates, guess, guess.input, attempt)
        except QueueFullError:
            raise ProxyError(503, f"{who} has too many calls waiting.", retry_after(1)) from None

    async def _take(
        self, tenant: str, rates: Sequence[Rate], tokens: int
    ) -> tuple[Rate, float] | None:
        if not rates:
            return None
        with self._faults.tolerated():
            return await self._ledger.take_rates(tenant, rates, tokens)
        return await self._own_windows.take(tenant, rates, tokens)

    async def _square(
        self, tenant: str, rates: Sequence[Rate], guess: Usage, taken: int, attempt: Attempt
    ) -> None:
        usage = attempt.usage
        used = attempt.charge(
            usage.total("input") + usage.total("output") if usage else None, guess.input
        )

        async def add() -> None:
            with self._faults.tolerated():
                await self._ledger.add_tokens(tenant, rates, used - taken)
                return
            await self._own_windows.add(tenant, rates, used - taken)

        if used != taken and any(rate.tokens for rate in rates):
            await self._finish(add())

    async def _finish(self, write: Coroutine[None, None, None]) -> None:
        """A client that has its answer hangs up, and that must not cancel the bill."""

        async def tolerant() -> None:
            with self._faults.tolerated():
                await write

        task = asyncio.create_task(tolerant())
        self._settling.add(task)
        task.add_done_callback(self._settling.discard)
        await asyncio.shield(task)

    async def room(self, call: Call) -> dict[str, int]:
        """What is not yet spent of each budget that the call would draw on."""
        now = self._clock()
        budgets = budgets_of(call, self._tenants[call.tenant].limits, now)
        totals = await self._ledger.totals(call.tenant, budgets, now) if budgets else ()
        return {b.name: b.limit - spent for b, (spent, _) in zip(budgets, totals, strict=True)}

    async def spend(self, call: Call, cost: int | None) -> None:
        """Charge to the budgets a call that was made elsewhere, in a provider's batch."""
        now = self._clock()
        if cost and (budgets := budgets_of(call, self._tenants[call.tenant].limits, now)):
            await self._finish(self._ledger.settle(call.tenant, "", budgets, cost, now))

    async def close(self) -> None:
        await asyncio.gather(*self._settling)


def _spelled(rate: Rate) -> str:
    return f"{rate.limit:,} {'tokens' if rate.tokens else 'requests'} a minute"


def _too_fast(rate: Rate, wait: float) -> RefusalError:
    message = f"This {payer_of(rate)} is at its limit of {_spelled(rate)}."
    return RefusalError(429, f"{message} Cached answers are still served.", retry_after(wait))


def _out_of_money(short: Shortfall, now: float) -> RefusalError:
    whose = f"This {payer_of(short.budget)}'s budget"
    if not short.final:
        return RefusalError(429, f"{whose} is reserved by calls under way.", retry_after(1))
    # Without the second header, Anthropic's SDK would sleep until the period ends.
    headers = {**retry_after(short.budget.expires - now), "x-should-retry": "false"}
    return RefusalError(429, f"{whose} is spent. Cached answers are still served.", headers)
