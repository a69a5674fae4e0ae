"""The proxy's driver: look up, wait for an identical request, or forward."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from cache_service.cache import Cache, ProxyQuestion, Reservation
from cache_service.core.reasons import Reason
from cache_service.core.results import LookupResult, StoreResult
from cache_service.gateway.accounts import Accounts
from cache_service.gateway.backends import Backend, Backends
from cache_service.gateway.call import Call, Reply
from cache_service.gateway.directives import hit_status
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.flight import Ending, Flight, Flights
from cache_service.gateway.forwarding import Forwarder, Miss
from cache_service.gateway.keying import question_of
from cache_service.gateway.prices import Prices, load_price_list
from cache_service.gateway.prompt_cache import PromptCache
from cache_service.gateway.usage import Usage
from cache_service.gateway.wire import Json, encode
from cache_service.metrics import Metrics
from cache_service.settings.root import Settings
from cache_service.storage.ports import Ledger
from cache_service.upkeep import Upkeep

_SAVE_EVERY = 1.0


@dataclass(frozen=True, slots=True)
class _Ticket:
    """A request that the cache may answer."""

    call: Call
    backend: Backend
    question: ProxyQuestion
    reservation: Reservation
    leads: str | None = None
    """The name of the flight that others may wait on."""
    collapsed: bool = False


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
        yield await self._forwarder.pass_through(call)

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[Reply]:
        """The reply to a call. Leaving the block cancels the backend call, unless others wait."""
        flight = await self._take_off(call, self._backends.choose(call))
        with flight.boarded():
            yield await flight.reply()

    async def _take_off(self, call: Call, backend: Backend) -> Flight:
        own_user = self._settings.tenants[call.tenant].user_from_request
        question = question_of(call, backend.name, user_from_request=own_user)
        if isinstance(question, Reason):
            return self._flights.start(None, partial(self._forward, Miss(call, backend, question)))
        reservation = None
        with self._upkeep.tolerating_faults():
            reservation = await self._cache.reserve(question, call.options.collections)
        if reservation is None:
            miss = Miss(call, backend, Reason.UNAVAILABLE)
            return self._flights.start(None, partial(self._forward, miss))

        # Identical requests gather before the lookup, so that they run the models once too.
        wants, leads, ending = call.directives, None, None
        alone = reservation.answered or wants.no_cache or wants.only_if_cached
        if reservation.flight is not None and not alone:
            ending = await self._flights.join(reservation.flight)
            leads = reservation.flight if ending is None and not wants.no_store else None
        ticket = _Ticket(call, backend, question, reservation, leads, ending is Ending.STORED)
        return self._flights.start(leads, partial(self._fly, ticket))

    async def _fly(self, ticket: _Ticket, flight: Flight) -> None:
        call = ticket.call
        reason = await self._look_up(ticket, flight, collapsed=ticket.collapsed)
        if reason is None:
            return
        if call.directives.no_store or reason in (Reason.PERSONAL, Reason.UNAVAILABLE):
            flight.end(Ending.UNSHARED)
            await self._forward(Miss(call, ticket.backend, reason), flight)
            return
        async with AsyncExitStack() as stack:
            if ticket.leads is not None:
                answered = partial(self._is_answered, ticket)
                claim = self._flights.claimed(call.tenant, ticket.leads, answered)
                found = await stack.enter_async_context(claim)
                if found and await self._look_up(ticket, flight, collapsed=True) is None:
                    return
            miss = Miss(call, ticket.backend, reason, partial(self._store, ticket))
            await self._forward(miss, flight)

    async def _is_answered(self, ticket: _Ticket) -> bool:
        return (await self._cache.reserve(ticket.question)).answered

    async def _look_up(self, ticket: _Ticket, flight: Flight, *, collapsed: bool) -> Reason | None:
        """Answer from the cache, or say why not."""
        call = ticket.call
        if call.directives.no_cache:
            return Reason.CACHE_CONTROL
        found = await self._cache.lookup(
            ticket.question, min_confidence=call.options.min_confidence
        )
        if not found.hit:
            return found.reason
        if not call.directives.accept(found):
            return Reason.CACHE_CONTROL
        flight.answer(self._replay(ticket, found, collapsed=collapsed))
        flight.end(Ending.STORED if collapsed else Ending.UNSHARED)
        return None

    def _replay(self, ticket: _Ticket, hit: LookupResult, *, collapsed: bool) -> Reply:
        call, api, stored = ticket.call, ticket.call.api, hit.answer
        reply = api.renewed(stored["reply"], call.body, self._cache.clock())
        body = b"".join(api.events(reply, call.body)) if call.stream else encode(reply)
        self.accounts.served(call, ticket.backend, stored["usage"] and Usage(**stored["usage"]))
        request_id = "request-id" if api.protocol == "anthropic" else "x-request-id"
        headers = [
            ("content-type", "text/event-stream" if call.stream else "application/json"),
            ("cache-status", hit_status(hit, collapsed=collapsed)),
            ("age", str(int(hit.age or 0))),
            (request_id, f"req_{uuid.uuid4().hex}"),
        ]
        return Reply(200, headers, body)

    async def _forward(self, miss: Miss, flight: Flight) -> None:
        if miss.call.directives.only_if_cached:
            message = f"No cached answer ({miss.reason}), and the request says only-if-cached."
            raise ProxyError(504, message, {"x-should-retry": "false"})
        await self._forwarder.forward(miss, flight)

    async def _store(self, ticket: _Ticket, answer: Json) -> StoreResult:
        """The lease dates from the request's arrival, as do the documents in its prompt."""
        options = ticket.call.options
        with self._upkeep.tolerating_faults():
            return await self._cache.store(
                ticket.question,
                answer,
                ttl=options.ttl,
                lease=ticket.reservation.lease,
                collections=options.collections,
            )
        return StoreResult(Reason.UNAVAILABLE)
