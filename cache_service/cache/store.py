"""A store, from a request and its answer to an entry or a refusal."""

import json
import uuid

from cache_service.cache.parts import Parts
from cache_service.core import admission, limits
from cache_service.core.documents import EVERY_DOCUMENT, cite
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import InvalidInputError
from cache_service.core.lease import redeem_lease
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import StoreResult


async def store(
    parts: Parts, request: CacheRequest, answer: object, lease: str | None
) -> StoreResult:
    limits.check_json("answer", answer)
    if lease is None and None in (request.question.documents or {}).values():
        raise InvalidInputError(
            "documents", "has a null version; cite the version, or pass the lookup's lease"
        )
    refusal = admission.bypass(request) or await not_reusable(parts, request)
    result = StoreResult(refusal) if refusal else await _write(parts, request, answer, lease)
    parts.metrics.stores.labels(request.tenant, result.reason).inc()
    return result


async def not_reusable(parts: Parts, request: CacheRequest) -> Reason | None:
    """Why no answer to this request could be stored."""
    reading = await parts.matcher.read(request.key.audience, request.question.query)
    return admission.not_reusable(request, "store", personal=reading.personal)


async def _write(
    parts: Parts, request: CacheRequest, answer: object, lease: str | None
) -> StoreResult:
    body = json.dumps(answer, ensure_ascii=False, separators=(",", ":")).encode()
    reading = await parts.matcher.read(request.key.audience, request.question.query)
    await parts.hits.save()
    while True:
        snapshot, now = await read_cited(parts, request), parts.clock()
        entry = Entry(
            id=uuid.uuid4().hex,
            key=request.key,
            query=request.question.query,
            answer=body,
            citations=cite(request.question.documents or {}, request.collections, snapshot.states),
            epoch=snapshot.epoch,
            created=now,
            expires=now + (request.ttl or request.rules.ttl),
            embedder=parts.matcher.embedder.manifest.identity,
            vector=reading.vector,
        )
        refusal = admission.not_storable(request, entry, snapshot)
        if refusal is None and lease is not None:
            refusal = await lapsed(parts, request, lease, snapshot)
        if refusal:
            return StoreResult(refusal)
        if await parts.ledger.put(entry, snapshot, request.rules):
            await parts.update_index()
            return StoreResult(Reason.STORED, entry.id)


async def read_cited(parts: Parts, request: CacheRequest) -> Snapshot:
    cited = {*(request.question.documents or ()), *request.collections, EVERY_DOCUMENT}
    return await parts.ledger.read(request.tenant, documents=cited)


async def lapsed(parts: Parts, request: CacheRequest, lease: str, seen: Snapshot) -> Reason | None:
    """Why a lease no longer allows a store, given a `read_cited`."""
    since = redeem_lease(lease, request.key, seen, parts.clock())
    if isinstance(since, Reason):
        return since
    purges = (
        await parts.ledger.purges_since(request.tenant, since) if seen.last_purge > since else ()
    )
    citations = cite(request.question.documents or {}, request.collections, seen.states)
    return admission.overtaken(request, citations, since, seen.states, purges)
