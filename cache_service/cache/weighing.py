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
_OBJECTIONS_READ = 4
_LONGEST_OBJECTION = 1_000
"""Characters. A longer question has no embedding, and so no close rewordings."""


@dataclass(slots=True)
class Weighing:
    """One lookup's choice. The nearest candidate that passes every check is the hit."""

    parts: Parts
    request: CacheRequest
    vector: bytes
    near: Sequence[Neighbour]
    threshold: float
    grace: float
    _judged: int = 0
    _outcomes: dict[Neighbour, tuple[Reason, float | None]] = field(default_factory=dict)
    _relations: dict[Neighbour, Relation] = field(default_factory=dict)

    async def choose(self) -> Hit | None:
        for one in self.near:
            if one.refusal or one in self._outcomes or self._judged >= self.parts.judged:
                continue
            reason, confidence = self._outcomes[one] = await self._weigh(one)
            if reason is Reason.SEMANTIC and confidence is not None:
                return one.hit("semantic", confidence)
            if reason is Reason.AMBIGUOUS:
                # Those further off are no less crowded.
                break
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

    async def _weigh(self, one: Neighbour) -> tuple[Reason, float | None]:
        others = [other for other in self.near if other is not one and not other.refusal]
        witnesses = [
            other for other in others if self.parts.agreement.holds(one.entry, other.entry)
        ]
        rivals = [other for other in others if other not in witnesses]
        if self._is_remote(one, rivals):
            self._judged += 1
            return Reason.NO_CANDIDATE, None
        if reason := self._optional_veto(one):
            return reason, None
        support = self._support(one, witnesses, rivals)
        self._relations = self._relations or self._related(witnesses, rivals)
        if self._is_crowded(one, rivals, support):
            return Reason.AMBIGUOUS, None
        verdict = await self._judge(one)
        if verdict.confidence is None:
            return verdict.veto or Reason.LOW_CONFIDENCE, None
        confidence = await self._with_witnesses(one, verdict.confidence, witnesses, support)
        if confidence < self.threshold:
            # An answer gets one chance, however many of its questions are near.
            spent = others if support >= evidence.DECISIVE else witnesses
            self._outcomes |= {
                w: (Reason.NOT_JUDGED, None) for w in spent if w not in self._outcomes
            }
            return Reason.LOW_CONFIDENCE, confidence
        if reason := await self._last_checks(one, witnesses):
            return reason, None if reason is Reason.ABOUT_ASKER else confidence
        self._relations = self._related(witnesses, rivals)
        return Reason.SEMANTIC, confidence

    async def is_barred(self, one: Neighbour) -> bool:
        """Whether a doubtful candidate would be refused even if the judge were sure of it."""
        return await self._last_checks(one, []) is not None

    async def _last_checks(self, one: Neighbour, witnesses: list[Neighbour]) -> Reason | None:
        if await self._echoes(one):
            return Reason.ABOUT_ASKER
        if await self._is_objected_to(one, witnesses):
            return Reason.REPORTED_WRONG
        return await search.recheck(self.parts, self.request, one, self.grace)

    @property
    def _query(self) -> str:
        return self.request.question.query

    def _nearness(self, one: Neighbour) -> float:
        return (one.cosine + shared_spelling(one.wording.query, self._query)) / 2

    def _support(
        self, one: Neighbour, witnesses: list[Neighbour], rivals: list[Neighbour]
    ) -> float:
        if not witnesses:
            return 0.0
        near = self._nearness
        return evidence.support(near(one), [*map(near, witnesses)], [*map(near, rivals)])

    def _related(
        self, witnesses: list[Neighbour], rivals: list[Neighbour]
    ) -> dict[Neighbour, Relation]:
        return {one: "witness" if one in witnesses else "rival" for one in (*witnesses, *rivals)}

    def _is_remote(self, one: Neighbour, rivals: list[Neighbour]) -> bool:
        lead = one.cosine - (rivals[0].cosine if rivals else MIN_SIMILARITY)
        return not is_promising(one.wording.query, self._query, one.cosine, lead)

    def _optional_veto(self, one: Neighbour) -> Reason | None:
        for reason, differ in _OPTIONAL_GUARDS.items():
            if is_guarded(self.request, reason) and differ(one.wording.query, self._query):
                return reason
        return None

    def _is_crowded(self, one: Neighbour, rivals: list[Neighbour], support: float) -> bool:
        floor, language = evidence.rival_floor(one.cosine), self.request.key.audience.language
        close = [rival.wording.query for rival in rivals if rival.cosine >= floor]
        # The guards are run only if they could change the outcome.
        return evidence.is_crowded(len(close), support) and evidence.is_crowded(
            sum(veto(text, self._query, language) is None for text in close), support
        )

    async def _judge(self, one: Neighbour) -> Verdict:
        audience = self.request.key.audience
        with self.parts.metrics.stage(audience.tenant, "judge"):
            verdict = await self.parts.matcher.verify(
                audience, one.wording.query, self._query, one.cosine
            )
        self._judged += verdict.veto is None
        return verdict

    async def _with_witnesses(
        self, one: Neighbour, judged: float, witnesses: list[Neighbour], support: float
    ) -> float:
        """While the outcome is in doubt, the judge also reads the nearest witnesses."""
        verdicts = [(self._nearness(one), judged)]
        for witness in sorted(witnesses, key=self._nearness, reverse=True):
            settled = evidence.is_settled(evidence.confidence(verdicts, support), self.threshold)
            if settled or self._judged >= self.parts.judged:
                break
            if witness not in self._outcomes and (verdict := await self._judge(witness)).confidence:
                verdicts.append((self._nearness(witness), verdict.confidence))
        return evidence.confidence(verdicts, support)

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
            if vector and (similarity(vector, self.vector) + spelling) / 2 > self._nearness(one):
                return True
        return False
