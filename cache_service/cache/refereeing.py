"""The last stage of a lookup: a tenant's referee settles the likeliest doubtful candidate."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from cache_service.cache import search
from cache_service.cache.weighing import Weighing
from cache_service.core.reasons import Reason

if TYPE_CHECKING:
    from cache_service.cache.lookup import Finding

_DOUBTFUL = (Reason.LOW_CONFIDENCE, Reason.AMBIGUOUS)


@dataclass(frozen=True, slots=True)
class _Doubt:
    place: int
    confidence: float


async def consult(weighing: Weighing, found: "Finding") -> Reason | None:
    """The referee stands in for the threshold alone. Every other check still applies."""
    parts, request = weighing.parts, weighing.request
    referee = parts.referees.get(request.tenant)
    if not (referee and found.snapshot and request.may_teach and request.rules.mode == "semantic"):
        return None
    tightened = parts.tightened.get(request.tenant, 0.0)
    doubt = await _likeliest(weighing)
    if not doubt or doubt.confidence < max(
        referee.min_confidence, request.min_confidence, tightened
    ):
        return None
    one = weighing.near[doubt.place]
    if await weighing.is_barred(one) or not await referee.accepts(
        request, one.entry, found.snapshot
    ):
        return None
    refusal = await search.recheck(parts, request, one, weighing.grace)
    place = doubt.place - len(weighing.near)
    found.candidates[place] = replace(
        found.candidates[place], reason=refusal or Reason.SEMANTIC, confidence=doubt.confidence
    )
    if refusal:
        return refusal
    found.hit = one.hit("semantic", doubt.confidence)
    return Reason.SEMANTIC


async def _likeliest(weighing: Weighing) -> _Doubt | None:
    request, doubts, has_asked = weighing.request, [], False
    for place, candidate in enumerate(weighing.candidates):
        if candidate.reason not in _DOUBTFUL:
            continue
        if (confidence := candidate.confidence) is None and not has_asked:
            # A crowded candidate has met neither the judge nor the guards that run with it.
            one, has_asked = weighing.near[place], True
            pair = one.wording.query, request.question.query, one.cosine
            confidence = (
                await weighing.parts.matcher.verify(request.key.audience, *pair)
            ).confidence
        if confidence is not None:
            doubts.append(_Doubt(place, confidence))
    return max(doubts, key=lambda doubt: doubt.confidence, default=None)
