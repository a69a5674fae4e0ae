"""Lookup, store, delete and purge."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic_core import to_json

from cache_service.api.auth import Caller
from cache_service.api.body import described
from cache_service.api.direct import DirectRoute
from cache_service.api.problems import documented
from cache_service.api.routes.schemas import (
    LookupBody,
    LookupReply,
    PurgeBody,
    PurgeReply,
    StoreBody,
    StoreReply,
    audiences,
)
from cache_service.api.state import body_of, budget_of, caller_of, service_of
from cache_service.cache.apart import apart
from cache_service.core.entries import Entry
from cache_service.core.large import size_of
from cache_service.core.limits import check_text
from cache_service.core.results import LookupResult

router = APIRouter(
    prefix="/v1",
    tags=["Entries"],
    route_class=DirectRoute,
    responses=documented(401, 403, 422, 503),
)
WITH_BODY = documented(400, 413)


@router.post(
    "/lookup", response_model=LookupReply, responses=WITH_BODY, openapi_extra=described(LookupBody)
)
async def lookup(request: Request) -> Response:
    """Find a stored answer to a question. A miss says why, and carries a lease for the store."""
    caller = caller_of(request, "lookup")
    body = await body_of(request, LookupBody)
    also = audiences(body.also)
    caller.require_scope(body.scope, also)
    question = await apart(size_of(body.context), body.question, caller.tenant)
    with budget_of(request, caller):
        result = await service_of(request).cache.lookup(
            question,
            min_confidence=body.min_confidence or 0.0,
            match=body.match or "semantic",
            also=also,
        )
    return Response(_render(result, explain=body.explain), media_type="application/json")


def _render(result: LookupResult, *, explain: bool) -> bytes:
    reply = {"hit": result.hit, "reason": result.reason, "language": result.language}
    extra = {"threshold": result.threshold, "candidates": result.candidates} if explain else {}
    if result.answer_json is None:
        return to_json({**reply, "lease": result.lease, **extra})
    found = {"entry_id": result.entry_id, "match": result.match, "age": round(result.age or 0, 3)}
    # The answer is already JSON, and goes out as the bytes that were stored.
    return b'%b,"answer":%b}' % (to_json({**reply, **found, **extra})[:-1], result.answer_json)


@router.post(
    "/store", response_model=StoreReply, responses=WITH_BODY, openapi_extra=described(StoreBody)
)
async def store(request: Request) -> Response:
    """Keep an answer. The next lookup sees it."""
    caller = caller_of(request, "store")
    body = await body_of(request, StoreBody)
    caller.require_scope(body.scope)
    result = await service_of(request).cache.store(
        await apart(size_of(body.context), body.question, caller.tenant),
        body.answer,
        ttl=body.ttl,
        lease=body.lease,
        collections=body.collections or (),
        wordings=body.wordings or (),
    )
    reply = StoreReply(stored=result.stored, reason=result.reason, entry_id=result.entry_id)
    return Response(to_json(reply), media_type="application/json")


def no_such_entry() -> HTTPException:
    return HTTPException(404, "entry_id: there is no such entry; it may have expired.")


async def require_entry(request: Request, caller: Caller, entry_id: str) -> Entry:
    """An entry of another tenant or scope looks exactly like one that does not exist."""
    check_text("entry_id", entry_id)
    entry = await service_of(request).ledger.get(caller.tenant, entry_id)
    if entry is None or not caller.may_use(entry.key.audience.scope):
        raise no_such_entry()
    return entry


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
