"""The providers' routes. Every error on them has the provider's shape."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from cache_service.api.direct import DirectRoute
from cache_service.api.problems import MEDIA_TYPE, Problem
from cache_service.api.providers.paths import address_of, protocols_of, unknown_route
from cache_service.api.providers.request import read_call
from cache_service.core.errors import InvalidInputError
from cache_service.gateway.errors import ProxyError, error_body
from cache_service.gateway.protocols.endpoints import ROOTS, Kind
from cache_service.gateway.proxy import Gateway
from cache_service.gateway.requests.call import Call, Reply
from cache_service.gateway.wire import encode
from cache_service.settings.backends import Protocol

_VERSIONS = ("/v1/", "/v1beta/", "/openai/", "/upload/", "/download/")
_OWN_WITH_IDS = ("/v1/entries/", "/v1/caches/", "/v1/webhooks/")
_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "The provider's own, with an optional `cache` object",
        "content": {"application/json": {"schema": {"type": "object"}}},
    }
}

router = APIRouter(tags=["Proxy"], route_class=DirectRoute)
log = logging.getLogger(__name__)


class _Exchange(Response):
    """Sends a gateway's reply, and stops working on it as soon as the client hangs up."""

    def __init__(self, gateway: Gateway, call: Call) -> None:
        super().__init__()
        self._gateway = gateway
        self._call = call

    def _reply(self) -> AbstractAsyncContextManager[Reply]:
        match self._call.kind:
            case Kind.ANSWER:
                return self._gateway.exchange(self._call)
            case Kind.EMBEDDING:
                return self._gateway.embeddings.exchange(self._call)
        return self._gateway.passing.exchange(self._call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hang_up() -> None:
            if self._call.upload:
                # Until then the messages are the upload's, which notices a hang-up itself.
                await self._call.upload.received.wait()
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = [asyncio.create_task(job) for job in (self._send(scope, receive, send), hang_up())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        if not tasks[0].cancelled():
            tasks[0].result()

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False
        try:
            async with self._reply() as reply:
                begun = True
                await _send_reply(reply, send)
        except Exception as error:
            if begun:
                raise
            await _refusal(self._call.api.protocol, error)(scope, receive, send)


async def _send_reply(reply: Reply, send: Send) -> None:
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers]
    if isinstance(reply.body, bytes):
        headers.append((b"content-length", b"%d" % len(reply.body)))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    if isinstance(reply.body, bytes):
        await send({"type": "http.response.body", "body": reply.body})
        return
    async for chunk in reply.body:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})


def _refusal(protocol: Protocol, error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    if isinstance(error, ProxyError):
        status, message, headers = error.status, str(error), error.headers
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, InvalidInputError):
        status, message = 400, str(error)
    else:
        log.error("A proxied request failed", exc_info=error)
        status, message = 500, "The cache service failed. Its log has the cause."
    body = encode(error_body(protocol, status, message))
    return Response(body, status, headers, "application/json")


async def _serve(request: Request) -> Response:
    try:
        call = await read_call(request, address_of(request))
    except Exception as error:
        return _refusal(protocols_of(request)[0], error)
    return _Exchange(request.app.state.gateway, call)


def shape_routing_errors(app: FastAPI) -> None:
    """A path that no route takes was likely meant for a provider, whose SDK reads the error."""
    as_problem: Any = app.exception_handlers[HTTPException]

    @app.exception_handler(HTTPException)
    async def _refused(request: Request, error: HTTPException) -> Response:
        path, route = request.scope["path"], request.scope.get("route")
        if route is None and path.startswith(_VERSIONS) and not path.startswith(_OWN_WITH_IDS):
            protocol, unknown = protocols_of(request)[0], unknown_route(request)
            if protocol != "openai" or not path.startswith("/v1/"):
                return _refusal(protocol, unknown)
            # OpenAI's clients call as the service's own do, so the one body serves both.
            problem = Problem(title="Not Found", status=404, detail=str(unknown))
            both = problem.model_dump(exclude_none=True) | error_body(protocol, 404, str(unknown))
            return Response(encode(both), 404, media_type=MEDIA_TYPE)
        response: Response = await as_problem(request, error)
        return response


# Every route is served alike, by `address_of`. These are named for the API's description.
_DESCRIBED = {
    "/v1/chat/completions": "OpenAI Chat Completions, through the cache",
    "/v1/responses": "OpenAI Responses, through the cache",
    "/v1/messages": "Anthropic Messages, through the cache",
    "/v1/embeddings": "OpenAI embeddings, cached for each input",
    "/v1/responses/input_tokens": "OpenAI's token count, passed through",
    "/v1/messages/count_tokens": "Anthropic's token count, passed through",
}
for _path, _summary in _DESCRIBED.items():
    router.add_api_route(_path, _serve, methods=["POST"], summary=_summary, openapi_extra=_BODY)


@router.post("/v1/models/{target}", openapi_extra=_BODY)
@router.post("/v1beta/models/{target}", openapi_extra=_BODY)
async def gemini(request: Request, target: str) -> Response:
    """Gemini's `MODEL:generateContent`, `:embedContent` and a model's other actions."""
    return await _serve(request)


@router.get("/v1/models")
@router.get("/v1beta/models")
async def list_models(request: Request) -> Response:
    """A backend's model list, passed through."""
    return await _serve(request)


@router.get("/v1/models/{model:path}")
@router.get("/v1beta/models/{model:path}")
async def get_model(request: Request, model: str) -> Response:
    """One model's description, passed through."""
    return await _serve(request)


# Under /v1 the service has routes of its own, so there only the providers' roots are taken.
for _path in (*(f"/v1/{root}" for root in ROOTS), *_VERSIONS[1:]):
    router.add_api_route(
        _path + "{rest:path}",
        _serve,
        methods=["GET", "POST", "PUT", "PATCH", "DELETE"],
        include_in_schema=False,
    )
