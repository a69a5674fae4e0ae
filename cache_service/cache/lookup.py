"""A lookup, from a request to a hit or a miss. `find` names the stages in their order."""

from dataclasses import dataclass, field, replace

from cache_service.cache import search
from cache_service.cache.parts import Parts
from cache_service.cache.search import Hit
from cache_service.core import admission
from cache_service.core.entries import Snapshot
from cache_service.core.errors import UnavailableError
from cache_service.core.feedback import Review
from cache_service.core.lease import VOID_LEASE, issue_lease
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import Candidate, LookupResult


@dataclass(slots=True)
class Finding:
    """What a lookup has learnt so far. A fault at a later stage leaves it standing."""

    threshold: float
    reason: Reason = Reason.UNAVAILABLE
    snapshot: Snapshot | None = None
    candidates: list[Candidate] = field(default_factory=list)
    hit: Hit | None = None
    """In shadow mode, the hit that there would have been."""


async def find(
    parts: Parts, request: CacheRequest, *, just_read: Snapshot | None = None, grace: float = 0
) -> Finding:
    """Decide a lookup, and record nothing. Entries count as fresh for `grace` seconds longer.

    `just_read` spares the first read, if nothing has been awaited since it was made.
    """
    tuned = parts.policies.thresholds(request.tenant).of(request.key.audience.language)
    found = Finding(
        max(tuned, request.rules.min_confidence, request.min_confidence), snapshot=just_read
    )
    try:
        found.reason = admission.bypass(request) or await _stages(parts, request, found, grace)
    except UnavailableError as error:
        parts.faults.note(error)
    return found


async def _stages(parts: Parts, request: CacheRequest, found: Finding, grace: float) -> Reason:
    question, timed = request.question, parts.metrics.stage
    with timed(request.tenant, "exact"):
        snapshot = found.snapshot = found.snapshot or await search.read(parts, request)
        found.candidates, found.hit = search.exact(request, snapshot, parts.clock() - grace)
    if found.hit and not grace:
        return Reason.EXACT

    if found.hit or request.rules.mode != "exact":
        with timed(request.tenant, "embed"):
            reading = await parts.matcher.read(request.key.audience, question.query)
        use: admission.Use = "serve_expired" if grace else "serve"
        if refusal := admission.not_reusable(request, use, personal=reading.personal):
            return refusal
        if found.hit:
            return Reason.EXACT
        if reading.vector is not None:
            with timed(request.tenant, "search"):
                near = await search.neighbours(parts, request, reading.vector, grace)
            weighed, found.hit = await search.weigh(parts, request, near, found.threshold, grace)
            found.candidates += weighed
            if found.hit:
                return Reason.SEMANTIC if request.rules.mode == "semantic" else Reason.SHADOW
            return _why_missed(request, snapshot, found, Reason.NO_CANDIDATE)
    return _why_missed(request, snapshot, found, Reason.EXACT_ONLY)


def _why_missed(request: CacheRequest, seen: Snapshot, found: Finding, otherwise: Reason) -> Reason:
    if admission.lists_old_version(request, seen.states):
        return Reason.STALE
    return found.candidates[0].reason if found.candidates else otherwise


async def look_up(
    parts: Parts, request: CacheRequest, just_read: Snapshot | None = None
) -> LookupResult:
    """A lookup that is traffic: it is counted, traced, and its match is kept for review."""

    async def recorded() -> LookupResult:
        found = await find(parts, request, just_read=just_read)
        if found.hit and found.snapshot and found.reason in (Reason.SEMANTIC, Reason.SHADOW):
            with parts.faults.tolerated():
                await parts.reviews.add(_review(parts, request, found.hit), found.snapshot)
        result = result_of(parts, request, found)
        if result.entry_id is not None:
            parts.hits.add(request.tenant, result.entry_id)
        return result

    return await parts.metrics.observe(request.question, recorded())


async def look_up_expired(parts: Parts, request: CacheRequest) -> LookupResult | None:
    """For when every backend is down: only expiry is relaxed, by the tenant's `stale_if_error`."""
    found = await find(parts, request, grace=request.rules.stale_if_error)
    result = result_of(parts, request, found)
    return replace(result, reason=Reason.STALE_IF_ERROR) if result.hit else None


def result_of(parts: Parts, request: CacheRequest, found: Finding) -> LookupResult:
    now, candidates = parts.clock(), tuple(found.candidates)
    miss = LookupResult(
        reason=found.reason,
        language=request.key.audience.language,
        threshold=found.threshold,
        candidates=candidates,
    )
    if found.hit is None or found.reason not in (Reason.EXACT, Reason.SEMANTIC):
        lease = issue_lease(request.key, found.snapshot, now) if found.snapshot else VOID_LEASE
        return replace(miss, lease=lease)
    entry, match = found.hit
    age, ttl = max(0.0, now - entry.created), entry.expires - now
    return replace(miss, answer_json=entry.answer, entry_id=entry.id, age=age, ttl=ttl, match=match)


def _review(parts: Parts, request: CacheRequest, hit: Hit) -> Review:
    (entry, match), served = hit, request.rules.mode == "semantic"
    pair, scores = (entry.query, request.question.query), (match.similarity, match.confidence)
    return Review(request.key.audience, entry.id, *pair, *scores, served, parts.clock())
