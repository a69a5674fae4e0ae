"""The proxy. `_answer` has its steps: parse, join or lead a fill, look up, call, store, render."""

import asyncio
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from cache_service.cache import fills, lookup, store
from cache_service.cache.apart import apart
from cache_service.cache.fills import Ending, Fill, Fills, Reservation
from cache_service.cache.maintenance.backlog import Backlog
from cache_service.cache.maintenance.schedule import repeated
from cache_service.cache.parts import Parts
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.large import LARGE
from cache_service.core.lease import VOID_LEASE
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import LookupResult, StoreResult
from cache_service.gateway import replies
from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.prices import Prices, load_price_list
from cache_service.gateway.billing.report import Protection
from cache_service.gateway.embeddings.cache import Embeddings
from cache_service.gateway.errors import ProxyError, RefusalError
from cache_service.gateway.limits.quotas import Quotas
from cache_service.gateway.outlet import Outlet
from cache_service.gateway.oversight.audits import Served
from cache_service.gateway.oversight.tenants import Oversight
from cache_service.gateway.passing import PassThrough
from cache_service.gateway.prompt_cache.placement import PromptCache
from cache_service.gateway.requests.call import Call, Reply
from cache_service.gateway.requests.differences import Difference, Differences, outline_of
from cache_service.gateway.requests.directives import is_bypass
from cache_service.gateway.requests.reading import read
from cache_service.gateway.upstream.backends import Backends
from cache_service.gateway.upstream.dispatch import Dispatcher
from cache_service.gateway.upstream.forwarding import Answer, Forwarder
from cache_service.gateway.upstream.retries import is_outage
from cache_service.gateway.upstream.routes import Choice, Routes
from cache_service.gateway.wire import encode
from cache_service.matching.models.budget import Budget, seconds_left
from cache_service.settings.root import Settings
from cache_service.telemetry.logs import note

_SAVE_EVERY = 1.0


