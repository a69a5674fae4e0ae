import asyncio
import json
import re

import pytest

from tests.gateway.provider import until
from tests.support import PARAPHRASE, STORED, STORED_ZH, eventually, post
from tests.warming.samples import QUESTIONS, cached, request, requests, revise


async def test_requests_and_ready_answers_are_hits_for_the_sdk(warm, provider, sdk):
    provider.next(text="From the model.")
    ready = {**request(sdk.api, STORED_ZH), "answer": "三十天。"}
    result = await warm([request(sdk.api, STORED), ready, request(sdk.api, STORED_ZH)])
    assert (result.exit_code, result.counts) == (0, {"stored": 2, "repeated": 1})
    assert await cached(sdk, PARAPHRASE) == "From the model."
    assert [await cached(sdk, STORED_ZH, stream) for stream in (False, True)] == ["三十天。"] * 2
    assert len(provider.calls) == 1


async def test_a_model_can_answer_for_lookup(warm, provider, acme, sdk):
    provider.next(text="30 days.", rich=True)
    line = {**request(sdk.api, f"Policy: ...\n{STORED}"), "for": "lookup", "query": STORED}
    assert (await warm([{**line, "scope": ["staff"]}])).counts == {"stored": 1}
    assert (await post(acme, "lookup", query=STORED, scope=["staff"]))["answer"] == "30 days."
    assert not (await post(acme, "lookup", query=STORED))["hit"]


async def test_ready_answers_replace_and_respect_versions(warm, acme):
    await revise(acme, "policy", "2")
    line = {"query": STORED, "documents": {"policy": "2"}, "context": {"app": 1}}
    old = {"query": STORED_ZH, "answer": "旧", "documents": {"policy": "1"}}
    for answer in ("30 days", {"days": 14}):
        result = await warm([{**line, "answer": answer}, old])
        assert (result.exit_code, result.counts) == (1, {"stored": 1, "stale": 1})
        assert (await post(acme, "lookup", **line))["answer"] == answer


async def test_a_whole_reply_is_checked_as_the_proxy_would(warm, chat):
    def reply(finish):
        message = {"role": "assistant", "content": "30 days"}
        return {"choices": [{"index": 0, "message": message, "finish_reason": finish}]}

    answers = [reply("stop"), reply("length"), {"choices": 1}, 7]
    lines = [{**line, "answer": a} for line, a in zip(requests("chat"), answers, strict=False)]
    lines.append({**request("gemini", STORED), "answer": "One of two."})
    lines[-1]["body"]["generationConfig"] = {"candidateCount": 2}
    counts = (await warm(lines)).counts
    assert counts == {"stored": 1, "incomplete": 2, "unsupported": 1, "failed": 1}
    assert await cached(chat, QUESTIONS[0]) == "30 days"


async def test_nothing_is_paid_for_what_could_not_be_stored(warm, provider, acme):
    await revise(acme, "policy", "2")
    with_tools = request("chat", STORED)
    with_tools["body"]["tools"] = [{"type": "function"}]
    lines = [
        with_tools,
        request("chat", STORED, documents={"policy": "1"}),
        request("chat", STORED, documents={}),
        request("chat", "Where is my order?"),
        request("chat", "Where is my order?", user="ann", ttl=60),
    ]
    counts = (await warm(lines)).counts
    assert counts == {"tools": 1, "stale": 1, "documents": 1, "personal": 1, "stored": 1}
    assert len(provider.calls) == 1


async def test_the_estimate_comes_first_and_can_stop_the_run(warm, provider):
    def dollars(result):
        return float(re.search(r"Estimate: \$([\d.]+)", result.stderr)[1])

    lines = [request("messages", f"{text} {'xy ' * 960}") for text in QUESTIONS]
    direct = await warm(lines, "--dry-run")
    assert (direct.exit_code, direct.counts) == (0, {"to_do": 6})
    each = (1_000 * 3 + 100 * 15) / 1e6
    assert dollars(direct) == pytest.approx(6 * each, rel=0.05)
    batched = await warm(None, "--dry-run", *warm.batch)
    assert dollars(batched) == pytest.approx(3.5 * each, rel=0.05)
    assert "above --max-cost" in (await warm(None, "--max-cost", 5 * each)).stderr
    lines[0]["body"]["model"] = "home-made"
    assert "every model's price" in (await warm(lines, "--max-cost", 9)).stderr
    assert not provider.calls
    assert not warm.journal.exists()
    assert (await warm(lines[1:2], "--max-cost", 2 * each)).counts == {"stored": 1}


async def test_only_passing_failures_are_repeated(warm, provider):
    for status in (200, 429, 529, 200, 400):
        provider.next(status=status)
    provider.next(finish="length")
    result = await warm(requests("chat"), "--concurrency", 1)
    assert (result.exit_code, result.counts) == (1, {"stored": 4, "failed": 1, "incomplete": 1})
    assert len(provider.calls) == 8


FALLBACK = {"fallback": [{"backend": "openai", "model": "gpt-5-mini"}]}


@pytest.mark.parametrize("config", [{"routes": {"gpt-5": FALLBACK}}])
async def test_a_fallback_does_not_count_as_warming_the_first_model(warm, provider):
    for status in (200, 503):
        provider.next(status=status)
    result = await warm(requests("chat")[:2])
    assert result.counts == {"stored": 1, "failed": 1}
    assert "fallback" in result.cold[0]["detail"]


