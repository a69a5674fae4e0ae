"""The service's part in warming: it says whether a line is worth paying for, and keeps answers."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

from cache_service.cache import Cache
from cache_service.core.documents import EVERY_DOCUMENT, cite, revised_since
from cache_service.core.errors import InvalidInputError
from cache_service.core.lease import LEASE_LIFETIME, VOID_LEASE, redeem_lease
from cache_service.core.purge import tags_of
from cache_service.core.question import Question, digest
from cache_service.core.reasons import Reason
from cache_service.core.results import StoreResult
from cache_service.gateway.accounts import Accounts
from cache_service.gateway.keeping import answer_of
from cache_service.gateway.routes import Leg
from cache_service.gateway.usage import Usage
from cache_service.gateway.warming.answers import reply_saying
from cache_service.gateway.warming.estimate import estimate
from cache_service.gateway.warming.outcomes import Plan
from cache_service.gateway.wire import MISSHAPEN, Json
from cache_service.lookups import ProxyQuestion
from cache_service.matching.matcher import Matcher
from cache_service.settings.root import Settings
from cache_service.storage.ports import Ledger


@dataclass(frozen=True, slots=True)
class Order:
    """One line of a warming file, as the service has read it."""

    tenant: str
    question: Question | Reason
    """What the answer is stored under, or why it cannot be."""
    ttl: float | None
    collections: Collection[str]
    request: Leg | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Desk:
    settings: Settings
    cache: Cache
    ledger: Ledger
    matcher: Matcher
    accounts: Accounts

    async def plan(self, order: Order, earlier_lease: str | None) -> Plan:
        """With a lease from an earlier plan, also whether anything has overtaken the line since."""
        question = order.question
        plan = Plan(
            tenant=order.tenant,
            identity="",
            lease=VOID_LEASE,
            cached=False,
            refusal=question if isinstance(question, Reason) else None,
            estimate=None,
        )
        if isinstance(question, Reason):
            return plan
        # The new lease is taken first: it is then as good as the earlier one proves to be.
        reservation = await self.cache.reserve(question, order.collections)
        plan.identity = digest(self.cache.key(question).question, question.documents)
        plan.lease, plan.cached = reservation.lease, reservation.answered
        if reservation.flight is None and question.documents:
            plan.refusal = Reason.STALE
        elif reservation.flight is None and isinstance(question, ProxyQuestion):
            plan.refusal = Reason.DOCUMENTS
        elif earlier_lease is not None:
            plan.refusal = await self._lapsed(earlier_lease, question, order.collections)
        elif order.request and not plan.cached and await self._is_personal(question, order.ttl):
            plan.refusal = Reason.PERSONAL
        if order.request is not None:
            try:
                plan.estimate = estimate(order.request, self.accounts)
            except MISSHAPEN:
                plan.refusal = Reason.UNSUPPORTED
        return plan

    async def _is_personal(self, question: Question, ttl: float | None) -> bool:
        guarded = self.settings.tenants[question.tenant].personal_guard
        if not guarded or None not in (question.user, ttl):
            return False
        return (await self.matcher.read(self.cache.key(question).audience, question.query)).personal

    async def _lapsed(
        self, lease: str, question: Question, collections: Collection[str]
    ) -> Reason | None:
        """A forecast, to save the price of a call. The store makes the check that counts."""
        key, documents = self.cache.key(question), question.documents or {}
        names = {*documents, *collections, EVERY_DOCUMENT}
        seen = await self.ledger.read(question.tenant, documents=names)
        since = redeem_lease(lease, key, seen, self.cache.clock())
        if isinstance(since, Reason):
            return since
        cited = cite(documents, collections, seen.states)
        tags = tags_of(key.audience, cited)
        purged = any(p <= tags for p in await self.ledger.purges_since(question.tenant, since))
        stale = purged or revised_since(since, cited, documents, seen.states)
        return Reason.STALE if stale else None

    async def keep_answer(self, order: Order, lease: str, answer: object) -> StoreResult:
        """Store an answer that someone wrote."""
        if order.request is None or not isinstance(order.question, ProxyQuestion):
            return await self._store(order, lease, answer)
        call = order.request.ladder[0].call
        if isinstance(answer, str):
            answer = reply_saying(call.api, call.model, answer)
        if not isinstance(answer, dict):
            raise InvalidInputError("answer", "must be text, or the provider's whole reply")
        return await self.keep_reply(order, lease, answer)

    async def keep_reply(
        self, order: Order, lease: str, reply: Json, batch_id: str | None = None
    ) -> StoreResult:
        """Store a model's reply. One from a batch is booked as spent, once for each `batch_id`."""
        if order.request is None:
            raise InvalidInputError("reply", "needs the request that it answers")
        call, backend = order.request.ladder[0].call, order.request.backend
        usage = None
        with suppress(*MISSHAPEN):
            usage = call.api.usage(reply)
        answer = _as_answer(order, order.request, reply, usage)
        refused = StoreResult(answer) if isinstance(answer, Reason) else None
        result = refused or await self._store(order, lease, answer)
        if batch_id is not None and await self.ledger.claim(
            order.tenant, f"booked:{digest(batch_id)}", uuid.uuid4().hex, LEASE_LIFETIME
        ):
            # OpenAI's batch results name the default tier.
            spent = usage and replace(usage, tier="batch")
            self.accounts.forwarded(call, backend, spent, bypass=False)
        return result

    async def _store(self, order: Order, lease: str, answer: object) -> StoreResult:
        if isinstance(order.question, Reason):
            return StoreResult(order.question)
        return await self.cache.store(
            order.question, answer, ttl=order.ttl, lease=lease, collections=order.collections
        )


def _as_answer(order: Order, leg: Leg, reply: Json, usage: Usage | None) -> Json | str | Reason:
    """The reply in the form that its readers expect, or why it must not be stored."""
    api = leg.call.api
    try:
        answer = answer_of(leg.call, reply, usage)
        if isinstance(answer, Reason):
            return answer
        if leg.checks and leg.checks.failure(api, reply):
            return Reason.CHECK_FAILED
        return answer if isinstance(order.question, ProxyQuestion) else api.texts(reply)[0]
    except MISSHAPEN:
        return Reason.UNSUPPORTED
