"""The two tiers of a lookup: the same text, and else a verified neighbour."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from cache_service.core.entries import Entry, Snapshot, refusal
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import pair_of
from cache_service.core.question import Key, Question, digest
from cache_service.core.reasons import Reason
from cache_service.core.results import Candidate, Match
from cache_service.matching.guards import veto
from cache_service.matching.matcher import Matcher, Precedent, similarity
from cache_service.matching.promise import is_promising
from cache_service.metrics import Metrics
from cache_service.storage.ports import Index, Ledger

MIN_SIMILARITY = 0.3
"""Below this cosine a stored question is not a candidate. Thresholds are tuned with it in force."""

_MAX_RIVALS = 6
_RIVAL_RATIO, _RIVAL_GAP = 3, 0.15

Neighbour = tuple[float, Entry, Reason | None]


@dataclass(frozen=True, slots=True)
class Finding:
    """The candidates considered, nearest first, and the one to serve if there is one."""

    candidates: list[Candidate]
    hit: tuple[Entry, Match] | None = None
    precedent: Precedent | None = None


def _choose(
    entries: Iterable[Entry], question: Question, key: Key, snapshot: Snapshot, now: float
) -> dict[str, tuple[Entry, Reason | None]]:
    """For each question, its newest entry that may be served, or else its nearest miss."""
    rank = {None: 0, Reason.EXPIRED: 1, Reason.STALE: 2, Reason.DOCUMENTS: 3}
    best: dict[str, tuple[Entry, Reason | None]] = {}
    for entry in entries:
        reason = refusal(entry, key, question.documents, snapshot, now)
        held = best.get(entry.key.question)
        if reason in rank and (held is None or rank[reason] < rank[held[1]]):
            best[entry.key.question] = entry, reason
    return best


def _candidate(entry: Entry, reason: Reason, cosine: float) -> Candidate:
    if reason is Reason.DOCUMENTS:
        return Candidate(reason, None, None, None)
    return Candidate(reason, entry.id, entry.query, cosine)


def find_exact(question: Question, key: Key, snapshot: Snapshot, now: float) -> Finding:
    found = _choose(snapshot.entries, question, key, snapshot, now).get(key.question)
    if found is None:
        return Finding([])
    entry, reason = found
    if reason is not None:
        return Finding([_candidate(entry, reason, 1.0)])
    chosen = Candidate(Reason.EXACT, entry.id, entry.query, 1.0, 1.0)
    return Finding([chosen], (entry, Match("exact", entry.query, 1.0, 1.0)))


def follow(
    precedent: Precedent, question: Question, key: Key, snapshot: Snapshot, now: float
) -> tuple[Entry, Match] | None:
    """The same match again, if it passes the checks that a first match gets after the judge."""
    choices = _choose(snapshot.entries, question, key, snapshot, now)
    if precedent.question not in choices or snapshot.reported or snapshot.clock != precedent.clock:
        return None
    entry, reason = choices[precedent.question]
    if reason is not None or entry.id != precedent.entry_id:
        return None
    return entry, Match("semantic", entry.query, precedent.similarity, precedent.confidence)


def _is_remote(cosine: float, entry: Entry, neighbours: Iterable[Neighbour], query: str) -> bool:
    others = (near for near, other, reason in neighbours if other is not entry and reason is None)
    return not is_promising(entry.query, query, cosine, cosine - next(others, MIN_SIMILARITY))


def _crowded(cosine: float, neighbours: Iterable[Neighbour], query: str, language: str) -> bool:
    """Whether too many stored questions are about as near as a candidate with this cosine.

    A threshold bounds the judge's errors on one pair. Among many close questions some wrong one
    is likely to pass, so a candidate must also stand out from the rest.
    """
    floor = max(1 - _RIVAL_RATIO * (1 - cosine), cosine - _RIVAL_GAP)
    rivals = [entry for near, entry, reason in neighbours if reason is None and near >= floor]
    return len(rivals) > _MAX_RIVALS and (
        sum(veto(rival.query, query, language) is None for rival in rivals) > _MAX_RIVALS
    )


@dataclass(frozen=True, kw_only=True)
class SemanticSearch:
    ledger: Ledger
    index: Index
    matcher: Matcher
    metrics: Metrics
    clock: Callable[[], float]
    candidates: int
    """How many neighbours to fetch."""
    judged: int
    """How many of them the judge may read. Those refused before the judge do not count."""

    async def find(
        self, question: Question, key: Key, vector: bytes, threshold: float, before: Snapshot
    ) -> Finding:
        """Serve the nearest stored question that passes every check."""
        seen: list[Candidate] = []
        hit = None
        budget, terms = self.judged, self._terms(question, key, threshold)
        with self.metrics.stage(question.tenant, "search"):
            neighbours = await self._neighbours(question, key, vector)
        for cosine, entry, reason in neighbours:
            candidate = _candidate(entry, reason or Reason.NOT_JUDGED, cosine)
            is_open = reason is None and budget and hit is None
            if is_open and _is_remote(cosine, entry, neighbours, question.query):
                candidate, budget = replace(candidate, reason=Reason.NO_CANDIDATE), budget - 1
            elif is_open and _crowded(cosine, neighbours, question.query, key.audience.language):
                # Those further off are no less crowded.
                candidate, budget = replace(candidate, reason=Reason.AMBIGUOUS), 0
            elif is_open:
                with self.metrics.stage(question.tenant, "judge"):
                    verdict = await self.matcher.verify(key.audience, entry.query, question.query)
                budget -= verdict.veto is None
                reason = verdict.veto or Reason.LOW_CONFIDENCE
                if verdict.confidence is not None and verdict.confidence >= threshold:
                    reason = await self._recheck(entry, question, key) or Reason.SEMANTIC
                    if reason is Reason.SEMANTIC:
                        hit = entry, Match("semantic", entry.query, cosine, verdict.confidence)
                candidate = replace(candidate, reason=reason, confidence=verdict.confidence)
            seen.append(candidate)
        if hit is None:
            return Finding(seen)
        entry, match = hit
        precedent = Precedent(
            terms,
            before.clock,
            entry.key.question,
            entry.id,
            pair_of(entry.query, question.query),
            match.similarity,
            match.confidence,
        )
        return Finding(seen, hit, precedent)

    def remember(self, question: Question, key: Key, precedent: Precedent) -> None:
        self.matcher.precedents[question.tenant, question.user, key.question] = precedent

    def precedent(self, question: Question, key: Key, threshold: float) -> Precedent | None:
        """The last search's match, if a new search would begin from the same facts."""
        known = self.matcher.precedents.get((question.tenant, question.user, key.question))
        return known if known and known.terms == self._terms(question, key, threshold) else None

    def _terms(self, question: Question, key: Key, threshold: float) -> tuple[object, ...]:
        """A new neighbour may be nearer than the match, or crowd it."""
        documents = None if question.documents is None else dict(question.documents)
        return digest(question.query, documents), threshold, self.index.edition(key.partition)

    async def _neighbours(self, question: Question, key: Key, vector: bytes) -> list[Neighbour]:
        """The index only names questions; their entries and scores come from the ledger."""
        if self.index.cursor is None:
            raise UnavailableError("index", "waiting to be rebuilt")
        near = await self.index.search(key.partition, vector, self.candidates, MIN_SIMILARITY)
        if not (others := set(near) - {key.question}):
            return []
        snapshot = await self.ledger.read(key.audience.tenant, questions=others)
        embedder = self.matcher.embedder.manifest.identity
        choices = _choose(snapshot.entries, question, key, snapshot, self.clock())
        scored = [
            (similarity(entry.vector, vector), entry, reason)
            for entry, reason in choices.values()
            if entry.vector is not None and entry.embedder == embedder
        ]
        return sorted((s for s in scored if s[0] >= MIN_SIMILARITY), key=lambda s: -s[0])

    async def _recheck(self, entry: Entry, question: Question, key: Key) -> Reason | None:
        """Judging takes time, and a revision, purge or report may have come meanwhile."""
        pair = pair_of(entry.query, question.query)
        snapshot = await self.ledger.read(
            key.audience.tenant, questions=[entry.key.question], pairs=[pair]
        )
        if snapshot.reported:
            return Reason.REPORTED_WRONG
        if all(current.id != entry.id for current in snapshot.entries):
            return Reason.STALE
        return refusal(entry, key, question.documents, snapshot, self.clock())


def cites_old_version(documents: Mapping[str, str | None] | None, snapshot: Snapshot) -> bool:
    """Whether the caller lists a document that has since been revised or deleted."""
    return any(
        (state := snapshot.states.get(name))
        and (state.deleted or (version and state.version and version != state.version))
        for name, version in (documents or {}).items()
    )
