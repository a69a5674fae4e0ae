"""The proxy's driver: look up, wait for an identical request, or forward."""

import asyncio
import json
import math
import uuid
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from cache_service.cache import Cache
from cache_service.core.lease import VOID_LEASE
from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult, StoreResult
from cache_service.gateway.accounts import Accounts
from cache_service.gateway.backends import Backend, Backends
from cache_service.gateway.call import Call, Reply
from cache_service.gateway.directives import hit_status
from cache_service.gateway.dispatch import Dispatcher
from cache_service.gateway.errors import ProxyError, RefusalError, retry_after
from cache_service.gateway.flight import Ending, Flight, Flights
from cache_service.gateway.forwarding import Forwarder, Miss
from cache_service.gateway.gate import Gate, QueueFullError
from cache_service.gateway.keying import question_of
from cache_service.gateway.prices import Prices, load_price_list
from cache_service.gateway.prompt_cache import PromptCache
from cache_service.gateway.quotas import Quotas
from cache_service.gateway.report import Protection
from cache_service.gateway.retries import Failure, is_outage
from cache_service.gateway.routes import Leg, Routes
from cache_service.gateway.usage import Usage
from cache_service.gateway.wire import Json, encode
from cache_service.lookups import ProxyQuestion, Reservation
from cache_service.metrics import Metrics
from cache_service.settings.root import Settings
from cache_service.storage.ports import Ledger
from cache_service.upkeep import Upkeep

_SAVE_EVERY = 1.0


@dataclass(frozen=True, slots=True)
class _Ticket:
    """A request that the cache may answer."""

    leg: Leg
    question: ProxyQuestion
    reservation: Reservation
    leads: str | None = None
    """The name of the flight that others may wait on."""
    collapsed: bool = False

    @property
    def call(self) -> Call:
        return self.leg.call

    @property
    def backend(self) -> Backend:
        return self.leg.backend


