"""Asks the backend a share of the semantic hits, and acts on an answer that differs."""

import random
from contextlib import suppress
from dataclasses import dataclass

from cache_service.cache import store
from cache_service.cache.fills import Reservation
from cache_service.cache.parts import Parts
from cache_service.cache.teaching import give_verdict
from cache_service.core import audits
from cache_service.core.answers import text_of
from cache_service.core.entries import Entry
from cache_service.core.errors import InvalidInputError
from cache_service.core.feedback import Feedback, Review
from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import LookupResult, Match
from cache_service.gateway import replies
from cache_service.gateway.billing.report import FalseHits
from cache_service.gateway.oversight.jobs import Jobs, Outcome
from cache_service.gateway.upstream.routes import Choice
from cache_service.gateway.wire import Json, encode
from cache_service.matching.comparison import differ
from cache_service.settings.oversight import AuditSettings

_SAMPLES = 2


@dataclass(frozen=True, slots=True)
class Served:
    """A hit that a client got."""

    choice: Choice
    request: CacheRequest
    held: Reservation
    hit: LookupResult


@dataclass(frozen=True, slots=True)
class Auditor:
    parts: Parts
    tenant: str
    settings: AuditSettings
    jobs: Jobs

    def draw(self, served: Served) -> None:
        wants, hit = served.choice.call.directives, served.hit
        if hit.reason is not Reason.SEMANTIC or wants.no_store or wants.only_if_cached:
            return
        if (match := hit.match) and random.random() < self.settings.share:
            name = digest(hit.entry_id, served.request.key.question)
            self.jobs.start(name, lambda: self._audit(served, match))

    async def _audit(self, served: Served, match: Match) -> Outcome:
        parts = self.parts
        entry = await parts.ledger.get(self.tenant, served.hit.entry_id or "")
        if entry is None:
            return "unclear"
        # Its records would be filed under another audience, where a purge of the asker misses them.
        if entry.key.audience != served.request.key.audience:
            return "unclear"
        # A model that merely worded one answer oddly seldom does so twice.
        for _ in range(_SAMPLES):
            outcome, fresh = await self._compare(served, entry)
            if outcome != "different":
                break
        if outcome not in ("same", "different"):
            return outcome
        if differed := outcome == "different":
            await self._correct(served, match, entry, fresh)
        name = audits.count_name(parts.clock(), match.confidence, differed=differed)
        await parts.ledger.add_counts(self.tenant, {name: 1})
        await self.refresh()
        return outcome

    async def _compare(self, served: Served, entry: Entry) -> tuple[Outcome, Json]:
        """With the fresh answer, as it would be stored."""
        choice = served.choice
        if (answer := await self.jobs.call(choice, choice.backend.settings.timeout)) is None:
            return "failed", {}
        fresh = replies.to_store(
            answer.miss.call, answer.parsed or {}, served.request.omitted, whole=answer.whole
        )
        if answer.failed_check or isinstance(fresh, Reason):
            return "unclear", {}
        if await self.jobs.is_purged_since(served.held.snapshot):
            return "unclear", {}
        texts = text_of(entry.answer), text_of(encode(fresh))
        differed = await differ(self.parts.matcher, entry.key.audience, *texts)
        return "unclear" if differed is None else "different" if differed else "same", fresh

    async def _correct(self, served: Served, match: Match, entry: Entry, fresh: Json) -> None:
        ledger, seen, now = self.parts.ledger, served.held.snapshot, self.parts.clock()
        audience, pair = entry.key.audience, (entry.query, served.request.question.query)
        # This also removes a wording that the referee taught, through which rewordings would hit.
        verdict = Feedback(audience, *pair, False, now, local=True, source="audit")
        if not await give_verdict(self.parts, verdict, entry, since=seen):
            return
        scores = match.similarity, match.confidence
        await ledger.add_review(Review(audience, entry.id, *pair, *scores, True, now), seen)
        with suppress(InvalidInputError):
            await store.store(self.parts, served.request, fresh, served.held.lease)

    async def refresh(self) -> FalseHits:
        """Read every replica's audits, and put into force the threshold that they call for."""
        parts, tenant = self.parts, self.tenant
        tallies, old = audits.read_counts(await parts.ledger.counts(tenant), parts.clock())
        least = audits.least_confidence(tallies, self.settings.max_false_hits)
        parts.tightened[tenant], found = least, audits.estimate(tallies)
        if old:
            await parts.ledger.drop_counts(tenant, old)
        parts.metrics.tightened.labels(tenant).set(least)
        values = (float("nan") if found.rate is None else found.rate, *found.interval)
        for name, value in zip(("estimate", "low", "high"), values, strict=True):
            parts.metrics.false_hits.labels(tenant, name).set(value)
        return FalseHits(
            compared=found.compared,
            differed=found.differed,
            rate=found.rate,
            interval=found.interval,
            tightened_to=least or None,
        )
