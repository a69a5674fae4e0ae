"""Lookup, store, delete and purge."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic_core import to_json

from cache_service.api.auth import Caller
from cache_service.api.body import described, parse
from cache_service.api.problems import documented
from cache_service.api.repeats import Moment, Repeats
from cache_service.api.schemas import (
    LookupBody,
    LookupReply,
    PurgeBody,
    PurgeReply,
    StoreBody,
    StoreReply,
)
from cache_service.api.state import body_of, caller_of, raw_body_of, service_of
from cache_service.core.limits import check_text
from cache_service.core.results import LookupResult

router = APIRouter(prefix="/v1", tags=["Entries"], responses=documented(401, 403, 422, 503))
WITH_BODY = documented(400, 413)


@router.post(
    "/lookup", response_model=LookupReply, responses=WITH_BODY, openapi_extra=described(LookupBody)
)
async def lookup(request: Request) -> Response:
    """Find a stored answer to a question. A miss says why, and carries a lease for the store."""
    repeats: Repeats = request.app.state.repeats
    caller = caller_of(request, "lookup")
    raw = await raw_body_of(request)
    found = repeats.find(caller, raw)
    if not isinstance(found, Moment):
        return _with_age(*found)
    body = parse(LookupBody, raw)
    caller.require_scope(body.scope)
    cache, question = service_of(request).cache, body.question(caller.tenant)
    look_up = cache.lookup if body.explain else cache.lookup_briefly
    result = await look_up(question, min_confidence=body.min_confidence or 0.0)
    reply = _render(result, explain=body.explain)
    if result.age is None:
        return Response(reply, media_type="application/json")
    if not body.explain:
        repeats.keep(raw, question, result, reply, found)
    return _with_age(reply, result.age)


def _render(result: LookupResult, *, explain: bool) -> bytes:
    """A hit is left open, for `_with_age` to close."""
    reply = {"hit": result.hit, "reason": result.reason, "language": result.language}
    explanation = {"threshold": result.threshold, "candidates": result.candidates}
    extra = explanation if explain else {}
    if result.answer_json is None:
        return to_json({**reply, "lease": result.lease, **extra})
    found = {"entry_id": result.entry_id, "match": result.match}
    # The answer is already JSON, and goes out as the bytes that were stored.
    return to_json({**reply, **found, **extra})[:-1] + b',"answer":' + result.answer_json


def _with_age(hit: bytes, age: float) -> Response:
    return Response(b'%b,"age":%.3f}' % (hit, age), media_type="application/json")


@router.post("/store", responses=WITH_BODY, openapi_extra=described(StoreBody))
async def store(request: Request) -> StoreReply:
    """Keep an answer. The next lookup sees it."""
    caller = caller_of(request, "store")
    body = await body_of(request, StoreBody)
    caller.require_scope(body.scope)
    result = await service_of(request).cache.store(
        body.question(caller.tenant),
        body.answer,
        ttl=body.ttl,
        lease=body.lease,
        collections=body.collections or (),
    )
    return StoreReply(stored=result.stored, reason=result.reason, entry_id=result.entry_id)


def no_such_entry() -> HTTPException:
    return HTTPException(404, "entry_id: there is no such entry; it may have expired.")


async def require_entry(request: Request, caller: Caller, entry_id: str) -> None:
    """An entry of another tenant or scope looks exactly like one that does not exist."""
    check_text("entry_id", entry_id)
    entry = await service_of(request).ledger.get(caller.tenant, entry_id)
    if entry is None or not caller.may_use(entry.key.audience.scope):
        raise no_such_entry()


@router.delete("/entries/{entry_id}", status_code=204, responses=documented(404))
async def delete(request: Request, entry_id: str) -> None:
    """Remove one entry."""
    caller = caller_of(request, "admin")
    await require_entry(request, caller, entry_id)
    await service_of(request).cache.delete(entry_id, tenant=caller.tenant)


@router.post("/purge", responses=WITH_BODY, openapi_extra=described(PurgeBody))
async def purge(request: Request) -> PurgeReply:
    """Erase the entries that match every filter given."""
    caller = caller_of(request, "admin")
    filters = (await body_of(request, PurgeBody)).purge()
    caller.require_scope(filters.scope)
    return PurgeReply(purged=await service_of(request).cache.purge(filters, tenant=caller.tenant))