class Gateway:
    def __init__(
        self, *, settings: Settings, cache: Cache, ledger: Ledger, upkeep: Upkeep, metrics: Metrics
    ) -> None:
        self._settings = settings
        self._cache = cache
        self._upkeep = upkeep
        self._backends = Backends(settings.backends)
        self._flights = Flights(ledger, upkeep, settings.proxy.max_wait)
        self.accounts = Accounts(
            ledger=ledger, prices=Prices(settings.prices), metrics=metrics, clock=cache.clock
        )
        self._forwarder = Forwarder(
            backends=self._backends,
            prompt_cache=PromptCache(),
            accounts=self.accounts,
            metrics=metrics,
            clock=cache.clock,
        )
        # A series that first appears at 1 shows no increase, and these events are rare.
        for tenant in settings.tenants if settings.backends else ():
            for event in Protection.model_fields:
                metrics.protection.labels(tenant, event)
        self._routes = Routes(settings.routes, self._backends)
        self._lookups = {
            tenant: Gate(settings.proxy.concurrent_lookups, settings.models.queue)
            for tenant in settings.tenants
        }
        self._quotas = Quotas(
            settings=settings,
            ledger=ledger,
            upkeep=upkeep,
            accounts=self.accounts,
            clock=cache.clock,
        )
        self._dispatcher = Dispatcher(
            forwarder=self._forwarder,
            quotas=self._quotas,
            accounts=self.accounts,
            clock=cache.clock,
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._settings.backends:
            await asyncio.to_thread(load_price_list)
        stop = asyncio.Event()
        saver = asyncio.create_task(self._save_until(stop))
        try:
            yield
        finally:
            await self._flights.close()
            await self._quotas.close()
            await self._backends.close()
            # Told to stop, since a write that was cancelled might be made twice.
            stop.set()
            await saver
            with self._upkeep.tolerating_faults():
                await self.accounts.save()

    async def _save_until(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _SAVE_EVERY)
            with self._upkeep.tolerating_faults():
                await self.accounts.save()

    @asynccontextmanager
    async def pass_through(self, call: Call) -> AsyncIterator[Reply]:
        yield await self._forwarder.pass_through(self._routes.first_call(call))

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[Reply]:
        """The reply to a call. Leaving the block cancels the backend call, unless others wait."""
        deadline = asyncio.get_running_loop().time() + (self._settings.proxy.deadline or math.inf)
        legs = self._routes.legs(call, deadline)
        failures: list[Failure] = []
        for leg in legs:
            if leg.is_fallback:
                self.accounts.noted(call, "fallbacks")
            with ExitStack() as aboard:
                outcome = await self._travel(leg, aboard)
                if isinstance(outcome, Reply) and outcome.status < 400:
                    yield _signed(outcome, leg)
                    return
            failures.append(outcome)
            if not is_outage(failures[0]) or leg.journey.overdue:
                break
        # The client asked for the first backend, so it is that one's failure which it gets.
        outcome = (is_outage(failures[0]) and await self._stale(legs)) or failures[0]
        if isinstance(outcome, ProxyError):
            raise outcome
        yield outcome

    async def _travel(self, leg: Leg, aboard: ExitStack) -> Reply | ProxyError:
        deadline, flight = leg.journey.deadline, None
        try:
            async with asyncio.timeout_at(None if deadline == math.inf else deadline):
                begun = await self._take_off(leg)
                if isinstance(begun, Reply):
                    return begun
                flight = begun
                aboard.enter_context(flight.boarded())
                return await flight.reply()
        except ProxyError as error:
            return error
        except TimeoutError:
            leg.journey.overdue = True
            if flight is not None:
                # Even if others wait: a stalled call must not hold up all who come after it.
                flight.task.cancel()
            seconds = self._settings.proxy.deadline
            return ProxyError(504, f"No answer began within the deadline of {seconds} seconds.")

    async def _stale(self, legs: list[Leg]) -> Reply | None:
        if not self._settings.tenants[legs[0].call.tenant].stale_if_error:
            return None
        for leg in legs:
            call, question, found = leg.call, self._question(leg), None
            if not isinstance(question, Reason):
                with self._upkeep.tolerating_faults():
                    found = await self._cache.lookup_stale(question, call.options.min_confidence)
            if found and call.directives.accept_stale(found):
                self.accounts.noted(call, "stale_answers")
                return _signed(self._replay(leg, found, collapsed=False), leg)
        return None

    def first_leg(self, call: Call) -> tuple[Leg, ProxyQuestion | Reason]:
        """Where a call would go, and what its answer would be stored under. Nothing is sent."""
        leg = self._routes.legs(call, math.inf)[0]
        return leg, self._question(leg)

    def _question(self, leg: Leg) -> ProxyQuestion | Reason:
        own_user = self._settings.tenants[leg.call.tenant].user_from_request
        return question_of(leg.call, leg.backend.name, user_from_request=own_user, terms=leg.terms)

    async def _reserve(self, leg: Leg, question: ProxyQuestion) -> Reservation:
        collections = leg.call.options.collections
        reservation = await self._cache.reserve(question, collections)
        if not leg.is_fallback:
            leg.journey.origin = question, reservation.flight
            return reservation
        # A fallback's lease is younger than its prompt, and holds only if nothing came between.
        first, flight = leg.journey.origin or (question, None)
        if flight is not None and flight == (await self._cache.reserve(first, collections)).flight:
            return reservation
        return replace(reservation, lease=VOID_LEASE, flight=None)

    async def _take_off(self, leg: Leg) -> Flight | Reply:
        """An exact hit is answered on the spot, from the reservation's own read."""
        call, question = leg.call, self._question(leg)
        if isinstance(question, Reason):
            miss = Miss(call, leg.backend, question)
            return self._flights.start(None, partial(self._forward, leg, miss))
        reservation = None
        with self._upkeep.tolerating_faults():
            reservation = await self._reserve(leg, question)
        if reservation is None:
            miss = Miss(call, leg.backend, Reason.UNAVAILABLE)
            return self._flights.start(None, partial(self._forward, leg, miss))

        if reservation.answered and not leg.is_fallback and call.directives.accept_any:
            found = await self._cache.lookup_briefly(
                question, min_confidence=call.options.min_confidence, just_read=reservation.snapshot
            )
            if found.hit:
                return self._replay(leg, found, collapsed=False)

        # Identical requests gather before the lookup, so that they run the models once too.
        wants, leads, ending = call.directives, None, None
        alone = reservation.answered or wants.no_cache or wants.only_if_cached
        if reservation.flight is not None and not alone:
            ending = await self._flights.join(reservation.flight)
            leads = reservation.flight if ending is None and not wants.no_store else None
        ticket = _Ticket(leg, question, reservation, leads, ending is Ending.STORED)
        return self._flights.start(leads, partial(self._fly, ticket))

    async def _fly(self, ticket: _Ticket, flight: Flight) -> None:
        call = ticket.call
        async with self._turn_at_the_models(ticket):
            reason = await self._look_up(ticket, flight, collapsed=ticket.collapsed)
        if reason is None:
            return
        if call.directives.no_store or reason in (Reason.PERSONAL, Reason.UNAVAILABLE):
            flight.end(Ending.UNSHARED)
            await self._forward(ticket.leg, Miss(call, ticket.backend, reason), flight)
            return
        async with AsyncExitStack() as stack:
            if ticket.leads is not None:
                answered = partial(self._is_answered, ticket)
                claim = self._flights.claimed(call.tenant, ticket.leads, answered)
                found = await stack.enter_async_context(claim)
                if found and await self._look_up(ticket, flight, collapsed=True) is None:
                    return
            # The lookup may not have needed the embedding, and the backend's time is free to use.
            reading = asyncio.create_task(self._cache.read_ahead(ticket.question))
            stack.callback(reading.cancel)
            miss = Miss(call, ticket.backend, reason, partial(self._store, ticket, reading))
            await self._forward(ticket.leg, miss, flight)

    @asynccontextmanager
    async def _turn_at_the_models(self, ticket: _Ticket) -> AsyncIterator[None]:
        """They serve in order of arrival, so a cap on each tenant makes tenants take turns."""
        exact = ticket.reservation.answered or ticket.collapsed
        if exact or self._settings.proxy.concurrent_lookups is None:
            yield
            return
        tenant = ticket.call.tenant
        try:
            async with self._lookups[tenant].place(tenant, self._settings.models.deadline):
                yield
        except QueueFullError:
            self.accounts.noted(ticket.call, "refusals")
            raise RefusalError(
                503, "This tenant has too many lookups waiting.", retry_after(1)
            ) from None

    async def _is_answered(self, ticket: _Ticket) -> bool:
        return (await self._cache.reserve(ticket.question)).answered

    async def _look_up(self, ticket: _Ticket, flight: Flight, *, collapsed: bool) -> Reason | None:
        """Answer from the cache, or say why not."""
        call = ticket.call
        if call.directives.no_cache:
            return Reason.CACHE_CONTROL
        found = await self._cache.lookup_briefly(
            ticket.question, min_confidence=call.options.min_confidence
        )
        if not found.hit:
            return found.reason
        if not call.directives.accept(found):
            return Reason.CACHE_CONTROL
        flight.answer(self._replay(ticket.leg, found, collapsed=collapsed))
        flight.end(Ending.STORED if collapsed else Ending.UNSHARED)
        return None

    def _replay(self, leg: Leg, hit: LookupResult, *, collapsed: bool) -> Reply:
        call, api, stored = leg.call, leg.call.api, hit.answer
        reply = api.renewed(stored["reply"], call.body, self._cache.clock())
        body = b"".join(api.events(reply, call.body)) if call.stream else encode(reply)
        self.accounts.served(call, leg.backend, stored["usage"] and Usage(**stored["usage"]))
        request_id = "request-id" if api.protocol == "anthropic" else "x-request-id"
        headers = [
            ("content-type", "text/event-stream" if call.stream else "application/json"),
            ("cache-status", hit_status(hit, collapsed=collapsed)),
            ("age", str(int(hit.age or 0))),
            (request_id, f"req_{uuid.uuid4().hex}"),
        ]
        return Reply(200, headers, body)

    async def _forward(self, leg: Leg, miss: Miss, flight: Flight) -> None:
        if miss.call.directives.only_if_cached:
            message = f"No cached answer ({miss.reason}), and the request says only-if-cached."
            raise RefusalError(504, message, {"x-should-retry": "false"})
        await self._dispatcher.dispatch(leg, miss, flight)

    async def _store(self, ticket: _Ticket, reading: Awaitable[None], answer: Json) -> StoreResult:
        """The lease dates from the request's arrival, as do the documents in its prompt."""
        options = ticket.call.options
        await reading
        with self._upkeep.tolerating_faults():
            return await self._cache.store(
                ticket.question,
                answer,
                ttl=options.ttl,
                lease=ticket.reservation.lease,
                collections=options.collections,
            )
        return StoreResult(Reason.UNAVAILABLE)


def _signed(reply: Reply, leg: Leg) -> Reply:
    return reply.noting(f"fallback={json.dumps(leg.backend.name)}") if leg.is_fallback else reply
