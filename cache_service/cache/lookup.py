"""A lookup, from a request to a hit or a miss. `find` names the stages in their order."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from cache_service.cache import refereeing, search, sharing
from cache_service.cache.parts import Parts
from cache_service.cache.search import Hit, Neighbour
from cache_service.cache.weighing import Weighing
from cache_service.core import admission
from cache_service.core.entries import Snapshot
from cache_service.core.errors import BusyError, UnavailableError
from cache_service.core.feedback import Review
from cache_service.core.lease import VOID_LEASE, issue_lease
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import Candidate, LookupResult, weighed
from cache_service.matching.matcher import Reading
from cache_service.telemetry.logs import note

_UNREAD = Reading(None, frozenset())


@dataclass(slots=True)
class Finding:
    """What a lookup has learnt so far. A fault at a later stage leaves it standing."""

    threshold: float
    grace: float
    snapshot: Snapshot | None
    is_traffic: bool = False
    reason: Reason = Reason.UNAVAILABLE
    reading: Reading = _UNREAD
    neighbours: Sequence[Neighbour] = ()
    candidates: list[Candidate] = field(default_factory=list)
    hit: Hit | None = None
    """In shadow mode, the hit that there would have been."""


async def find(
    parts: Parts,
    request: CacheRequest,
    *,
    just_read: Snapshot | None = None,
    grace: float = 0,
    is_traffic: bool = False,
) -> Finding:
    """Decide a lookup, and record nothing. A stage that gives a reason ends it.

    Entries count as fresh for `grace` seconds longer. `just_read` spares the first read, if nothing
    has been awaited since it was made. Only traffic goes to a referee, whose verdict is kept, and
    only under its own key. That key also gives the reason for a miss.
    """
    found = await _find_under(parts, request, just_read, grace, is_traffic=is_traffic)
    for further in request.also:
        if found.reason in (Reason.EXACT, Reason.SEMANTIC, Reason.UNAVAILABLE):
            break
        asked = replace(further, caller=request.key.audience)
        if (wider := await _find_under(parts, asked, None, grace, is_traffic=False)).hit:
            found = wider
    return found


async def _find_under(
    parts: Parts,
    request: CacheRequest,
    just_read: Snapshot | None,
    grace: float,
    *,
    is_traffic: bool,
) -> Finding:
    tuned = parts.policies.thresholds(request.tenant).of(request.key.audience.language)
    tuned = max(tuned, parts.tightened.get(request.tenant, 0.0))
    found = Finding(
        max(tuned, request.rules.min_confidence, request.min_confidence),
        grace,
        # What was left out of the key is weighed first, and that takes time.
        None if request.omitted.lines or request.omitted.questions else just_read,
        is_traffic,
    )
    try:
        found.reason = (
            admission.bypass(request)
            or await sharing.needs_omitted(parts, request)
            or await _match_exactly(parts, request, found)
            or await _embed(parts, request, found)
            or await _find_neighbours(parts, request, found)
            or await _weigh(parts, request, found)
            or _why_missed(request, found, Reason.NO_CANDIDATE)
        )
    except BusyError:
        found.reason = Reason.BUSY
    except UnavailableError as error:
        parts.faults.note(error)
    return found


async def _match_exactly(parts: Parts, request: CacheRequest, found: Finding) -> Reason | None:
    with parts.metrics.stage(request.tenant, "exact"):
        listed = request.question.documents or ()
        found.snapshot = found.snapshot or await search.read(
            parts, request.tenant, request.exact_keys, listed
        )
        own = search.exact(request, found.snapshot, parts.clock() - found.grace)
    if own is None or own.refusal:
        found.candidates = [own.candidate(own.refusal)] if own and own.refusal else []
        exact_only = admission.exact_only(request)
        return exact_only and _why_missed(request, found, exact_only)
    kinds = parts.reuse.kinds_of(own.entry)
    refusal = admission.not_reusable(request, kinds, own.entry, parts.clock())
    # The exact tier folds spacing and a last question mark, which may be the very subject.
    if refusal is None and own.wording.query != request.question.query:
        refusal = await sharing.about_wording(parts, request, kinds)
    # A wording may have been reported wrong, and reading a system prompt takes time.
    awaited = request.prompt.system and own.wording.query != request.question.query
    if refusal is None and (awaited or own.wording is not own.entry):
        refusal = await search.recheck(parts, request, own, found.grace)
    found.candidates = [own.candidate(refusal or Reason.EXACT, None if refusal else 1.0)]
    found.hit = None if refusal else own.hit("exact", 1.0)
    return refusal or Reason.EXACT


async def _embed(parts: Parts, request: CacheRequest, found: Finding) -> Reason | None:
    with parts.metrics.stage(request.tenant, "embed"):
        found.reading = await parts.matcher.read(request.key.audience, request.question.query)
    return admission.never_served(request, found.reading.kinds)


async def _find_neighbours(parts: Parts, request: CacheRequest, found: Finding) -> Reason | None:
    if found.reading.vector is None:
        return _why_missed(request, found, Reason.EXACT_ONLY)
    with parts.metrics.stage(request.tenant, "search"):
        found.neighbours = await search.neighbours(parts, request, found.reading, found.grace)
    # Only now, so that a system prompt that changes with each request is never read.
    if found.neighbours and await sharing.about_wording(parts, request, found.reading.kinds):
        return _why_missed(request, found, Reason.WORDING)
    return None


async def _weigh(parts: Parts, request: CacheRequest, found: Finding) -> Reason | None:
    vector = found.reading.vector or b""
    weighing = Weighing(parts, request, vector, found.neighbours, found.threshold, found.grace)
    found.hit = await weighing.choose()
    found.candidates += weighing.candidates
    if found.hit is None:
        return await refereeing.consult(weighing, found) if found.is_traffic else None
    return Reason.SEMANTIC if request.rules.mode == "semantic" else Reason.SHADOW


def _why_missed(request: CacheRequest, found: Finding, otherwise: Reason) -> Reason:
    if admission.never_stored(request, found.reading.kinds & {Reason.TIME_BOUND}):
        return Reason.TIME_BOUND
    if found.snapshot and admission.lists_old_version(request, found.snapshot.states):
        return Reason.STALE
    # These would say that no answer can be stored, and they are true only of the neighbour.
    own = (c.reason for c in weighed(found.candidates) if c.reason not in admission.NEVER_STORED)
    return next(own, otherwise)


async def look_up(
    parts: Parts, request: CacheRequest, just_read: Snapshot | None = None
) -> LookupResult:
    """A lookup that is traffic: it is counted, traced, and its match is kept for review."""

    async def recorded() -> LookupResult:
        found = await find(parts, request, just_read=just_read, is_traffic=True)
        if found.hit and found.snapshot and found.reason in (Reason.SEMANTIC, Reason.SHADOW):
            with parts.faults.tolerated():
                await parts.reviews.add(_review(parts, request, found.hit), found.snapshot)
        result = result_of(parts, request, found)
        note(partition=(found.hit.entry if found.hit else request).key.partition)
        if result.hit and found.hit:
            # A wording that is in use must not be the first to be evicted either.
            for used in {found.hit.entry.id, found.hit.wording.id}:
                parts.hits.add(request.tenant, used)
        elif found.snapshot:
            parts.misses.add(request, result, found.snapshot)
        return result

    return await parts.metrics.observe(request.question, recorded())


async def try_request(parts: Parts, request: CacheRequest) -> LookupResult:
    """A lookup that is not traffic, so nothing counts or reviews it."""
    return result_of(parts, request, await find(parts, request))


async def look_up_expired(parts: Parts, request: CacheRequest) -> LookupResult | None:
    """For when every backend is down: only expiry is relaxed, by the tenant's `stale_if_error`."""
    found = await find(parts, request, grace=request.rules.stale_if_error)
    result = result_of(parts, request, found)
    return replace(result, reason=Reason.STALE_IF_ERROR) if result.hit else None


def result_of(parts: Parts, request: CacheRequest, found: Finding) -> LookupResult:
    now = parts.clock()
    result = partial(
        LookupResult,
        reason=found.reason,
        language=request.key.audience.language,
        threshold=found.threshold,
        candidates=tuple(found.candidates),
    )
    if found.hit is None or found.reason not in (Reason.EXACT, Reason.SEMANTIC):
        lease = issue_lease(request.key, found.snapshot, now) if found.snapshot else VOID_LEASE
        return result(lease=lease)
    entry, _, match = found.hit
    age, ttl = max(0.0, now - entry.created), entry.expires - now
    return result(answer_json=entry.answer, entry_id=entry.id, age=age, ttl=ttl, match=match)


def _review(parts: Parts, request: CacheRequest, hit: Hit) -> Review:
    (entry, _, match), served = hit, request.rules.mode == "semantic"
    pair, scores = (entry.query, request.question.query), (match.similarity, match.confidence)
    return Review(request.key.audience, entry.id, *pair, *scores, served, parts.clock())
