"""The providers' routes. Every error on them has the provider's shape."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from cache_service.api.providers.request import read_call
from cache_service.core.errors import InvalidInputError
from cache_service.gateway.errors import ProxyError, error_body
from cache_service.gateway.protocols import APIS
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.proxy import Gateway
from cache_service.gateway.requests.call import Call, Reply
from cache_service.gateway.wire import encode

Handler = Callable[[Gateway, Call], AbstractAsyncContextManager[Reply]]

_GEMINI_ACTIONS: dict[str, Handler] = {
    "generateContent": Gateway.exchange,
    "streamGenerateContent": Gateway.exchange,
    "countTokens": Gateway.pass_through,
}
_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "The provider's own, with an optional `cache` object",
        "content": {"application/json": {"schema": {"type": "object"}}},
    }
}

router = APIRouter(tags=["Proxy"])
log = logging.getLogger(__name__)


class _Exchange(Response):
    """Sends a gateway's reply, and stops working on it as soon as the client hangs up."""

    def __init__(self, api: Api, pending: AbstractAsyncContextManager[Reply]) -> None:
        super().__init__()
        self._api = api
        self._pending = pending

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def hang_up() -> None:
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
            async with self._pending as reply:
                begun = True
                await _send_reply(reply, send)
        except Exception as error:
            if begun:
                raise
            await _refusal(self._api, error)(scope, receive, send)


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


def _refusal(api: Api, error: Exception) -> Response:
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
    body = encode(error_body(api.protocol, status, message))
    return Response(body, status, headers, "application/json")


async def _serve(
    request: Request, api: Api, handler: Handler, model: str | None = None, action: str = ""
) -> Response:
    try:
        path = request.scope["route"].path
        if model is not None:
            # The name goes into a URL that carries the backend's key.
            if model in ("", ".") or ".." in model:
                raise ProxyError(404, "There is no model of that name.")
            path = f"/{path.split('/')[1]}/models/{quote(model, safe='')}{action}"
        call = await read_call(request, api, path, model)
    except Exception as error:
        return _refusal(api, error)
    return _Exchange(api, handler(request.app.state.gateway, call))


@router.post("/v1/chat/completions", openapi_extra=_BODY)
async def chat_completions(request: Request) -> Response:
    """OpenAI Chat Completions, through the cache."""
    return await _serve(request, APIS["chat"], Gateway.exchange)


@router.post("/v1/responses", openapi_extra=_BODY)
async def responses(request: Request) -> Response:
    """OpenAI Responses, through the cache."""
    return await _serve(request, APIS["responses"], Gateway.exchange)


@router.post("/v1/messages", openapi_extra=_BODY)
async def messages(request: Request) -> Response:
    """Anthropic Messages, through the cache."""
    return await _serve(request, APIS["messages"], Gateway.exchange)


@router.post("/v1/models/{target}", openapi_extra=_BODY)
@router.post("/v1beta/models/{target}", openapi_extra=_BODY)
async def gemini(request: Request, target: str) -> Response:
    """Gemini's `MODEL:generateContent`, `:streamGenerateContent` and `:countTokens`."""
    model, _, action = target.rpartition(":")
    if action not in _GEMINI_ACTIONS:
        served = ", ".join(_GEMINI_ACTIONS)
        return _refusal(APIS["gemini"], ProxyError(404, f"The proxy serves only {served}."))
    return await _serve(request, APIS["gemini"], _GEMINI_ACTIONS[action], model, f":{action}")


@router.post("/v1/responses/input_tokens", openapi_extra=_BODY)
async def count_input_tokens(request: Request) -> Response:
    """OpenAI's token count, passed through."""
    return await _serve(request, APIS["responses"], Gateway.pass_through)


@router.post("/v1/messages/count_tokens", openapi_extra=_BODY)
async def count_tokens(request: Request) -> Response:
    """Anthropic's token count, passed through."""
    return await _serve(request, APIS["messages"], Gateway.pass_through)


def _client_api(request: Request) -> Api:
    """All three providers list models at /v1/models, so the client's habits tell which is meant."""
    if "anthropic-version" in request.headers:
        return APIS["messages"]
    google = "x-goog-api-key" in request.headers or "key" in request.query_params
    return APIS["gemini" if google or request.scope["path"].startswith("/v1beta/") else "chat"]


@router.get("/v1/models")
@router.get("/v1beta/models")
async def list_models(request: Request) -> Response:
    """A backend's model list, passed through."""
    return await _serve(request, _client_api(request), Gateway.pass_through)


@router.get("/v1/models/{model:path}")
@router.get("/v1beta/models/{model:path}")
async def get_model(request: Request, model: str) -> Response:
    """One model's description, passed through."""
    return await _serve(request, _client_api(request), Gateway.pass_through, model)
