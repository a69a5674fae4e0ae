"""Times one backend call, and traces it by OpenTelemetry's conventions for generative AI."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from time import perf_counter, time_ns

import httpx2
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.call import Call
from cache_service.gateway.upstream.backends import Backend
from cache_service.telemetry.logs import note
from cache_service.telemetry.metrics import Metrics, mark_failed

_MAX_MODEL = 128


class CallTrace:
    def __init__(self, metrics: Metrics, call: Call, backend: Backend) -> None:
        self._stages = metrics.stage_seconds
        self._began = perf_counter()
        self._ended: tuple[float, int] | None = None
        self._first = True
        self._span: Span = INVALID_SPAN
        self.call = call
        """The call to send. While tracing, its `traceparent` names this span."""
        note(tenant=call.tenant, backend=backend.name)
        if metrics.tracer is None:
            return
        gemini, url = call.api.protocol == "gemini", backend.settings.base_url
        operation, model = "generate_content" if gemini else "chat", (call.model or "")[:_MAX_MODEL]
        if call.kind is not Kind.ANSWER:
            operation = "embeddings" if call.kind is Kind.EMBEDDING else "pass_through"
        model = "".join(filter(str.isprintable, model))
        self._span = metrics.tracer.start_span(
            f"{operation} {model}".strip(),
            kind=SpanKind.CLIENT,
            attributes={
                "gen_ai.operation.name": operation,
                "gen_ai.provider.name": "gcp.gemini" if gemini else call.api.protocol,
                "gen_ai.request.model": model,
                "gen_ai.request.stream": call.stream,
                "server.address": url.host or "",
                "server.port": url.port or 0,
                "cache.tenant": call.tenant,
                "cache.backend": backend.name,
            },
        )
        headers = dict(call.headers)
        TraceContextTextMapPropagator().inject(headers, set_span_in_context(self._span))
        self.call = replace(call, headers=headers)

    @asynccontextmanager
    async def over(
        self, sending: AbstractAsyncContextManager[httpx2.Response]
    ) -> AsyncIterator[httpx2.Response]:
        try:
            async with sending as response:
                if not response.is_success:
                    mark_failed(self._span, str(response.status_code))
                yield response
        except ProxyError as error:
            mark_failed(self._span, str(error.status))
            raise
        finally:
            self._ended = perf_counter(), time_ns()

    def timing_first(self, emit: Callable[[bytes], None]) -> Callable[[bytes], None]:
        def timed(chunk: bytes) -> None:
            if self._first:
                self._first, seconds = False, perf_counter() - self._began
                self._stages.labels(self.call.tenant, "first_token").observe(seconds)
                self._span.set_attribute("gen_ai.response.time_to_first_chunk", seconds)
            emit(chunk)

        return timed

    def close(self, usage: Usage | None) -> None:
        """The call ended when its reply was in, however long storing that took."""
        ended, timestamp = self._ended or (perf_counter(), time_ns())
        self._stages.labels(self.call.tenant, "backend").observe(ended - self._began)
        if usage is not None:
            known = {
                "gen_ai.response.model": usage.model and usage.model[:_MAX_MODEL],
                "gen_ai.usage.input_tokens": usage.input,
                "gen_ai.usage.output_tokens": usage.output,
                "gen_ai.usage.cache_read.input_tokens": usage.read,
                "gen_ai.usage.cache_creation.input_tokens": usage.written,
            }
            self._span.set_attributes({name: v for name, v in known.items() if v is not None})
        self._span.end(timestamp)
