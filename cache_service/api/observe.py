"""Gives each request an id, a count, a span and, where wanted, a log line."""

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPMethod
from time import perf_counter

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cache_service.logs import begin_request
from cache_service.metrics import Metrics, current, mark_failed
from cache_service.settings.logs import LogSettings

_PROBES = ("/healthz", "/readyz", "/metrics")
_REQUEST_ID = re.compile(r"[\w.:=-]{1,128}", re.ASCII)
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
        began, headers, status = perf_counter(), Headers(scope=scope), _HUNG_UP
        offered = headers.get("x-request-id", "")
        request_id = offered if _REQUEST_ID.fullmatch(offered) else secrets.token_hex(12)
        notes = begin_request(request_id)
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "_OTHER"

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                # X-Request-Id is the provider's own on a proxied reply.
                own = (b"x-cache-request-id", request_id.encode())
                message = {**message, "headers": [*message.get("headers", ()), own]}
                status = message["status"]
            await send(message)

        with self._span(headers) as span:
            try:
                await self.app(scope, receive, send_with_id)
            finally:
                route = getattr(scope.get("route"), "path", "other")
                self._metrics.http_requests.labels(route, status).inc()
                if span.is_recording():
                    _describe(span, method, route, status, request_id)
                if self._settings.requests or status >= 500:
                    self._log(method, route, status, perf_counter() - began, notes)

    @contextmanager
    def _span(self, headers: Headers) -> Iterator[Span]:
        if (tracer := self._metrics.tracer) is None:
            yield INVALID_SPAN
            return
        parent = TraceContextTextMapPropagator().extract(headers, Context())
        with current(tracer.start_span("HTTP", parent, SpanKind.SERVER)) as span:
            yield span

    def _log(
        self, method: str, route: str, status: int, seconds: float, notes: dict[str, object]
    ) -> None:
        fields = {"method": method, "route": route, "status": status, **notes}
        fields["duration_ms"] = round(seconds * 1_000, 2)
        if (question := fields.pop("question", None)) and self._settings.questions:
            fields["question"] = str(question)[:_MAX_QUESTION]
        log.log(logging.WARNING if status >= 500 else logging.INFO, "Request", extra=fields)


def _describe(span: Span, method: str, route: str, status: int, request_id: str) -> None:
    span.update_name(f"{method} {route}")
    span.set_attribute("http.request.method", method)
    span.set_attribute("http.route", route)
    span.set_attribute("http.response.status_code", status)
    span.set_attribute("cache.request_id", request_id)
    if status >= 500:
        mark_failed(span, str(status))
