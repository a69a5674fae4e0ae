"""Sends spans to a collector, as OpenTelemetry's own OTEL_* variables direct."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry.trace import Tracer

from cache_service.core.errors import SetupError

_NAME = "cache-service"


def _otlp(option: str) -> str | None:
    names = (f"OTEL_EXPORTER_OTLP_TRACES_{option}", f"OTEL_EXPORTER_OTLP_{option}")
    return next(filter(None, map(os.getenv, names)), None)


@contextmanager
def open_tracer() -> Iterator[Tracer | None]:
    """None unless an endpoint is set. Spans still waiting are sent when the block ends."""
    if _otlp("ENDPOINT") is None or os.getenv("OTEL_TRACES_EXPORTER") == "none":
        yield None
        return
    if (protocol := _otlp("PROTOCOL")) not in (None, "http/protobuf"):
        raise SetupError(
            f"Traces are sent as http/protobuf, and not as {protocol}. Unset "
            "OTEL_EXPORTER_OTLP_PROTOCOL, and name the collector's HTTP port (usually 4318)."
        )
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    own = Resource.create({"service.name": _NAME, "service.version": version(_NAME)})
    provider = TracerProvider(resource=own.merge(OTELResourceDetector().detect()))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield provider.get_tracer(_NAME, version(_NAME))
    finally:
        provider.shutdown()
