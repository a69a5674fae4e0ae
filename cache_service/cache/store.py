"""A store, from a request and its answer to an entry or a refusal."""

import json
import uuid
from collections.abc import Collection
from dataclasses import replace

from cache_service.cache import sharing
from cache_service.cache.apart import apart
from cache_service.cache.parts import Parts
from cache_service.core import admission, limits
from cache_service.core.documents import EVERY_DOCUMENT, cite
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import InvalidInputError
from cache_service.core.large import pieces, size_of
from cache_service.core.lease import redeem_lease
from cache_service.core.question import wording_key
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import StoreResult
from cache_service.core.text import normalise
from cache_service.matching.models.budget import never_skipped

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@never_skipped
async def store(
    parts: Parts,
    request: CacheRequest,
    answer: object,
    lease: str | None,
    wordings: Collection[str] = (),
) -> StoreResult:
    body = await apart(size_of(answer), _encoded, answer)
    limits.check_wordings(wordings)
    if lease is None and None in (request.question.documents or {}).values():
        raise InvalidInputError(
            "documents", "has a null version; cite the version, or pass the lookup's lease"
        )
    refusal = await never_stored(parts, request, body)
    entry = refusal or await _write(parts, request, body, lease)
    if isinstance(entry, Reason):
        result = StoreResult(entry)
    else:
        await add_wordings(parts, entry, wordings)
        result = StoreResult(Reason.STORED, entry.id)
    parts.metrics.stores.labels(request.tenant, result.reason).inc()
    return result


def _encoded(answer: object) -> bytes:
    limits.check_json("answer", answer)
    return "".join(pieces(answer, _COMPACT)).encode()


@never_skipped
async def add_wordings(parts: Parts, entry: Entry, wordings: Collection[str]) -> None:
    """They cite what the entry cites and expire with it, but hold no answer of their own."""
    audience = entry.key.audience
    for query in (text for text in wordings if normalise(text) != normalise(entry.query)):
        wording = replace(
            entry,
            id=uuid.uuid4().hex,
            key=wording_key(entry.key, query),
            query=query,
            answer=b"null",
            created=parts.clock(),
            embedder=parts.matcher.embedder.manifest.identity,
            vector=(await parts.matcher.read(audience, query)).vector,
            wording_of=entry.wording_of or entry.key.question,
        )
        while True:
            seen = await parts.ledger.read(audience.tenant, questions=[entry.key.question])
            # After a purge has taken the entry, a wording would bring a user's text back.
            if all(current.id != entry.id for current in seen.entries):
                return
            if await parts.ledger.put(wording, seen, parts.rules(audience.tenant)):
                await parts.update_index()
                break


async def never_stored(parts: Parts, request: CacheRequest, answer: bytes = b'""') -> Reason | None:
    """Why this answer, or with none given any answer, could not be stored."""
    if reason := admission.bypass(request):
        return reason
    audience = request.key.audience
    kinds = (await parts.matcher.read(audience, request.question.query)).kinds
    in_doubt = request.plain and Reason.PERSONAL in kinds
    general = not (in_doubt and await parts.reuse.states_records(audience, answer))
    return admission.never_stored(request, kinds, general=general)


async def _write(
    parts: Parts, request: CacheRequest, answer: bytes, lease: str | None
) -> Entry | Reason:
    kept_as = await sharing.kept_as(parts, request, answer)
    reading = await parts.matcher.read(kept_as.key.audience, kept_as.question.query)
    while True:
        snapshot, now = await read_cited(parts, request), parts.clock()
        entry = Entry(
            id=uuid.uuid4().hex,
            key=kept_as.key,
            query=kept_as.question.query,
            answer=answer,
            citations=cite(request.question.documents or {}, request.collections, snapshot.states),
            epoch=snapshot.epoch,
            created=now,
            expires=now + (request.explicit_ttl or request.rules.ttl),
            embedder=parts.matcher.embedder.manifest.identity,
            vector=reading.vector,
            explicit_ttl=request.explicit_ttl is not None,
        )
        refusal = admission.not_storable(request, entry, snapshot)
        if refusal is None and lease is not None:
            refusal = await lapsed(parts, request, lease, snapshot)
        if refusal:
            return refusal
        if admission.evicts(request, entry, snapshot):
            # The least recently used entry goes, so the latest hits must count.
            with parts.faults.tolerated():
                await parts.hits.save()
        if await parts.ledger.put(entry, snapshot, request.rules):
            await parts.update_index()
            return entry


async def delete(parts: Parts, entry: Entry) -> bool:
    """Remove an entry, and its question's wordings once that has no answer left."""
    ledger, tenant, question = parts.ledger, entry.key.audience.tenant, entry.key.question
    deleted = await ledger.delete(tenant, entry.id)
    if not (await ledger.read(tenant, questions=[question])).entries:
        for wording in await ledger.wordings(tenant, question):
            await ledger.delete(tenant, wording.id)
    await parts.update_index()
    return deleted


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
