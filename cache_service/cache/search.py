"""The stages of a lookup that choose among stored questions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cache_service.cache.parts import Parts
from cache_service.core.admission import is_guarded, not_reusable, not_servable
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import pair_of
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import Candidate, Match
from cache_service.matching.guards.language import languages_differ
from cache_service.matching.guards.people import names_differ
from cache_service.matching.guards.vetoes import veto
from cache_service.matching.matcher import Reading, similarity
from cache_service.matching.prefilter import is_promising

MIN_SIMILARITY = 0.3
"""Below this cosine a stored question is not a candidate. Thresholds are tuned with it in force."""

_MAX_RIVALS = 6
_RIVAL_RATIO, _RIVAL_GAP = 3, 0.15
_RANK = {None: 0, Reason.EXPIRED: 1, Reason.STALE: 2, Reason.DOCUMENTS: 3}

Hit = tuple[Entry, Match]


class Neighbour(NamedTuple):
    cosine: float
    entry: Entry
    refusal: Reason | None

    def candidate(self, reason: Reason) -> Candidate:
        if reason is Reason.DOCUMENTS:
            return Candidate(reason, None, None, None)
        return Candidate(reason, self.entry.id, self.entry.query, self.cosine)


async def read(parts: Parts, request: CacheRequest) -> Snapshot:
    listed = request.question.documents or ()
    return await parts.ledger.read(
        request.tenant, questions=[request.key.question], documents=listed
    )


def exact(
    request: CacheRequest, snapshot: Snapshot, now: float
) -> tuple[list[Candidate], Hit | None]:
    found = _best_entries(request, snapshot, now).get(request.key.question)
    if found is None:
        return [], None
    entry, refusal = found
    if refusal is not None:
        return [Neighbour(1.0, entry, refusal).candidate(refusal)], None
    chosen = Candidate(Reason.EXACT, entry.id, entry.query, 1.0, 1.0)
    return [chosen], (entry, Match("exact", entry.query, 1.0, 1.0))


async def neighbours(
    parts: Parts, request: CacheRequest, reading: Reading, grace: float
) -> list[Neighbour]:
    """Nearest first. The index only names questions; entries and scores come from the ledger."""
    if (vector := reading.vector) is None:
        return []
    if parts.index.cursor is None:
        raise UnavailableError("index", "waiting to be rebuilt")
    near = await parts.index.search(request.key.partition, vector, parts.candidates, MIN_SIMILARITY)
    if not (others := set(near) - {request.key.question}):
        return []
    snapshot = await parts.ledger.read(request.tenant, questions=others)
    embedder = parts.matcher.embedder.manifest.identity
    scored = [
        Neighbour(
            similarity(entry.vector, vector),
            entry,
            refusal or _kind_refusal(parts, request, reading, entry),
        )
        for entry, refusal in _best_entries(request, snapshot, parts.clock() - grace).values()
        if entry.vector is not None and entry.embedder == embedder
    ]
    return sorted((n for n in scored if n.cosine >= MIN_SIMILARITY), key=lambda n: -n.cosine)


async def weigh(
    parts: Parts, request: CacheRequest, near: Sequence[Neighbour], threshold: float, grace: float
) -> tuple[list[Candidate], Hit | None]:
    """The nearest that stands out, and passes the guards, the judge and the recheck."""
    seen: list[Candidate] = []
    hit, budget, query = None, parts.judged, request.question.query
    for neighbour in near:
        cosine, entry, refusal = neighbour
        confidence = None
        if refusal or hit or not budget:
            reason = refusal or Reason.NOT_JUDGED
        elif _is_remote(neighbour, near, query):
            reason, budget = Reason.NO_CANDIDATE, budget - 1
        elif veto_ := _name_or_language(request, entry.query):
            reason = veto_
        elif _is_crowded(cosine, near, query, request.key.audience.language):
            # Those further off are no less crowded.
            reason, budget = Reason.AMBIGUOUS, 0
        else:
            with parts.metrics.stage(request.tenant, "judge"):
                verdict = await parts.matcher.verify(request.key.audience, entry.query, query)
            budget -= verdict.veto is None
            reason, confidence = verdict.veto or Reason.LOW_CONFIDENCE, verdict.confidence
            if confidence is not None and confidence >= threshold:
                if is_guarded(request, Reason.ABOUT_ASKER) and await parts.reuse.echoes(
                    entry, query
                ):
                    reason, confidence = Reason.ABOUT_ASKER, None
                elif (
                    reason := await recheck(parts, request, entry, grace) or Reason.SEMANTIC
                ) is Reason.SEMANTIC:
                    hit = entry, Match("semantic", entry.query, cosine, confidence)
        seen.append(replace(neighbour.candidate(reason), confidence=confidence))
    return seen, hit


async def recheck(parts: Parts, request: CacheRequest, entry: Entry, grace: float) -> Reason | None:
    """Judging takes time, and a revision, purge or report may have come meanwhile."""
    pair = pair_of(entry.query, request.question.query)
    snapshot = await parts.ledger.read(request.tenant, questions=[entry.key.question], pairs=[pair])
    if snapshot.reported:
        return Reason.REPORTED_WRONG
    if all(current.id != entry.id for current in snapshot.entries):
        return Reason.STALE
    return not_servable(request, entry, snapshot, parts.clock() - grace)


def _best_entries(
    request: CacheRequest, snapshot: Snapshot, now: float
) -> dict[str, tuple[Entry, Reason | None]]:
    """For each question, its newest entry that may be served, or else its nearest miss."""
    best: dict[str, tuple[Entry, Reason | None]] = {}
    for entry in snapshot.entries:
        reason = not_servable(request, entry, snapshot, now)
        held = best.get(entry.key.question)
        if reason in _RANK and (held is None or _RANK[reason] < _RANK[held[1]]):
            best[entry.key.question] = entry, reason
    return best


def _kind_refusal(
    parts: Parts, request: CacheRequest, reading: Reading, entry: Entry
) -> Reason | None:
    kinds = reading.kinds | parts.reuse.kinds_of(entry)
    if Reason.WORDING in kinds and is_guarded(request, Reason.WORDING):
        return Reason.WORDING
    return not_reusable(request, kinds, entry, parts.clock())


def _name_or_language(request: CacheRequest, stored: str) -> Reason | None:
    guards = {Reason.DIFFERENT_NAME: names_differ, Reason.DIFFERENT_LANGUAGE: languages_differ}
    on = (reason for reason in guards if is_guarded(request, reason))
    return next((reason for reason in on if guards[reason](stored, request.question.query)), None)


def _is_remote(neighbour: Neighbour, near: Iterable[Neighbour], query: str) -> bool:
    others = (other.cosine for other in near if other is not neighbour and not other.refusal)
    lead = neighbour.cosine - next(others, MIN_SIMILARITY)
    return not is_promising(neighbour.entry.query, query, neighbour.cosine, lead)


def _is_crowded(cosine: float, near: Iterable[Neighbour], query: str, language: str) -> bool:
    """Whether too many stored questions are about as near as a candidate with this cosine.

    A threshold bounds the judge's errors on one pair. Among many close questions some wrong one
    is likely to pass, so a candidate must also stand out from the rest.
    """
    floor = max(1 - _RIVAL_RATIO * (1 - cosine), cosine - _RIVAL_GAP)
    rivals = [other.entry for other in near if not other.refusal and other.cosine >= floor]
    return len(rivals) > _MAX_RIVALS and (
        sum(veto(rival.query, query, language) is None for rival in rivals) > _MAX_RIVALS
    )
