"""The routes behind `cache-service warm` and `cache-service stats --lost`."""

import re
from dataclasses import replace
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field, StringConstraints
from starlette.types import Message

from cache_service.api.body import M, described, parse, read_body
from cache_service.api.problems import documented
from cache_service.api.providers.paths import Address
from cache_service.api.providers.request import read_call
from cache_service.api.routes.schemas import Body, KeyFields, Names, StoreReply, example
from cache_service.api.state import caller_of, service_of
from cache_service.cache.apart import apart
from cache_service.cache.keys import request_for
from cache_service.cache.maintenance.sweeper import sweep
from cache_service.core.errors import InvalidInputError
from cache_service.core.large import size_of
from cache_service.core.limits import check_wordings
from cache_service.core.question import Question
from cache_service.core.reasons import Reason
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.protocols import APIS
from cache_service.gateway.proxy import Gateway
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.keying import is_forwarded
from cache_service.gateway.wire import encode
from cache_service.storage.ports import MAX_LOST
from cache_service.warming.outcomes import Plan
from cache_service.warming.service.lost import lost_lines
from cache_service.warming.service.planner import Order, Planner

_ROUTES = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
_GEMINI = re.compile(r"/(v1|v1beta)/models/([^/:]+):generateContent")
_CREDENTIALS = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")
_QUESTION = {"query": "How long do I have to ask for a refund?"}

router = APIRouter(prefix="/v1", tags=["Warming"], responses=documented(401, 403, 422, 503))
_Header = Annotated[str, StringConstraints(pattern=r"^[ -~]*$")]


class _Request(Body):
    url: Annotated[str, StringConstraints(pattern=r"^[!-~]+$")]
    body: dict[str, Any]
    headers: dict[_Header, _Header] = Field(default_factory=dict)


class _Question(KeyFields):
    query: str
    ttl: float | None = None
    collections: Names | None = None


class _PlanBody(Body):
    model_config = example(question=_QUESTION)

    request: _Request | None = Field(None, description="As the proxy would be sent it")
    question: _Question | None = Field(None, description="To store for /v1/lookup instead")
    wordings: list[str] = Field(default_factory=list, description="Further questions for it")
    lease: str | None = Field(None, description="Of an earlier plan")


class _StoreBody(_PlanBody):
    model_config = example(question=_QUESTION, answer="30 days.", lease="1.0.0.0.0")

    lease: str
    answer: Any = Field(None, description="A ready answer")
    reply: dict[str, Any] | None = Field(None, description="Or else the provider's reply")
    batch_id: str | None = Field(None, description="The reply's custom_id, to book its cost once")


async def _call(request: Request, inner: _Request) -> Call:
    """Read by the proxy's own code, so that it gets the key of the same request sent live."""
    path, _, query = inner.url.partition("?")
    model = None
    if gemini := _GEMINI.fullmatch(path):
        model = unquote(gemini[2])
        path = f"/{gemini[1]}/models/{quote(model, safe='')}:generateContent"
    elif path not in _ROUTES:
        served = ", ".join([*_ROUTES, "/v1beta/models/MODEL:generateContent"])
        raise InvalidInputError("url", f"must be one of {served}")
    headers = [pair for pair in request.scope["headers"] if pair[0] in _CREDENTIALS]
    for name, value in inner.headers.items():
        if not is_forwarded(name.lower()) or not re.fullmatch(r"[\w-]+", name):
            raise InvalidInputError(f"headers.{name[:64]}", "is not sent to backends; remove it")
        headers.append((name.lower().encode(), value.strip().encode()))

    async def receive() -> Message:
        raw = await apart(size_of(inner.body), encode, inner.body)
        return {"type": "http.request", "body": raw}

    scope = {**request.scope, "headers": headers, "query_string": query.encode()}
    address = Address(APIS[_ROUTES.get(path, "gemini")], path, model)
    return await read_call(Request(scope, receive), address)


async def _order(request: Request, body: _PlanBody) -> Order:
    tenant = caller_of(request, "admin").tenant
    check_wordings(body.wordings)
    order = None
    if body.request is not None:
        call, gateway = await _call(request, body.request), _gateway(request)
        try:
            choice = gateway.first_choice(call)
            order = Order(tenant, await apart(len(call.raw), gateway.parse, choice), choice)
        except ProxyError as error:
            raise HTTPException(403 if error.status == 403 else 422, str(error)) from None
    if (given := body.question) is None:
        if order is None:
            raise InvalidInputError("body", "needs a request, a question or both")
        return order
    caller_of(request, "store").require_scope(given.scope)
    fields = given.model_dump(exclude={"ttl", "collections"}, exclude_none=True)
    service, size = service_of(request), size_of(fields)
    question = await apart(size, Question, tenant=tenant, **fields)
    keyed = await apart(
        size, request_for, service, question, ttl=given.ttl, collections=given.collections or ()
    )
    if order is not None and isinstance(order.request, Reason):
        return order
    return Order(tenant, keyed, order.choice if order else None)


def _gateway(request: Request) -> Gateway:
    gateway: Gateway = request.app.state.gateway
    return gateway


def _planner(request: Request) -> Planner:
    return Planner(service_of(request), _gateway(request).accounts, _gateway(request).quotas)


async def _body(request: Request, model: type[M]) -> M:
    caller_of(request, "admin")
    raw = await read_body(request, service_of(request).settings.proxy.max_body_bytes)
    return await apart(len(raw), parse, model, raw)


@router.post("/warm/plan", responses=documented(400, 413), openapi_extra=described(_PlanBody))
async def plan(request: Request) -> Plan:
    """Say whether an answer is needed, could be stored and what it would cost, and give a lease."""
    body = await _body(request, _PlanBody)
    return await _planner(request).plan(await _order(request, body), body.lease)


@router.post("/warm/store", responses=documented(400, 413), openapi_extra=described(_StoreBody))
async def store(request: Request) -> StoreReply:
    """Keep a ready answer, a reply that the proxy did not store, or wordings alone."""
    body = await _body(request, _StoreBody)
    order, planner = replace(await _order(request, body), wordings=body.wordings), _planner(request)
    if body.wordings and body.answer is None and body.reply is None:
        result = await planner.keep_wordings(order, body.lease)
    elif (body.answer is None) == (body.reply is None):
        raise InvalidInputError("body", "needs an answer or a reply, and not both")
    elif body.reply is None:
        result = await planner.keep_answer(order, body.lease, body.answer)
    else:
        result = await planner.keep_reply(order, body.lease, body.reply, body.batch_id)
    return StoreReply(stored=result.stored, reason=result.reason, entry_id=result.entry_id)


@router.get("/stats/lost", response_model=list[dict[str, Any]])
async def lost(request: Request, limit: Annotated[int, Query(ge=1, le=MAX_LOST)] = 100) -> Response:
    """The questions whose answers revisions killed, most hit first, as lines to warm from."""
    caller, service = caller_of(request, "admin"), service_of(request)
    if caller.scopes is not None:
        raise HTTPException(403, "The list covers every scope, and this key is limited to some.")
    await service.hits.save()
    await sweep(service)
    lines = await lost_lines(service.ledger, caller.tenant, service.clock(), limit)
    return Response(encode(lines), media_type="application/json")
