"""Prometheus metrics, and the spans that go with them. Every label takes a bounded set of values.

No span holds a question, an answer, a user or an error's message, which could quote one of them.
"""

from collections.abc import Awaitable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any, Literal

from opentelemetry.trace import Span, StatusCode, Tracer, use_span
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from cache_service.core.question import Question
from cache_service.core.results import LookupResult
from cache_service.telemetry.logs import note

Stage = Literal["exact", "embed", "search", "judge", "backend", "first_token"]

NANO = 10**9
_FAST = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
LOOKUP_BUCKETS = (*_FAST, 5, 10)
_STAGE_BUCKETS = (*LOOKUP_BUCKETS, 30, 60, 120)


class Metrics:
    def __init__(self, tracer: Tracer | None = None) -> None:
        self.tracer = tracer
        self.registry = CollectorRegistry()
        self.lookups = self.counter("lookups", "Lookups by outcome", "tenant", "reason")
        self.stores = self.counter("stores", "Stores by outcome", "tenant", "reason")
        self.deferred_stores = self.counter("stores_deferred", "Left to the background", "tenant")
        self.waiting_stores = Gauge(
            "cache_service_stores_waiting", "Deferred stores", ["tenant"], registry=self.registry
        )
        self.revisions = self.counter("revisions", "Revisions by outcome", "tenant", "reason")
        self.faults = self.counter("faults", "Calls that a model or store failed", "component")
        self.proxy_requests = self.counter("proxy_requests", "By outcome", "tenant", "outcome")
        self.proxy_tokens = self.counter("proxy_tokens", "Tokens", "tenant", "account", "kind")
        self.protection = self.counter("proxy_protection", "By event", "tenant", "event")
        self.prompt_cache = self.counter("prompt_cache", "Calls by outcome", "tenant", "outcome")
        self.healthy = Gauge(
            "cache_service_healthy", "1 while a part works", ["component"], registry=self.registry
        )
        self.index_rebuilds = self.counter(
            "index_rebuilds", "Rebuilds of the index from the ledger"
        )
        self.ledger_resets = self.counter("ledger_resets", "New epochs after a loss", "tenant")
        self.evicted_keys = Gauge(
            "cache_service_ledger_evicted_keys",
            "Keys that Redis has evicted since it started",
            registry=self.registry,
        )
        self.reloads = self.counter("reloads", "Readings of the settings on SIGHUP", "outcome")
        for outcome in ("applied", "refused"):
            self.reloads.labels(outcome)
        self.proxy_dollars = self.counter("proxy_dollars", "US dollars", "tenant", "account")
        self.oversight = self.counter("oversight", "By outcome", "tenant", "purpose", "outcome")
        self.false_hits = Gauge(
            "cache_service_false_hit_rate",
            "From audits",
            ["tenant", "value"],
            registry=self.registry,
        )
        self.tightened = Gauge(
            "cache_service_tightened_threshold", "By audits", ["tenant"], registry=self.registry
        )
        self.http_requests = self.counter("http_requests", "Requests", "route", "status")
        self.lookup_seconds = self._histogram("lookup", "Whole lookups", "reason", LOOKUP_BUCKETS)
        self.stage_seconds = self._histogram("stage", "Stages of work", "stage", _STAGE_BUCKETS)

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"cache_service_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str, by: str, buckets: tuple[float, ...]) -> Histogram:
        name = f"cache_service_{name}_seconds"
        return Histogram(name, meaning, ["tenant", by], registry=self.registry, buckets=buckets)

    def book(self, tenant: str, account: str, nanodollars: int | None) -> None:
        """A counter cannot fall, so what a prompt-cache write costs extra has its own account."""
        if nanodollars is not None:
            account = account if nanodollars >= 0 else f"{account}_extra"
            series(self.proxy_dollars, tenant, account).inc(abs(nanodollars) / NANO)

    def stage(self, tenant: str, stage: Stage) -> "_Timed":
        """Time a stage, with its wait for a model. One that fails is timed too."""
        span = current(self.tracer.start_span(f"cache.{stage}")) if self.tracer else None
        return _Timed(series(self.stage_seconds, tenant, stage), span)

    async def observe(self, question: Question, lookup: Awaitable[LookupResult]) -> LookupResult:
        """Count, time and trace a lookup."""
        began, tenant = perf_counter(), question.tenant
        if self.tracer is None:
            result = await lookup
        else:
            with current(self.tracer.start_span("cache.lookup")) as span:
                result = await lookup
                _describe(span, tenant, result)
        reason = str(result.reason)
        series(self.lookups, tenant, reason).inc()
        series(self.lookup_seconds, tenant, reason).observe(perf_counter() - began)
        note(tenant=tenant, reason=reason, question=question.query)
        return result


@lru_cache(maxsize=4_096)
def series(metric: Any, *labels: object) -> Any:
    """`metric.labels`, without its checks and its lock, for the paths that every hit takes."""
    return metric.labels(*labels)


class _Timed:
    """A class, because a generator would cost more than some of the stages that it times."""

    __slots__ = ("_began", "_seconds", "_span")

    def __init__(self, seconds: Histogram, span: AbstractContextManager[Span] | None) -> None:
        self._seconds, self._span, self._began = seconds, span, perf_counter()

    def __enter__(self) -> None:
        if self._span:
            self._span.__enter__()

    def __exit__(self, *failure: Any) -> None:
        self._seconds.observe(perf_counter() - self._began)
        if self._span:
            self._span.__exit__(*failure)


def mark_failed(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


@contextmanager
def current(span: Span) -> Iterator[Span]:
    """Make a span current, and end it with the block. Of an error it keeps only the type."""
    with use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except Exception as error:
            mark_failed(span, type(error).__name__)
            raise


def _describe(span: Span, tenant: str, result: LookupResult) -> None:
    span.set_attribute("cache.tenant", tenant)
    span.set_attribute("cache.hit", result.hit)
    span.set_attribute("cache.reason", result.reason.value)
    span.set_attribute("cache.language", result.language)
    if result.match:
        span.set_attribute("cache.similarity", result.match.similarity)
        span.set_attribute("cache.confidence", result.match.confidence)