async def test_a_revision_during_the_run_stops_the_lines_that_wait(warm, provider, acme):
    gate = asyncio.Event()
    provider.next(gate=gate)
    lines = [*requests("chat", documents={"a": None})[:3], request("chat", STORED)]
    running = asyncio.create_task(warm(lines))

    async def asked():
        return provider.calls

    await eventually(asked)
    await revise(acme, "a", "2")
    gate.set()
    assert (await running).counts == {"stale": 3, "stored": 1}
    assert len(provider.calls) == 2


@pytest.mark.parametrize("revised", [False, True])
async def test_a_revision_before_a_retry_keeps_the_old_prompt_out(warm, provider, acme, revised):
    provider.next(status=429, gate=(gate := asyncio.Event()))
    running = asyncio.create_task(warm([request("chat", STORED, documents={"a": None})]))
    await until(lambda: provider.calls)
    await revise(acme, "a" if revised else "other", "2")
    gate.set()
    assert (await running).counts == {"stale" if revised else "stored": 1}
    assert len(provider.calls) == (1 if revised else 2)


async def test_resuming_does_not_ask_a_cached_line_after_a_revision(warm, provider, acme, chat):
    cites = {"documents": {"a": None}}
    old = request("chat", STORED, **cites)
    assert (await warm([old])).counts == {"stored": 1}
    provider.next(status=400)
    assert (await warm([old, GOOD, request("chat", STORED_ZH)])).exit_code == 2
    assert await cached(chat, STORED, **cites)
    await revise(acme, "a", "2")
    assert (await warm(None)).counts == {"cached": 1, "stored": 2}
    assert await cached(chat, STORED, **cites) is None


GOOD = {"query": STORED, "answer": "30 days"}


async def test_a_bad_line_is_named_before_anything_is_stored(warm, provider, acme):
    chat = request("chat", STORED)
    for line, said in [
        ({**GOOD, "scopes": ["a"]}, "unknown field 'scopes'"),
        ({**GOOD, "scope": "a"}, "question.scope"),
        ({**GOOD, "ttl": -1}, "ttl: must be above 0"),
        ({**GOOD, "answer": "14 days"}, "another answer"),
        ({**GOOD, "answer": " "}, "empty answer"),
        ({**GOOD, "for": "proxy"}, "pass --request"),
        ({"query": STORED}, "pass --request"),
        ({"answer": "a"}, 'needs a "query"'),
        ({"body": {}}, 'needs a "url"'),
        ({**chat, "url": "/v1/purge"}, "url: must be one of"),
        ({**chat, "headers": {"X-Api-Key": "k"}}, "headers.x-api-key"),
        (request("chat", STORED, scop=["a"]), "cache.scop"),
        (request("chat", STORED, query="other"), "cache.query"),
        ({**request("chat", STORED, scope=["a"]), "scope": ["b"]}, "has one scope"),
        ("text", "not a JSON object"),
    ]:
        result = await warm([GOOD, line])
        assert result.exit_code == 2, line
        assert re.search(f"line 2: .*{re.escape(said)}", result.stderr), result.stderr
    assert not provider.calls
    assert not (await post(acme, "lookup", query=STORED))["hit"]


async def test_files_as_they_are_saved(warm):
    anthropic = {"custom_id": "a", "params": request("messages", STORED)["body"]}
    openai = {"custom_id": "b", "method": "POST", **request("chat", STORED)}
    lines = [{**GOOD, "answer": "三\u2028十"}, anthropic, openai]
    one_each = [json.dumps(line, ensure_ascii=False) for line in lines]
    for text in ("\ufeff" + "\r\n\r\n".join(one_each), json.dumps(lines, indent=2)):
        warm.file.write_bytes(text.encode())
        assert (await warm(None, "--dry-run")).counts == {"to_do": 3}
    for data, said in [
        (b'\n\n{"query": "a",}', "line 3: is not valid JSON"),
        (b"[" * 100_000, "too deep"),
        (one_each[0].encode("utf-16"), "not UTF-8"),
    ]:
        warm.file.write_bytes(data)
        assert said in (await warm(None)).stderr


KEYS = [
    {"key": "app-key", "roles": ["proxy", "store", "lookup"]},
    {"key": "admin-key", "roles": ["admin"]},
    {"key": "staff-key", "roles": ["admin", "proxy", "store"], "scopes": ["staff"]},
]


@pytest.mark.parametrize("config", [{"tenants": {"acme": {"restricted_keys": KEYS}}}])
async def test_a_key_warms_only_what_it_may(warm):
    for line in (GOOD, {**request("chat", STORED), "answer": "30 days"}):
        staff = {**line, "scope": ["staff"]}
        assert "valid key" in (await warm([staff], "--key", "wrong")).stderr
        assert "lacks the role 'admin'" in (await warm([staff], "--key", "app-key")).stderr
        assert "lacks the role" in (await warm([staff], "--key", "admin-key")).stderr
        assert "must name one" in (await warm([line], "--key", "staff-key")).stderr
        assert (await warm([staff], "--key", "staff-key")).counts == {"stored": 1}
    for key, status in (("app-key", 2), ("staff-key", 2), ("admin-key", 0)):
        assert (await warm.run("stats", "--lost", "--key", key)).exit_code == status
