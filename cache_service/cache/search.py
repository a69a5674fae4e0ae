"""Reads the stored questions that a lookup chooses among."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from cache_service.cache.parts import Parts
from cache_service.core.admission import is_guarded, not_reusable, not_servable
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import marks_against
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import Candidate, Match
from cache_service.matching.matcher import Reading, similarity

MIN_SIMILARITY = 0.15
"""Below this cosine a stored question is not a candidate. Thresholds are tuned with it in force."""

_RANK = {None: 0, Reason.EXPIRED: 1, Reason.STALE: 2, Reason.DOCUMENTS: 3}


@dataclass(frozen=True, slots=True, eq=False)
class Neighbour:
    wording: Entry
    """The stored question that is compared. It is `entry`, or a further wording of it."""
    entry: Entry
    refusal: Reason | None
    cosine: float = 1.0

    def candidate(self, reason: Reason, confidence: float | None = None) -> Candidate:
        if reason is Reason.DOCUMENTS:
            return Candidate(reason, None, None, None)
        return Candidate(reason, self.entry.id, self.wording.query, self.cosine, confidence)

    def hit(self, kind: Literal["exact", "semantic"], confidence: float) -> "Hit":
        return Hit(
            self.entry, self.wording, Match(kind, self.wording.query, self.cosine, confidence)
        )


class Hit(NamedTuple):
    entry: Entry
    wording: Entry
    match: Match


async def read(
    parts: Parts, tenant: str, questions: Collection[str], documents: Collection[str] = ()
) -> Snapshot:
    """The entries of these questions, with those that any of them is a wording of."""
    seen = await parts.ledger.read(tenant, questions=questions, documents=documents)
    if more := {entry.wording_of for entry in seen.entries if entry.wording_of} - {*questions}:
        return await parts.ledger.read(tenant, questions={*questions, *more}, documents=documents)
    return seen


def exact(request: CacheRequest, snapshot: Snapshot, now: float) -> Neighbour | None:
    """The question's own entry or wording, whichever may be served and is newer."""
    found = _best_entries(request, snapshot, now)
    own = [found[question] for question in request.exact_keys if question in found]
    return min(own, key=lambda one: (_RANK[one.refusal], -one.wording.created), default=None)


async def neighbours(
    parts: Parts, request: CacheRequest, reading: Reading, grace: float
) -> list[Neighbour]:
    """Nearest first. The index only names questions; entries and scores come from the ledger."""
    if (vector := reading.vector) is None:
        return []
    if parts.index.cursor is None:
        raise UnavailableError("index", "waiting to be rebuilt")
    near = await parts.index.search(request.key.partition, vector, parts.candidates, MIN_SIMILARITY)
    if not (others := set(near) - {*request.exact_keys}):
        return []
    snapshot, embedder = await read(parts, request.tenant, others), parts.matcher.embedder
    scored = [
        replace(
            found,
            cosine=similarity(found.wording.vector, vector),
            refusal=found.refusal or _kind_refusal(parts, request, reading, found.entry),
        )
        for question, found in _best_entries(request, snapshot, parts.clock() - grace).items()
        if question in others
        and found.wording.vector is not None
        and found.wording.embedder == embedder.manifest.identity
    ]
    return sorted((n for n in scored if n.cosine >= MIN_SIMILARITY), key=lambda n: -n.cosine)


async def recheck(
    parts: Parts, request: CacheRequest, chosen: Neighbour, grace: float
) -> Reason | None:
    """Judging takes time, and a revision, purge or report may have come meanwhile."""
    both, query = (chosen.entry, chosen.wording), request.question.query
    audiences = {request.key.audience, request.caller or request.key.audience}
    marks = {m for e in both for one in audiences for m in marks_against(one, e.query, query)}
    questions = {entry.key.question for entry in both}
    snapshot = await parts.ledger.read(request.tenant, questions=questions, pairs=marks)
    if snapshot.reported:
        return Reason.REPORTED_WRONG
    if not {entry.id for entry in both} <= {current.id for current in snapshot.entries}:
        return Reason.STALE
    return not_servable(request, chosen.entry, snapshot, parts.clock() - grace)


def _best_entries(request: CacheRequest, snapshot: Snapshot, now: float) -> dict[str, Neighbour]:
    """For each question, its newest entry that may be served, or else its nearest miss."""
    best: dict[str, Neighbour] = {}
    for entry in sorted(snapshot.entries, key=lambda entry: entry.wording_of is not None):
        found = Neighbour(entry, entry, not_servable(request, entry, snapshot, now))
        if found.refusal not in _RANK:
            continue
        if entry.wording_of is not None:
            if (answered := best.get(entry.wording_of)) is None:
                continue
            found = Neighbour(entry, answered.entry, answered.refusal or found.refusal)
        held = best.get(entry.key.question)
        if held is None or _RANK[found.refusal] < _RANK[held.refusal]:
            best[entry.key.question] = found
    return best


def _kind_refusal(
    parts: Parts, request: CacheRequest, reading: Reading, entry: Entry
) -> Reason | None:
    kinds = reading.kinds | parts.reuse.kinds_of(entry)
    if Reason.WORDING in kinds and is_guarded(request, Reason.WORDING):
        return Reason.WORDING
    return not_reusable(request, kinds, entry, parts.clock())
