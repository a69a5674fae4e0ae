"""The reading half of the driver: from a question to its key, and on to a hit or a miss."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from cache_service.core.documents import (
    EVERY_DOCUMENT,
    UNKNOWN,
)
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.feedback import Review
from cache_service.core.language import normalise_language
from cache_service.core.lease import VOID_LEASE, issue_lease
from cache_service.core.policy import TenantRules
from cache_service.core.question import Key, Question, digest, key_of
from cache_service.core.reasons import Reason
from cache_service.core.results import Candidate, LookupResult, Match
from cache_service.core.text import normalise
from cache_service.core.trial import Trial
from cache_service.matching.detect import detect_language
from cache_service.matching.matcher import Precedent
from cache_service.matching.policy import Policies
from cache_service.metrics import Metrics
from cache_service.search import Finding, SemanticSearch, cites_old_version, find_exact, follow
from cache_service.upkeep import Upkeep


class ProxyQuestion(Question):
    """A question from the proxy. No context that another caller sends reaches its partitions."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Reservation:
    """What the proxy needs to know before it pays for an answer."""

    lease: str
    answered: bool
    """Whether the exact tier has an answer now."""
    flight: str | None
    """Equal for requests that one answer would serve. None if no answer could be served."""
    snapshot: Snapshot


class Lookups:
    def __init__(
        self,
        *,
        tenants: Mapping[str, TenantRules],
        search: SemanticSearch,
        policies: Policies,
        upkeep: Upkeep,
        metrics: Metrics,
    ) -> None:
        self._tenants = tenants
        self._search = search
        self._ledger = search.ledger
        self._matcher = search.matcher
        self._clock = search.clock
        self._policies = policies
        self._upkeep = upkeep
        self._metrics = metrics

    @property
    def clock(self) -> Callable[[], float]:
        return self._clock

    def _rules(self, tenant: str) -> TenantRules:
        if tenant not in self._tenants:
            raise InvalidInputError("tenant", "is not in the settings")
        return self._tenants[tenant]

    def key(self, question: Question) -> Key:
        """The question's partition and exact-match key, with its language settled."""
        if isinstance(question, Trial) and question.key is not None:
            return question.key
        proxied = isinstance(question, ProxyQuestion)
        fields = question.query, [*question.scope], question.language, question.context, proxied
        name = question.tenant, question.user, digest(*fields)
        if (key := self._matcher.keys.get(name)) is None:
            key = key_of(question, self._language(question))
            if proxied:
                partition, exact = digest("proxy", key.partition), digest("proxy", key.question)
                key = Key(key.audience, partition, exact)
            self._matcher.keys[name] = key
        return key

    def _language(self, question: Question) -> str:
        rules = self._rules(question.tenant)
        if question.language is not None:
            return normalise_language(question.language)
        return detect_language(normalise(question.query), rules.languages, rules.default_language)

    def _admit(self, question: Question) -> tuple[Key, TenantRules]:
        rules = self._rules(question.tenant)
        exempt = question.tools or isinstance(question, Trial)
        if rules.require_documents and question.documents is None and not exempt:
            raise InvalidInputError(
                "documents", "is required for this tenant; map each document's id to its version"
            )
        return self.key(question), rules

    async def lookup(self, question: Question, *, min_confidence: float = 0.0) -> LookupResult:
        """Find an answer that is allowed, current, and an answer to this question."""
        return await self._metrics.watch(question, self._lookup(question, min_confidence, True))

    async def lookup_briefly(
        self, question: Question, *, min_confidence: float, just_read: Snapshot | None = None
    ) -> LookupResult:
        """The same for callers that show no `candidates`: a repeated paraphrase skips the search.

        `just_read` is the snapshot of a reservation, if nothing has been awaited since it was made.
        """
        lookup = self._lookup(question, min_confidence, False, just_read)
        return await self._metrics.watch(question, lookup)

    def _threshold(self, key: Key, rules: TenantRules, min_confidence: float) -> float:
        tuned = self._policies.thresholds(key.audience.tenant).of(key.audience.language)
        return max(tuned, rules.min_confidence, min_confidence)

    async def _lookup(
        self,
        question: Question,
        min_confidence: float,
        explain: bool,
        snapshot: Snapshot | None = None,
    ) -> LookupResult:
        if not 0 <= min_confidence <= 1:
            raise InvalidInputError("min_confidence", "must be from 0 to 1")
        key, rules = self._admit(question)
        threshold, language = self._threshold(key, rules, min_confidence), key.audience.language
        reason, lease, known = Reason.TOOLS, VOID_LEASE, Finding([])
        if not question.tools:
            try:
                recall = not (explain or snapshot) and rules.mode == "semantic"
                precedent = self._search.precedent(question, key, threshold) if recall else None
                with self._metrics.stage(question.tenant, "exact"):
                    snapshot = snapshot or await self._read(question, key, precedent)
                    known = find_exact(question, key, snapshot, self._clock())
                hit = known.hit
                if precedent and not hit:
                    hit = follow(precedent, question, key, snapshot, self._clock())
                if hit:
                    return self._serve(question, *hit, threshold, known.candidates)
                lease = issue_lease(key, snapshot, self._clock())
                reason, found = await self._by_meaning(question, key, snapshot, threshold, known)
                if reason is Reason.SEMANTIC and found.hit:
                    return self._serve(question, *found.hit, threshold, found.candidates)
                known = found
            except UnavailableError as error:
                self._upkeep.note_fault(error)
                reason = Reason.UNAVAILABLE
        return LookupResult(
            reason=reason,
            language=language,
            lease=lease,
            threshold=threshold,
            candidates=tuple(known.candidates),
        )

    async def _read(
        self, question: Question, key: Key, precedent: Precedent | None = None
    ) -> Snapshot:
        """One read serves the exact tier and the precedent."""
        return await self._ledger.read(
            question.tenant,
            questions=(key.question, precedent.question) if precedent else (key.question,),
            documents=question.documents or (),
            pairs=(precedent.pair,) if precedent else (),
        )

    async def lookup_stale(self, question: Question, min_confidence: float) -> LookupResult | None:
        """A lookup in which only expiry is relaxed, by the tenant's `stale_if_error`."""
        key, rules = self._admit(question)
        reading = await self._matcher.read(key.audience, question.query)
        if reading.personal and rules.personal_guard:
            return None
        threshold = self._threshold(key, rules, min_confidence)
        search = replace(self._search, clock=lambda: self._clock() - rules.stale_if_error)
        snapshot = await self._read(question, key)
        hit = find_exact(question, key, snapshot, search.clock()).hit
        if hit is None and rules.mode == "semantic" and reading.vector is not None:
            hit = (await search.find(question, key, reading.vector, threshold, snapshot)).hit
        if hit is None:
            return None
        return replace(_result(*hit, self._clock(), threshold), reason=Reason.STALE_IF_ERROR)

    async def read_ahead(self, question: Question) -> None:
        """Embed a question that is about to be stored, so that the store need not wait for that."""
        with suppress(UnavailableError):
            await self._matcher.read(self.key(question).audience, question.query)

    async def reserve(self, question: Question, collections: Collection[str] = ()) -> Reservation:
        """One ledger read and no model. A revision or a purge changes the flight's name."""
        key, _ = self._admit(question)
        documents = question.documents
        cited = {*(documents or ()), *collections}
        names = sorted(cited | {EVERY_DOCUMENT}) if cited else []
        snapshot = await self._ledger.read(
            question.tenant, questions=[key.question], documents=names
        )
        changes = [(name, snapshot.states.get(name, UNKNOWN).changed) for name in names]
        flight = digest(key.question, documents, changes, snapshot.epoch, snapshot.last_purge)
        futile = documents == {} or cites_old_version(documents, snapshot)
        return Reservation(
            issue_lease(key, snapshot, self._clock()),
            answered=find_exact(question, key, snapshot, self._clock()).hit is not None,
            flight=None if futile else flight,
            snapshot=snapshot,
        )

    async def _by_meaning(
        self, question: Question, key: Key, snapshot: Snapshot, threshold: float, exact: Finding
    ) -> tuple[Reason, Finding]:
        rules = self._rules(question.tenant)
        finding, reason = Finding([]), Reason.EXACT_ONLY
        if rules.mode != "exact":
            with self._metrics.stage(question.tenant, "embed"):
                reading = await self._matcher.read(key.audience, question.query)
            if reading.personal and rules.personal_guard and question.user is None:
                return Reason.PERSONAL, exact
            if reading.vector is not None:
                finding = await self._search.find(
                    question, key, reading.vector, threshold, snapshot
                )
                reason = Reason.NO_CANDIDATE
        finding = replace(finding, candidates=[*exact.candidates, *finding.candidates])
        if finding.hit:
            entry, match = finding.hit
            scores, served = (match.similarity, match.confidence), rules.mode == "semantic"
            review = Review(
                key.audience, entry.id, entry.query, question.query, *scores, served, self._clock()
            )
            if not isinstance(question, Trial):
                is_noted = await self._upkeep.note_review(review, snapshot)
                # A repeat leaves no record, so only a match that has one may be repeated.
                if served and is_noted and finding.precedent:
                    self._search.remember(question, key, finding.precedent)
            reason = Reason.SEMANTIC if served else Reason.SHADOW
        elif cites_old_version(question.documents, snapshot):
            reason = Reason.STALE
        elif finding.candidates:
            reason = finding.candidates[0].reason
        return reason, finding

    def _serve(
        self,
        question: Question,
        entry: Entry,
        match: Match,
        threshold: float,
        candidates: Sequence[Candidate],
    ) -> LookupResult:
        if not isinstance(question, Trial):
            self._upkeep.note_hit(question.tenant, entry.id)
        return _result(entry, match, self._clock(), threshold, candidates)


def _result(
    entry: Entry, match: Match, now: float, threshold: float, candidates: Sequence[Candidate] = ()
) -> LookupResult:
    return LookupResult(
        reason=Reason(match.kind),
        language=entry.key.audience.language,
        answer_json=entry.answer,
        entry_id=entry.id,
        age=max(0.0, now - entry.created),
        ttl=entry.expires - now,
        match=match,
        threshold=threshold,
        candidates=tuple(candidates),
    )
