"""Metrics, spans and logs, and the dashboard and alerts that read them."""

import asyncio
import io
import json
import logging
import os
import re
import sys
from pathlib import Path

import promql_parser
import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from cache_service.core.errors import SetupError, UnavailableError
from cache_service.core.reasons import Reason
from cache_service.telemetry.logs import log_handler
from cache_service.telemetry.traces import open_tracer
from tests.gateway.clients import LONG_PROMPT, MODELS, SDK_ERRORS
from tests.support import NEAR_MISS, PARAPHRASE, STORED, eventually, post, serving

ROOT = Path(__file__).parents[2]
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}


@pytest.fixture
def spans(service):
    """Waits for so many requests to end, and gives their spans by name."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    service.metrics.tracer = provider.get_tracer("test")

    async def ended(requests):
        async def enough():
            return sum(s.kind.name == "SERVER" for s in exporter.get_finished_spans()) >= requests

        await eventually(enough)
        found = {span.name: span for span in exporter.get_finished_spans()}
        exporter.clear()
        return found

    return ended


@pytest.fixture
def logged(caplog):
    """The lines that `serve` would write to a file."""
    handler, output = log_handler("json"), io.StringIO()
    handler.setStream(output)
    caplog.set_level(logging.INFO, "cache_service")
    logging.getLogger().addHandler(handler)
    yield lambda: [json.loads(line) for line in output.getvalue().splitlines()]
    logging.getLogger().removeHandler(handler)


async def scrape(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return [sample for family in families for sample in family.samples]


def selectors(expression):
    found = []

    def visit(node):
        node = getattr(node, "vector_selector", node)
        if isinstance(node, promql_parser.VectorSelector):
            found.append(node)

    promql_parser.walk(promql_parser.parse(expression), pre_visit=visit)
    assert found, expression
    return found


def deployed_expressions():
    folder = ROOT / "deploy" / "monitoring"
    dashboard = (folder / "dashboard.json").read_text("utf-8").replace("$tenant", "acme")
    panels = json.loads(re.sub(r"\$__(rate_interval|range)", "5m", dashboard))["panels"]
    (group,) = yaml.safe_load((folder / "alerts.yaml").read_text("utf-8"))["groups"]
    return [item["expr"] for panel in panels for item in panel["targets"]] + [
        rule["expr"] for rule in group["rules"]
    ]


@pytest.mark.parametrize("config", [{"tenants": {"globex": {"audits": {"share": 1}}}}])
async def test_the_dashboard_and_alerts_select_series_that_are_emitted(
    acme, claude, provider, service, monkeypatch
):
    for query in (STORED, STORED, PARAPHRASE, NEAR_MISS):
        await claude.ask(query, system=LONG_PROMPT, stream=True)
    for second in (1, 2, 3):
        await claude.ask(STORED, system=f"It is 2026-01-01 10:00:0{second}. {LONG_PROMPT}")
    provider.next(status=500)
    with pytest.raises(SDK_ERRORS):
        await claude.ask(STORED)
    await post(acme, "revisions", type="document.deleted", data={"id": "policy"})
    await acme.post("/v1/revisions", json={})

    async def broken(*_):
        raise UnavailableError("index", "down")

    monkeypatch.setattr(service.index, "search", broken)
    await post(acme, "lookup", query=STORED)
    service.metrics.ledger_resets.labels("acme")  # Only Redis has resets.
    service.metrics.lookups.labels("acme", Reason.BUSY)
    samples = await scrape(acme)

    def matches(matcher, labels):
        op = matcher.op
        regular = op in (promql_parser.MatchOp.Re, promql_parser.MatchOp.NotRe)
        pattern = matcher.value if regular else re.escape(matcher.value)
        wanted = op in (promql_parser.MatchOp.Re, promql_parser.MatchOp.Equal)
        return bool(re.fullmatch(pattern, labels[matcher.name])) == wanted

    for expression in deployed_expressions():
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression))))
        for selector in selectors(expression):
            assert any(
                sample.name == selector.name
                and grouped <= set(sample.labels)
                and all(matches(m, sample.labels) for m in selector.matchers.matchers)
                for sample in samples
            ), f"{selector} in {expression}"

    manual = (ROOT / "docs" / "observability.md").read_text("utf-8")
    names = {re.sub("^cache_service_|_(bucket|count|sum)$", "", s.name) for s in samples}
    assert set(re.findall(r"^\| `(\w+)` \| (?:counter|gauge|histogram)", manual, re.M)) <= names


async def test_each_stage_is_timed_and_money_agrees_with_the_statistics(acme, claude, stats):
    for query in (STORED, STORED, PARAPHRASE):
        await claude.ask(query, system=LONG_PROMPT, stream=True)
    for path in ("/nowhere-1", "/nowhere-2", "/v1/entries/some-id"):
        await acme.delete(path)
    samples = await scrape(acme)

    def by(name, label):
        return {s.labels[label]: s.value for s in samples if s.name == f"cache_service_{name}"}

    stages = {"exact": 3, "embed": 2, "search": 2, "judge": 1, "backend": 1, "first_token": 1}
    assert by("stage_seconds_count", "stage") == stages
    assert by("lookup_seconds_count", "reason") == {"no_candidate": 1, "exact": 1, "semantic": 1}
    routes = {"/v1/messages": 3, "other": 2, "/v1/entries/{entry_id}": 1}
    assert by("http_requests_total", "route") == routes

    for _ in range(2):  # The first writes the prompt cache, and the second reads it.
        await claude.ask(STORED, system=LONG_PROMPT, headers={"Cache-Control": "no-cache"})
    report = (await stats())["total"]
    shown = (await acme.post("/console/api/overview")).json()["total"]
    assert shown["spent"] == report["spent"]["cost"] > 0
    assert shown["saved_by_responses"] == report["saved_by_response_cache"]["cost"] > 0
    assert shown["saved_by_prompts"] == report["saved_by_prompt_cache"]["cost"] != 0


async def test_a_backend_call_continues_the_callers_trace(sdk, provider, spans):
    await sdk.ask(STORED, stream=True, headers=TRACED)
    found = await spans(1)
    (server,) = (span for span in found.values() if span.kind.name == "SERVER")
    operation = "generate_content" if sdk.api == "gemini" else "chat"
    call = found[f"{operation} {MODELS[sdk.api]}"]
    assert {f"{span.context.trace_id:032x}" for span in found.values()} == {TRACE}
    assert (f"{server.parent.span_id:016x}", call.parent) == (PARENT, server.context)
    assert provider.calls[0].headers["traceparent"] == f"00-{TRACE}-{call.context.span_id:016x}-01"
    assert call.attributes["gen_ai.usage.input_tokens"] > 0
    assert call.attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert call.status.is_ok


async def test_the_console_reads_and_tries_a_proxied_answer(sdk, provider, acme):
    provider.next(text="三十天", rich=True)
    await sdk.ask(STORED)
    (entry,) = (await acme.post("/console/api/entries")).json()["items"]
    assert entry["answer"] == "三十天"
    for query, reason in ((STORED, "exact"), (PARAPHRASE, "semantic")):
        tried = await acme.post("/console/api/try", json={"query": query, "beside": entry["id"]})
        assert tried.json()["reason"] == reason


async def test_spans_name_stages_and_failures_and_hold_no_text_or_key(acme, provider, spans):
    await post(acme, "store", query=STORED, answer="thirty days", user="ann-lee")
    await post(acme, "lookup", query=PARAPHRASE, user="ann-lee")
    provider.next(status=503)
    body = {"contents": [{"parts": [{"text": STORED}]}], "cache": {"tools": True}}
    await acme.post("/v1beta/models/gemini-2.5-flash:generateContent?key=acme-key", json=body)
    found = await spans(3)
    lookup = found["cache.lookup"]
    stages = {name for name, span in found.items() if span.parent == lookup.context}
    assert stages == {"cache.exact", "cache.embed", "cache.search", "cache.judge"}
    assert lookup.attributes["cache.reason"] == "semantic"
    assert found["generate_content gemini-2.5-flash"].attributes["error.type"] == "503"
    everything = "".join(span.to_json() for span in found.values())
    assert not re.search("refund|thirty|ann-lee|acme-key|sk-backend", everything)


async def test_spans_reach_a_collector_only_when_one_is_named(monkeypatch):
    received = []

    async def collect(request):
        received.append(ExportTraceServiceRequest.FromString(await request.body()))
        return Response()

    def trace():
        with open_tracer() as tracer:
            if tracer:
                tracer.start_span("one").end()

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with open_tracer() as tracer:
        assert tracer is None
    async with serving(Starlette(routes=[Route("/v1/traces", collect, methods=["POST"])])) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "help-cache")
        await asyncio.to_thread(trace)
    ((sent,),) = (request.resource_spans for request in received)
    resource = {item.key: item.value.string_value for item in sent.resource.attributes}
    assert (resource["service.name"], sent.scope_spans[0].spans[0].name) == ("help-cache", "one")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(SetupError, match="http/protobuf"):
        trace()


@pytest.mark.parametrize("config", [{"logs": {"requests": True, "questions": q}} for q in (0, 1)])
async def test_a_request_is_logged_with_its_question_only_if_asked(acme, logged, spans, config):
    question = '退款?\n{"level": "ERROR"}'
    headers = {"X-Request-Id": "order-17", **TRACED}
    reply = await acme.post("/v1/lookup?key=acme-key", json={"query": question}, headers=headers)
    await spans(1)
    (line,) = logged()
    assert line["request_id"] == reply.headers["x-cache-request-id"] == "order-17"
    assert (line["tenant"], line["reason"], line["trace_id"]) == ("acme", "no_candidate", TRACE)
    assert line.pop("question", None) == (question if config["logs"]["questions"] else None)
    assert not re.search("退款|acme-key", str(line))


async def test_by_default_only_failures_are_logged(acme, service, logged, monkeypatch):
    await post(acme, "lookup", query=STORED)
    assert logged() == []
    monkeypatch.setattr(service.cache, "lookup", None)
    reply = await acme.post("/v1/lookup", json={"query": STORED}, headers={"X-Request-Id": "a b"})
    request_id = reply.headers["x-cache-request-id"]
    assert re.fullmatch("[0-9a-f]{24}", request_id)

    async def both_lines():
        return len(logged()) == 2

    await eventually(both_lines)
    request, error = logged()
    assert (request["status"], request["route"], request["level"]) == (500, "/v1/lookup", "WARNING")
    assert request["request_id"] == error["request_id"] == request_id
    assert "TypeError" in error["exception"]


@pytest.mark.parametrize("terminal", [True, False])
def test_logs_are_text_on_a_terminal_and_json_elsewhere(terminal, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    record = logging.makeLogRecord({"msg": "Ready", "levelname": "INFO", "question": "a\n\x1b"})
    line = log_handler("auto").format(record)
    if terminal:
        assert line.endswith(r" INFO Ready question='a\n\x1b'")
    else:
        assert json.loads(line)["message"] == "Ready"
