"""Redis LangCache's REST routes, for applications that already use its clients."""

from collections.abc import Callable, Coroutine, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from cache_service.api.auth import Caller
from cache_service.api.body import described
from cache_service.api.langcache import schemas
from cache_service.api.routes.entries import no_such_entry
from cache_service.api.state import body_of, budget_of, caller_of, service_of
from cache_service.cache.keys import request_for
from cache_service.cache.lookup import look_up
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.limits import check_name, check_text
from cache_service.core.reasons import Reason
from cache_service.settings.tenants import Role

_ERROR_TYPES = {
    400: "invalid-data",
    401: "authentication-failed",
    403: "insufficient-permissions",
    404: "resource-not-found",
    413: "payload-too-large",
    424: "resource-unavailable",
    429: "too-many-requests",
}
_THEIR_FIELDS = {"query": "prompt", "answer": "response"}


def _error(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Problem-shaped, but LangCache's clients read it only if it is typed as plain JSON."""
    kind = _ERROR_TYPES.get(status, "unexpected-error")
    title = HTTPStatus(status).phrase
    body = {"type": f"/errors/{kind}", "title": title, "status": status, "detail": detail}
    return JSONResponse(body, status, headers)


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_their_errors(request: Request) -> Response:
            try:
                return await handle(request)
            except HTTPException as error:
                return _error(error.status_code, error.detail, error.headers)
            except InvalidInputError as error:
                field = _THEIR_FIELDS.get(error.field, error.field)
                return _error(400, f"{field}: {error.message}")
            except UnavailableError as error:
                service_of(request).faults.note(error)
                return _error(424, f"{error}. Send the request again.", {"Retry-After": "1"})

        return with_their_errors


router = APIRouter(
    prefix="/v1/caches/{cache_id}",
    tags=["LangCache"],
    route_class=_Route,
    responses={status: {"description": kind} for status, kind in _ERROR_TYPES.items()},
)


def _caller(request: Request, role: Role, cache_id: str) -> Caller:
    """A cache id is a scope, so a restricted key can be held to some caches."""
    caller = caller_of(request, role)
    check_name("cacheId", cache_id)
    caller.require_scope([cache_id])
    return caller


@router.post("/entries", status_code=201, openapi_extra=described(schemas.SetBody))
async def set_entry(request: Request, cache_id: str) -> dict[str, str]:
    """Keep a response. One that the cache declines gets the id `not-stored-REASON`."""
    caller = _caller(request, "store", cache_id)
    body = await body_of(request, schemas.SetBody)
    result = await service_of(request).cache.store(
        body.question(caller.tenant, cache_id),
        body.response,
        ttl=body.ttl_millis and body.ttl_millis / 1_000,
        collections=schemas.labels(cache_id, body.attributes or {}),
    )
    if result.reason is Reason.TOO_LARGE:
        raise HTTPException(413, "response: is larger than the tenant's max_bytes")
    # An error here would fail a request whose only fault is that it must not be shared.
    return {"entryId": result.entry_id or f"not-stored-{result.reason}"}


async def _search(
    request: Request, caller: Caller, cache_id: str, body: schemas.SearchBody
) -> list[schemas.CacheEntry]:
    service = service_of(request)
    asked = request_for(
        service,
        body.question(caller.tenant, cache_id),
        min_confidence=0.0 if "semantic" in body.strategies else 1.0,
        # So that a flush erases a miss, and an answer that an operator writes for it.
        collections=schemas.labels(cache_id, body.attributes or {}),
    )
    with budget_of(request, caller):
        return schemas.entries_for(body, await look_up(service, asked))


@router.post("/entries/search", openapi_extra=described(schemas.SearchBody))
async def search_entries(request: Request, cache_id: str) -> dict[str, list[schemas.CacheEntry]]:
    """At most one entry: a verified match with exactly these attributes."""
    caller = _caller(request, "lookup", cache_id)
    body = await body_of(request, schemas.SearchBody)
    return {"data": await _search(request, caller, cache_id, body)}


@router.post("/conversations/search", openapi_extra=described(schemas.ConversationBody))
async def search_conversation(request: Request, cache_id: str) -> dict[str, Any]:
    """Search for the earlier questions and this one, a line each. Store under `actualPrompt`."""
    caller = _caller(request, "lookup", cache_id)
    body = await body_of(request, schemas.ConversationBody)
    whole = body.model_copy(update={"prompt": "\n".join([*(body.context or ()), body.prompt])})
    return {"actualPrompt": whole.prompt, "data": await _search(request, caller, cache_id, whole)}


async def _purge(request: Request, caller: Caller, labels: list[str]) -> int:
    purge = schemas.LabelledPurge(document=labels[-1], labels=tuple(labels))
    return await service_of(request).cache.purge(purge, tenant=caller.tenant)


@router.delete("/entries", openapi_extra=described(schemas.DeleteBody))
async def delete_entries(request: Request, cache_id: str) -> dict[str, int]:
    """Erase the entries that have all these attributes, whatever others they have."""
    caller = _caller(request, "admin", cache_id)
    attributes = (await body_of(request, schemas.DeleteBody)).attributes
    if not attributes:
        raise InvalidInputError("attributes", "is empty; name one or more, or use flush")
    labels = schemas.labels(cache_id, attributes)
    return {"deletedEntriesCount": await _purge(request, caller, labels)}


@router.delete("/entries/{entry_id}", status_code=204)
async def delete_entry(request: Request, cache_id: str, entry_id: str) -> None:
    """Remove one entry of this cache."""
    caller, service = _caller(request, "admin", cache_id), service_of(request)
    check_text("entryId", entry_id)
    entry = await service.ledger.get(caller.tenant, entry_id)
    (label,) = schemas.labels(cache_id, {})
    if entry is None or all(citation.document != label for citation in entry.citations):
        raise no_such_entry()
    await service.cache.delete(entry_id, tenant=caller.tenant)


@router.post("/flush", status_code=204)
async def flush(request: Request, cache_id: str) -> None:
    """Erase every entry of this cache, and no others."""
    await _purge(request, _caller(request, "admin", cache_id), schemas.labels(cache_id, {}))
