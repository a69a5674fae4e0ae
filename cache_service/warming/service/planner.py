"""Says whether a line of a warming file is worth paying for, and keeps its answer."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cache_service.cache import search, store
from cache_service.cache.apart import apart
from cache_service.cache.fills import reserve
from cache_service.cache.parts import Parts
from cache_service.core.errors import InvalidInputError
from cache_service.core.lease import LEASE_LIFETIME, VOID_LEASE
from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest, Omitted
from cache_service.core.results import StoreResult
from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.report import NANO
from cache_service.gateway.limits.quotas import Quotas
from cache_service.gateway.protocols.answers import reply_saying
from cache_service.gateway.replies import to_store
from cache_service.gateway.upstream.forwarding import usage_of
from cache_service.gateway.upstream.routes import Choice
from cache_service.gateway.wire import MISSHAPEN, Json
from cache_service.warming.outcomes import Plan
from cache_service.warming.service.estimate import estimate


@dataclass(frozen=True, slots=True)
class Order:
    """One line of a warming file, as the service has read it."""

    tenant: str
    request: CacheRequest | Reason
    """What the answer is stored under, or why it cannot be."""
    choice: Choice | None
    """Where the answer is to come from, unless the line has it ready."""
    wordings: Sequence[str] = ()

    @property
    def proxied(self) -> bool:
        return isinstance(self.request, CacheRequest) and self.request.proxied


@dataclass(frozen=True, slots=True)
class Planner:
    parts: Parts
    accounts: Accounts
    quotas: Quotas

    async def plan(self, order: Order, earlier_lease: str | None) -> Plan:
        """A forecast, to save the price of a call. The store makes the checks that count."""
        parts, request = self.parts, order.request
        plan = Plan(
            tenant=order.tenant,
            identity="",
            lease=VOID_LEASE,
            cached=False,
            refusal=request if isinstance(request, Reason) else None,
            estimate=None,
        )
        if isinstance(request, Reason):
            return plan
        # The new lease is taken first: it is then as good as the earlier one proves to be.
        held = await reserve(parts, request)
        plan.identity = digest(request.key.question, request.question.documents)
        plan.lease, plan.cached = held.lease, held.answered
        if held.fill is None and request.question.documents:
            plan.refusal = Reason.STALE
        elif held.fill is None and request.proxied:
            plan.refusal = Reason.DOCUMENTS
        elif earlier_lease is not None:
            seen = await store.read_cited(parts, request)
            plan.refusal = await store.lapsed(parts, request, earlier_lease, seen)
        elif order.choice and not plan.cached:
            plan.refusal = await store.never_stored(parts, request)
        if order.choice is not None:
            try:
                size = len(order.choice.call.raw)
                plan.estimate = await apart(size, estimate, order.choice, self.accounts)
            except MISSHAPEN:
                plan.refusal = Reason.UNSUPPORTED
            room = await self.quotas.room(order.choice.targets[0].call)
            plan.budgets = {digest(name): left / NANO for name, left in room.items()}
        return plan

    async def keep_answer(self, order: Order, lease: str, answer: object) -> StoreResult:
        """Store an answer that someone wrote."""
        if order.choice is None or not order.proxied:
            return await self._store(order, lease, answer)
        call = order.choice.targets[0].call
        if isinstance(answer, str):
            answer = reply_saying(call.api, call.model, answer)
        if not isinstance(answer, dict):
            raise InvalidInputError("answer", "must be text, or the provider's whole reply")
        return await self.keep_reply(order, lease, answer)

    async def keep_reply(
        self, order: Order, lease: str, reply: Json, batch_id: str | None = None
    ) -> StoreResult:
        """Store a model's reply. One from a batch is booked as spent, once for each `batch_id`."""
        if order.choice is None:
            raise InvalidInputError("reply", "needs the request that it answers")
        answer = _as_answer(order, order.choice, reply)
        refused = StoreResult(answer) if isinstance(answer, Reason) else None
        result = refused or await self._store(order, lease, answer)
        if batch_id is not None and await self.parts.ledger.claim(
            order.tenant, f"booked:{digest(batch_id)}", uuid.uuid4().hex, LEASE_LIFETIME
        ):
            call = order.choice.targets[0].call
            usage = usage_of(call, reply)
            # OpenAI's batch results name the default tier.
            spent = usage and replace(usage, tier="batch")
            self.accounts.forwarded(call, order.choice.backend, spent, bypass=False)
            if spent:
                await self.quotas.spend(call, self.accounts.cost(call, order.choice.backend, spent))
        return result

    async def keep_wordings(self, order: Order, lease: str) -> StoreResult:
        """Add them to the answer that this very question has."""
        parts, request = self.parts, order.request
        if isinstance(request, Reason):
            return StoreResult(request)
        listed = request.question.documents or ()
        seen = await search.read(parts, request.tenant, request.exact_keys, listed)
        if (own := search.exact(request, seen, parts.clock())) is None:
            return StoreResult(Reason.NO_CANDIDATE)
        cited = await store.read_cited(parts, request)
        if refusal := own.refusal or await store.lapsed(parts, request, lease, cited):
            return StoreResult(refusal)
        await store.add_wordings(parts, own.entry, order.wordings)
        return StoreResult(Reason.STORED, own.entry.id)

    async def _store(self, order: Order, lease: str, answer: object) -> StoreResult:
        if isinstance(order.request, Reason):
            return StoreResult(order.request)
        return await store.store(self.parts, order.request, answer, lease, order.wordings)


def _as_answer(order: Order, choice: Choice, reply: Json) -> Json | str | Reason:
    """The reply in the form that its readers expect, or why it must not be stored."""
    omitted = order.request.omitted if isinstance(order.request, CacheRequest) else Omitted()
    api, answer = choice.call.api, to_store(choice.call, reply, omitted)
    if isinstance(answer, Reason):
        return answer
    if choice.checks and choice.checks.failure(api, reply):
        return Reason.CHECK_FAILED
    try:
        return answer if order.proxied else api.texts(reply)[0]
    except MISSHAPEN:
        return Reason.UNSUPPORTED
