"""Takes the busiest routes straight to their functions.

FastAPI's routing and dependency layers cost more than an exact hit does. These routes need
neither, since they take only the request and build their own response.
"""

from collections.abc import Iterable

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send

_PATHS = ("/v1/lookup", "/v1/chat/completions", "/v1/responses", "/v1/messages")


class Shortcut:
    def __init__(self, stack: ASGIApp, app: FastAPI, routes: Iterable[BaseRoute]) -> None:
        self._stack = stack
        self._routes = {r.path: r for r in routes if isinstance(r, APIRoute) and r.path in _PATHS}
        self._handlers = app.exception_handlers
        self._direct = ServerErrorMiddleware(self._serve)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_short = scope.get("method") == "POST" and scope["path"] in self._routes
        await (self._direct if is_short else self._stack)(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = scope["route"] = self._routes[scope["path"]]
        request = Request(scope, receive)
        try:
            response = await route.endpoint(request)
        except Exception as error:
            kind = next((kind for kind in type(error).__mro__ if kind in self._handlers), None)
            if kind is None:
                raise
            response = await self._handlers[kind](request, error)  # type: ignore[misc]
        await response(scope, receive, send)