class Gateway:
    def __init__(self, settings: Settings, parts: Parts) -> None:
        self._settings = settings
        self._parts = parts
        metrics, clock = parts.metrics, parts.clock
        self.accounts = Accounts(parts.ledger, Prices(settings.prices), metrics, clock)
        self.differences = Differences()
        self._backends = Backends(settings.backends)
        self._routes = Routes(settings.routes, self._backends)
        self._fills = Fills(parts, settings.proxy.max_wait)
        self.quotas = Quotas(settings, parts.ledger, parts.faults, self.accounts, clock)
        self._forwarder = Forwarder(self._backends, PromptCache(), self.accounts, metrics, clock)
        self._dispatcher = Dispatcher(self._forwarder, self.quotas, self.accounts, clock)
        self.oversight = Oversight(settings, parts, self._dispatcher)
        self.embeddings = Embeddings(
            settings, parts, self._backends, self._dispatcher, self.accounts
        )
        self.passing = PassThrough(
            self._backends, self._routes, self.quotas, self.accounts, metrics
        )
        self._backlog = Backlog(metrics)
        # A series that first appears at 1 shows no increase, and these events are rare.
        for tenant in settings.tenants if settings.backends else ():
            metrics.waiting_stores.labels(tenant)
            metrics.deferred_stores.labels(tenant)
            for event in Protection.model_fields:
                metrics.protection.labels(tenant, event)

    def continue_from(self, earlier: "Gateway") -> None:
        """After a change of settings, keep what is known of backends, and their calls' places."""
        self.differences = earlier.differences
        self.quotas.queues = earlier.quotas.queues
        self._forwarder.prompt_cache = earlier._forwarder.prompt_cache
        self.accounts.explained = earlier.accounts.explained
        if self._settings.backends == earlier._settings.backends:
            self._dispatcher.breakers.update(earlier._dispatcher.breakers)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        if self._settings.backends:
            await asyncio.to_thread(load_price_list)
        async with repeated(self.accounts.save, _SAVE_EVERY, self._parts.faults):
            try:
                async with self.oversight.running():
                    yield
            finally:
                await self._fills.close()
                await self._backlog.close()
                await self.quotas.close()
                await self._backends.close()

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[Reply]:
        """The reply to a call. Leaving the block cancels the backend call, unless others wait."""
        deadline = asyncio.get_running_loop().time() + (self._settings.proxy.deadline or math.inf)
        budget = Budget(self._settings.lookup_budget(call.tenant))
        choices = self._routes.choices(call, deadline)
        failures: list[Reply | ProxyError] = []
        for choice in choices:
            if choice.is_fallback:
                self.accounts.noted(call, "fallbacks")
            fill, outlet = Fill(), Outlet()
            with budget:
                self._fills.start(fill, self._answer(choice, fill, outlet))
            fill.task.add_done_callback(outlet.close)
            with fill.wanted():
                outcome = await self._within_deadline(choice, fill, outlet)
                if isinstance(outcome, Reply) and outcome.status < 400:
                    yield _signed(outcome, choice)
                    return
            failures.append(outcome)
            if not is_outage(failures[0]) or choice.progress.overdue:
                break
        # The client asked for the first backend, so it is that one's failure which it gets.
        with budget:
            expired = is_outage(failures[0]) and await self._expired_answer(choices)
        outcome = expired or failures[0]
        if isinstance(outcome, ProxyError):
            raise outcome
        yield outcome

    async def _answer(self, choice: Choice, fill: Fill, outlet: Outlet) -> None:
        request = await apart(len(choice.call.raw), self.parse, choice)
        if isinstance(request, Reason):
            return await self._bypass(choice, request, outlet)
        held = await self._reserve(choice, request)
        if held is None:
            return await self._bypass(choice, Reason.UNAVAILABLE, outlet)

        # Identical requests gather before the lookup, so that they run the models once too.
        collapsed = await self._join_or_lead(choice.call, held, fill)
        found = await self._look_up(choice, request, held, collapsed=collapsed)
        if isinstance(found, LookupResult):
            fill.end(Ending.STORED if collapsed else Ending.UNSHARED)
            self.oversight.note(Served(choice, request, held, found))
            return outlet.send(self._render_hit(choice, found, collapsed=collapsed))
        # An undated entry about the present is a miss, and a request with a ttl replaces it.
        replaces = found is Reason.TIME_BOUND and request.explicit_ttl is not None
        if choice.call.directives.no_store or (is_bypass(found) and not replaces):
            fill.end(Ending.UNSHARED)
            return replies.send_miss(await self._call(choice, found, outlet, request), None, outlet)

        async with self._fills.claimed(request, fill) as stored_by_another_replica:
            if stored_by_another_replica:
                found = await self._look_up(choice, request, held, collapsed=True)
                if isinstance(found, LookupResult):
                    fill.end(Ending.STORED)
                    return outlet.send(self._render_hit(choice, found, collapsed=True))
            # The lookup may not have needed the embedding, and the backend's time is free to use.
            embedding = asyncio.create_task(self._embed(request))
            fill.task.add_done_callback(lambda _: embedding.cancel())
            answer = await self._call(choice, found, outlet, request)
            result = await self._store(request, held.lease, answer, embedding, fill)
            self._explain(choice, found, result)
            if result is not None:
                fill.end(Ending.STORED if result.stored else Ending.UNSHARED)
            return replies.send_miss(answer, result, outlet)

    def _explain(self, choice: Choice, missed: Reason, result: StoreResult | None) -> None:
        """For the tenant's admins: how this miss differs from a request that has an answer."""
        # This is only advice, and not worth reading a large request again on the event loop.
        if len(choice.call.raw) > LARGE:
            return
        tenant, outline = (
            choice.call.tenant,
            outline_of(self._settings, choice.call, choice.destination),
        )
        if missed is not Reason.CACHE_CONTROL:
            _log(self.differences.missed(tenant, outline))
        if result and result.entry_id:
            self.differences.stored(tenant, outline, result.entry_id)

    def first_choice(self, call: Call) -> Choice:
        return self._routes.choices(call, math.inf)[0]

    def parse(self, choice: Choice) -> CacheRequest | Reason:
        """What an answer would be stored under, or the reason to go round the cache."""
        return read(self._parts, self._settings, choice.call, choice.destination)

    async def _reserve(self, choice: Choice, request: CacheRequest) -> Reservation | None:
        """The lease dates from the request's arrival, as do the documents in its prompt."""
        with self._parts.faults.tolerated():
            held = await fills.reserve(self._parts, request)
            if not choice.is_fallback:
                choice.progress.origin = request, held.fill
                return held
            # A fallback's lease is younger than its prompt, and holds only if nothing came between.
            first, name = choice.progress.origin or (request, None)
            if name is not None and name == (await fills.reserve(self._parts, first)).fill:
                return held
            return replace(held, lease=VOID_LEASE, fill=None)
        return None

    async def _join_or_lead(self, call: Call, held: Reservation, fill: Fill) -> bool:
        """Returns whether an identical request has meanwhile stored the answer."""
        wants = call.directives
        if held.fill is None or held.answered or wants.no_cache or wants.only_if_cached:
            return False
        ending = await self._fills.join(held.fill)
        if ending is None and not wants.no_store:
            self._fills.lead(fill, held.fill)
        return ending is Ending.STORED

    async def _look_up(
        self, choice: Choice, request: CacheRequest, held: Reservation, *, collapsed: bool
    ) -> LookupResult | Reason:
        """A hit that the client will take, or why there is none."""
        call = choice.call
        if call.directives.no_cache:
            return Reason.CACHE_CONTROL
        is_fresh = held.answered and not (collapsed or choice.is_fallback)
        found = await lookup.look_up(self._parts, request, held.snapshot if is_fresh else None)
        if not found.hit:
            found = await self._older_entry(choice) or found
        if not found.hit:
            return found.reason
        return found if call.directives.accept(found) else Reason.CACHE_CONTROL

    async def _older_entry(self, choice: Choice) -> LookupResult | None:
        """One stored before the order of a schema's properties was part of the key."""
        size = len(choice.call.raw)
        older = await apart(size, choice.as_first_released)
        if older is None or isinstance(request := await apart(size, self.parse, older), Reason):
            return None
        found = await lookup.try_request(self._parts, request)
        fits = found.hit and await apart(size, replies.follows_schema, choice.call, found)
        return found if fits else None

    async def _embed(self, request: CacheRequest) -> None:
        with Budget(0), suppress(UnavailableError):
            await self._parts.matcher.read(request.key.audience, request.question.query)

    async def _bypass(self, choice: Choice, reason: Reason, outlet: Outlet) -> None:
        _log(self.differences.bypassed(choice.call, reason))
        replies.send_miss(await self._call(choice, reason, outlet), None, outlet)

    async def _call(
        self, choice: Choice, reason: Reason, outlet: Outlet, missed: CacheRequest | None = None
    ) -> Answer:
        if choice.call.directives.only_if_cached:
            message = f"No cached answer ({reason}), and the request says only-if-cached."
            raise RefusalError(504, message, {"x-should-retry": "false"})
        answer = await self._dispatcher.dispatch(choice, reason, outlet)
        if missed is not None and reason is not Reason.CACHE_CONTROL:
            self._parts.misses.charge(missed, answer.cost)
        return answer

    async def _store(
        self,
        request: CacheRequest,
        lease: str,
        answer: Answer,
        embedding: asyncio.Task[None],
        fill: Fill,
    ) -> StoreResult | None:
        """None if the backend gave no answer."""
        if answer.parsed is None:
            return None
        kept = replies.to_store(
            answer.miss.call, answer.parsed, request.omitted, whole=answer.whole
        )
        if answer.failed_check or isinstance(kept, Reason):
            return StoreResult(kept if isinstance(kept, Reason) else Reason.CHECK_FAILED)
        await embedding
        # Those who wait for a shared fill can only get its answer from the cache.
        seconds = math.inf if fill.is_shared else seconds_left()
        size = len(request.question.query) + len(request.prompt.system) + len(encode(kept))
        storing = self._keep(request, kept, lease)
        return await self._backlog.finish(request.tenant, storing, size, seconds)

    async def _keep(self, request: CacheRequest, kept: object, lease: str) -> StoreResult:
        with self._parts.faults.tolerated():
            try:
                return await store.store(self._parts, request, kept, lease)
            except InvalidInputError:
                return StoreResult(Reason.UNSUPPORTED)
        return StoreResult(Reason.UNAVAILABLE)

    def _render_hit(self, choice: Choice, hit: LookupResult, *, collapsed: bool) -> Reply:
        reply, usage = replies.replay(choice.call, hit, self._parts.clock(), collapsed=collapsed)
        self.accounts.served(choice.call, choice.backend, usage)
        return reply

    async def _within_deadline(
        self, choice: Choice, fill: Fill, outlet: Outlet
    ) -> Reply | ProxyError:
        deadline = choice.progress.deadline
        try:
            async with asyncio.timeout_at(None if deadline == math.inf else deadline):
                return await outlet.reply()
        except ProxyError as error:
            return error
        except TimeoutError:
            choice.progress.overdue = True
            # Even if others wait: a stalled call must not hold up all who come after it.
            fill.task.cancel()
            seconds = self._settings.proxy.deadline
            return ProxyError(504, f"No answer began within the deadline of {seconds} seconds.")

    async def _expired_answer(self, choices: list[Choice]) -> Reply | None:
        for choice in choices if self._parts.rules(choices[0].call.tenant).stale_if_error else ():
            request = await apart(len(choice.call.raw), self.parse, choice)
            if not isinstance(request, Reason):
                found = await lookup.look_up_expired(self._parts, request)
                if found and choice.call.directives.accept_stale(found):
                    self.accounts.noted(choice.call, "stale_answers")
                    return _signed(self._render_hit(choice, found, collapsed=False), choice)
        return None


def _log(difference: Difference | None) -> None:
    if difference:
        note(differs=difference.parts, would_help=difference.settings)


def _signed(reply: Reply, choice: Choice) -> Reply:
    name = json.dumps(choice.backend.name)
    return reply.noting(f"fallback={name}") if choice.is_fallback else reply
