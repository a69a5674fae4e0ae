"""`replay` on logged provider requests, and on the service's own log."""

import json
import logging

import pytest
from typer.testing import CliRunner

from cache_service.cli.main import app
from cache_service.telemetry.logs import log_handler
from tests.support import STORED, post

SIGN_IN = ("How do I reset my password?", "Use the link.")


def chat(*texts, system="Be brief.", **more):
    said = [{"role": ("user", "assistant")[at % 2], "content": t} for at, t in enumerate(texts)]
    return {"model": "m", "messages": [{"role": "system", "content": system}, *said], **more}


@pytest.fixture
def replay(tmp_path, models, monkeypatch):
    monkeypatch.setattr("cache_service.wiring.load_models", lambda _: models)

    def run(text):
        (tmp_path / "log.jsonl").write_text(text, "utf-8")
        flags = ["--json", "--data-dir", str(tmp_path)]
        return CliRunner().invoke(app, ["replay", str(tmp_path / "log.jsonl"), *flags])

    return run


def test_provider_requests_are_read_as_the_proxy_reads_them(replay):
    tools = [{"type": "function", "function": {"name": "find"}}]
    log = [
        chat(STORED),
        {"url": "/v1/chat/completions", "body": chat(f"Hi,\n{STORED}")},
        chat(*SIGN_IN, STORED),
        chat(STORED, system="Be brief. It is Monday."),
        *[chat(STORED, tools=tools)] * 2,
        {"contents": [{"parts": [{"text": STORED}]}]},
    ]
    figures = json.loads(replay("\n".join(map(json.dumps, log))).stdout)
    assert (figures["requests"], figures["hits"], figures["reasons"]["tools"]) == (7, 1, 2)
    assert {name: row["hits"] for name, row in figures["settings"].items()} == {
        "later_turns": 1,
        "passages": 0,
        "unused_tools": 1,
        "later_turns + passages + unused_tools": 2,
        "ignore": 1,
    }
    refused = replay(json.dumps(chat(STORED)) + '\n{"query": "Hi"}')
    assert refused.exit_code == 2
    assert "line 2" in refused.stderr


@pytest.fixture
def config():
    return {"logs": {"requests": True, "questions": True}}


@pytest.fixture
async def own_log(acme, caplog):
    caplog.set_level(logging.INFO, "cache_service")
    for context in ("a", "a", "b"):
        await post(acme, "lookup", query=STORED, context=context)
    await acme.get("/v1/stats")
    return "\n".join(map(log_handler("json").format, caplog.records))


def test_the_service_s_own_log_keeps_its_partitions(own_log, replay):
    figures = json.loads(replay(f"Starting\n{own_log}").stdout)
    assert (figures["requests"], figures["hits"]) == (3, 1)
    assert "logs.questions" in replay(own_log.replace('"question"', '"q"')).stderr
