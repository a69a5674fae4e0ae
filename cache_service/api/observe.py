"""Gives each request an id, a count, a span and, where wanted, a log line."""

import logging
import random
import re
from collections.abc import Awaitable
from contextlib import AbstractContextManager, nullcontext
from http import HTTPMethod
from time import perf_counter

from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cache_service.settings.logs import LogSettings
from cache_service.telemetry.logs import begin_request
from cache_service.telemetry.metrics import Metrics, current, mark_failed, series

_PROBES = ("/healthz", "/readyz", "/metrics")
_REQUEST_ID = re.compile(r"[\w.:=-]{1,128}", re.ASCII)
_UNTRACED = nullcontext()
_HUNG_UP = 499
_MAX_QUESTION = 1_000

log = logging.getLogger(__name__)


class Observed:
    """Records a request by its route's pattern, never by its URL, which can carry a key."""

    def __init__(self, app: ASGIApp, metrics: Metrics, settings: LogSettings) -> None:
        self.app = app
        self._metrics = metrics
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await self.app(scope, receive, send)
            return
        began, status = perf_counter(), _HUNG_UP
        offered = dict(scope["headers"]).get(b"x-request-id", b"").decode("latin-1")
        request_id = offered if _REQUEST_ID.fullmatch(offered) else random.randbytes(12).hex()
        notes = begin_request(request_id)

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                # X-Request-Id is the provider's own on a proxied reply.
                own = (b"x-cache-request-id", request_id.encode())
                message = {**message, "headers": [*message.get("headers", ()), own]}
                status = message["status"]
            return send(message)

        with self._span(scope) as span:
            try:
                await self.app(scope, receive, send_with_id)
            finally:
                route = getattr(scope.get("route"), "path", "other")
                series(self._metrics.http_requests, route, status).inc()
                if span is not None:
                    _describe(span, _method(scope), route, status, request_id)
                if self._settings.requests or status >= 500:
                    self._log(_method(scope), route, status, perf_counter() - began, notes)

    def _span(self, scope: Scope) -> AbstractContextManager[Span | None]:
        if (tracer := self._metrics.tracer) is None:
            return _UNTRACED
        parent = TraceContextTextMapPropagator().extract(Headers(scope=scope), Context())
        return current(tracer.start_span("HTTP", parent, SpanKind.SERVER))

    def _log(
        self, method: str, route: str, status: int, seconds: float, notes: dict[str, object]
    ) -> None:
        fields = {"method": method, "route": route, "status": status, **notes}
        fields["duration_ms"] = round(seconds * 1_000, 2)
        question, partition = fields.pop("question", None), fields.pop("partition", None)
        if question and self._settings.questions:
            fields |= {"question": str(question)[:_MAX_QUESTION], "partition": partition}
        log.log(logging.WARNING if status >= 500 else logging.INFO, "Request", extra=fields)


def _method(scope: Scope) -> str:
    return str(scope["method"]) if scope["method"] in HTTPMethod.__members__ else "_OTHER"


def _describe(span: Span, method: str, route: str, status: int, request_id: str) -> None:
    span.update_name(f"{method} {route}")
    span.set_attribute("http.request.method", method)
    span.set_attribute("http.route", route)
    span.set_attribute("http.response.status_code", status)
    span.set_attribute("cache.request_id", request_id)
    if status >= 500:
        mark_failed(span, str(status))
