"""Chooses among neighbours: by the guards, the judge, witnesses and rivals, and feedback."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cache_service.cache import search
from cache_service.cache.parts import Parts
from cache_service.cache.search import MIN_SIMILARITY, Hit, Neighbour
from cache_service.core import evidence
from cache_service.core.admission import is_guarded
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import Candidate, Relation
from cache_service.matching.guards.language import languages_differ
from cache_service.matching.guards.people import names_differ
from cache_service.matching.guards.vetoes import veto
from cache_service.matching.matcher import Verdict, similarity
from cache_service.matching.prefilter import is_promising
from cache_service.matching.spelling import shared_spelling

_OPTIONAL_GUARDS = {
    Reason.DIFFERENT_NAME: names_differ,
    Reason.DIFFERENT_LANGUAGE: languages_differ,
}
_FURTHEST_VOUCHED = 0.3
"""A cosine. Unrelated questions that share a stock answer come nearly this close by chance."""
_OBJECTIONS_READ = 4
_LONGEST_OBJECTION = 1_000
"""Characters. A longer question has no embedding, and so no close rewordings."""


@dataclass(slots=True)
class Weighing:
    """One lookup's choice. The best-placed candidate that passes every check is the hit."""

    parts: Parts
    request: CacheRequest
    vector: bytes
    near: Sequence[Neighbour]
    threshold: float
    grace: float
    _judged: int = 0
    _nearness: dict[Neighbour, float] = field(default_factory=dict)
    _witnesses: dict[Neighbour, list[Neighbour]] = field(default_factory=dict)
    """Of each neighbour that may be served, nearest first."""
    _unvetoed: dict[Neighbour, bool] = field(default_factory=dict)
    _outcomes: dict[Neighbour, tuple[Reason, float | None]] = field(default_factory=dict)
    _relations: dict[Neighbour, Relation] = field(default_factory=dict)

    async def choose(self) -> Hit | None:
        usable = [one for one in self.near if not one.refusal]
        self._nearness = {
            one: (one.cosine + shared_spelling(one.wording.query, self._query)) / 2
            for one in usable
        }
        self._witnesses = evidence.witnesses_of(
            usable, lambda a, b: self.parts.agreement.holds(a.entry, b.entry)
        )
        for one in sorted(usable, key=self._standing, reverse=True):
            if one in self._outcomes or self._judged >= self.parts.judged:
                continue
            if hit := await self._weigh(one):
                return hit
        return None

    @property
    def candidates(self) -> list[Candidate]:
        return [
            replace(
                one.candidate(*self._outcomes.get(one, (one.refusal or Reason.NOT_JUDGED, None))),
                relation=self._relations.get(one),
            )
            for one in self.near
        ]

    async def _weigh(self, one: Neighbour) -> Hit | None:
        witnesses, rivals = self._witnesses[one], self._rivals(one)
        support = self._support(one, witnesses, rivals)
        if reason := self._refusal(one, support):
            self._outcomes[one] = reason, None
            return None
        verdict = await self._judge(one)
        if verdict.confidence is None:
            self._outcomes[one] = verdict.veto or Reason.LOW_CONFIDENCE, None
            return None
        verdicts = await self._with_witnesses(one, verdict.confidence, support)
        confidence = self._pooled(verdicts, support)
        if confidence < self.threshold:
            # An answer gets one chance, however many of its questions are near.
            outvoted = [r for r in rivals if support >= evidence.DECISIVE and r.cosine < one.cosine]
            for spent in (*witnesses, *outvoted):
                self._outcomes.setdefault(spent, (Reason.NOT_JUDGED, None))
            self._outcomes[one] = Reason.LOW_CONFIDENCE, confidence
            return None
        best, confidence = await self._best_of(one, verdicts, confidence)
        if reason := await self._last_checks(best):
            self._outcomes[best] = reason, None if reason is Reason.ABOUT_ASKER else confidence
            return None
        self._outcomes[best], self._relations = (Reason.SEMANTIC, confidence), self._related(best)
        return best.hit("semantic", confidence)

    def _refusal(self, one: Neighbour, support: float) -> Reason | None:
        """What settles a candidate without the judge."""
        rivals = self._rivals(one)
        is_vouched_for = support >= evidence.DECISIVE and one.cosine >= _FURTHEST_VOUCHED
        if not is_vouched_for and self._is_remote(one, rivals):
            self._judged += 1
            return Reason.NO_CANDIDATE
        if reason := self._optional_veto(one):
            return reason
        self._relations = self._relations or self._related(one)
        return Reason.AMBIGUOUS if self._is_crowded(one, rivals, support) else None

    async def _best_of(
        self, one: Neighbour, verdicts: dict[Neighbour, float], confidence: float
    ) -> tuple[Neighbour, float]:
        """Votes favour the popular answer, so a rival that is nearer than all of them is heard."""
        nearest = next(iter(self._witnesses))
        if nearest in self._rivals(one) and not self._optional_veto(nearest):
            own = (await self._judge(nearest)).confidence
            if own and own > confidence:
                return nearest, own
        return max(verdicts, key=verdicts.__getitem__), confidence

    async def is_barred(self, one: Neighbour) -> bool:
        """Whether a doubtful candidate would be refused even if the judge were sure of it."""
        return await self._last_checks(one) is not None

    async def _last_checks(self, one: Neighbour) -> Reason | None:
        if await self._echoes(one):
            return Reason.ABOUT_ASKER
        if await self._is_objected_to(one, self._witnesses[one]):
            return Reason.REPORTED_WRONG
        return await search.recheck(self.parts, self.request, one, self.grace)

    @property
    def _query(self) -> str:
        return self.request.question.query

    def _standing(self, one: Neighbour) -> float:
        near = self._nearness
        return evidence.standing(near[one], [near[other] for other in self._witnesses[one]])

    def _support(
        self, one: Neighbour, witnesses: list[Neighbour], rivals: list[Neighbour]
    ) -> float:
        if not witnesses:
            return 0.0
        near = self._nearness.__getitem__
        return evidence.support(near(one), [*map(near, witnesses)], [*map(near, rivals)])

    def _rivals(self, one: Neighbour) -> list[Neighbour]:
        return [n for n in self._witnesses if n is not one and n not in self._witnesses[one]]

    def _related(self, one: Neighbour) -> dict[Neighbour, Relation]:
        others, witnesses = (n for n in self._witnesses if n is not one), self._witnesses[one]
        return {other: "witness" if other in witnesses else "rival" for other in others}

    def _is_remote(self, one: Neighbour, rivals: list[Neighbour]) -> bool:
        lead = one.cosine - (rivals[0].cosine if rivals else MIN_SIMILARITY)
        return not is_promising(one.wording.query, self._query, one.cosine, lead)

    def _optional_veto(self, one: Neighbour) -> Reason | None:
        for reason, differ in _OPTIONAL_GUARDS.items():
            if is_guarded(self.request, reason) and differ(one.wording.query, self._query):
                return reason
        return None

    def _is_crowded(self, one: Neighbour, rivals: list[Neighbour], support: float) -> bool:
        close = [rival for rival in rivals if rival.cosine >= evidence.rival_floor(one.cosine)]
        # The guards are run only if they could change the outcome.
        return evidence.is_crowded(len(close), support) and evidence.is_crowded(
            sum(map(self._passes_guards, close)), support
        )

    def _passes_guards(self, one: Neighbour) -> bool:
        if one not in self._unvetoed:
            language = self.request.key.audience.language
            self._unvetoed[one] = veto(one.wording.query, self._query, language) is None
        return self._unvetoed[one]

    async def _judge(self, one: Neighbour) -> Verdict:
        audience = self.request.key.audience
        with self.parts.metrics.stage(audience.tenant, "judge"):
            verdict = await self.parts.matcher.verify(
                audience, one.wording.query, self._query, one.cosine
            )
        self._judged += verdict.veto is None
        return verdict

    async def _with_witnesses(
        self, one: Neighbour, judged: float, support: float
    ) -> dict[Neighbour, float]:
        """While the outcome is in doubt, the judge also reads the nearest witnesses."""
        verdicts = {one: judged}
        for witness in sorted(self._witnesses[one], key=self._nearness.__getitem__, reverse=True):
            settled = evidence.is_settled(self._pooled(verdicts, support), self.threshold)
            if settled or self._judged >= self.parts.judged:
                break
            if witness in self._outcomes or self._optional_veto(witness):
                continue
            if confidence := (await self._judge(witness)).confidence:
                verdicts[witness] = confidence
        return verdicts

    def _pooled(self, verdicts: dict[Neighbour, float], support: float) -> float:
        return evidence.confidence([(self._nearness[n], v) for n, v in verdicts.items()], support)

    async def _echoes(self, one: Neighbour) -> bool:
        is_on = is_guarded(self.request, Reason.ABOUT_ASKER)
        return is_on and await self.parts.reuse.echoes(one.entry, self._query)

    async def _is_objected_to(self, one: Neighbour, witnesses: list[Neighbour]) -> bool:
        """Whether this answer was reported wrong for a question that is nearer than the match."""
        audience, stored = self.request.key.audience, {n.entry.query for n in (one, *witnesses)}
        objections = await self.parts.ledger.objections(audience.tenant, stored)
        spelt = [
            (shared_spelling(o.query, self._query), o)
            for o in objections
            if o.covers(audience) and len(o.query) <= _LONGEST_OBJECTION
        ]
        for spelling, objection in sorted(spelt, key=lambda item: -item[0])[:_OBJECTIONS_READ]:
            vector = (await self.parts.matcher.read(objection.audience, objection.query)).vector
            if vector and (similarity(vector, self.vector) + spelling) / 2 > self._nearness[one]:
                return True
        return False
