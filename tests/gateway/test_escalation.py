"""A cheap model first, and a strong one when its answer fails a check."""

import asyncio

import pytest
from typer.testing import CliRunner

from cache_service.cli.main import app
from cache_service.gateway.upstream.checks import Checks
from tests.gateway.clients import refusal
from tests.gateway.provider import Script, until
from tests.support import STORED

GOOD, WRONG = '{"answer": "Within 30 days."}', '{"answer": "Within 130 days."}'
SMART = {
    "models": ["cheap", "strong"],
    "json_schema": {"type": "object", "required": ["answer"]},
    "required": ["30 days"],
    "forbidden": ["作为AI"],
    "fallback": [{"backend": "openai", "model": "spare"}],
}
PRICES = {"cheap": {"input": 1, "output": 2}, "strong": {"input": 10, "output": 50}}


@pytest.fixture
def config():
    return {
        "routes": {"smart": SMART},
        "prices": PRICES,
        "tenants": {"acme": {"mode": "exact"}},
        "backends": {"anthropic": {"retry": {"times": 1, "wait": 0.001}}},
    }


@pytest.fixture(autouse=True)
def _answers_well(provider):
    provider.usual.text = GOOD


def models_called(provider):
    return [call.model for call in provider.calls]


async def test_only_a_failed_check_escalates(sdk, provider):
    assert (await sdk.ask("Easy?", model="smart")).text == GOOD
    provider.next(text=WRONG)
    said = await sdk.ask("Hard?", model="smart", stream=True)
    again = await sdk.ask("Hard?", model="smart")
    assert (said.text, "stored" in said.status, again.text, again.hit) == (GOOD, True, GOOD, True)
    assert models_called(provider) == ["cheap", "cheap", "strong"]


@pytest.mark.parametrize(
    ("check", "script"),
    [
        ("json_schema", {"text": "Within 30 days."}),
        ("required", {"text": WRONG}),
        ("forbidden", {"text": '{"answer": "作为AI，30 days"}'}),
        ("incomplete", {"text": GOOD, "finish": "length"}),
    ],
)
async def test_an_answer_that_fails_last_is_marked_and_never_stored(chat, provider, check, script):
    provider.usual = Script(**script)
    for stream in (False, True):
        said = await chat.ask(STORED, model="smart", stream=stream)
        assert said.text == script["text"]
        assert (said.status["detail"], said.status["check"]) == ("check_failed", check)
    assert models_called(provider) == ["cheap", "strong"] * 2


@pytest.mark.parametrize(
    ("kind", "phrase", "text", "passes"),
    [
        ("forbidden", "as an AI", r'{"answer": "Hello.\nAs an\tAI, no."}', False),
        ("forbidden", "as an AI", r'{"answer": "It\nhas an AI."}', True),
        ("required", 'press "Send"', r'{"answer": "First:\nPress \"Send\"."}', True),
        ("required", "new", r'{"answer": "C:\\renew\u0001"}', False),
        ("required", "三十天", "一百三十天内可退。", False),
        ("required", "三十天", "收货后三十天内可退。", True),
        ("required", "运费二十", "运费二十五元。", False),
        ("required", "运费二十", "运费二十元。", True),
        ("forbidden", "一定", "周五一定送到。", False),
    ],
)
def test_phrases_in_json_escapes_and_chinese_numbers(kind, phrase, text, passes):
    assert Checks(**{kind: (phrase,)}).failure_of(text) == (None if passes else kind)


async def test_a_requests_own_checks_apply_and_are_part_of_its_key(chat, provider):
    await chat.ask(STORED, model="smart")
    own = {"checks": {"required": ["receipt"]}}
    provider.next(text=GOOD)
    provider.next(text='{"answer": "30 days, with a receipt"}')
    assert "receipt" in (await chat.ask(STORED, model="smart", cache=own)).text
    assert (await chat.ask(STORED, model="smart", cache=own)).hit
    assert (await chat.ask(STORED, model="cheap", cache=own)).status["check"] == "required"
    status, _, message = await refusal(chat.ask(STORED, cache={"checks": {"require": ["x"]}}))
    assert (status, "cache.checks.require" in message) == (400, True)


async def test_a_withheld_stream_that_breaks_never_reaches_the_client(sdk, provider):
    provider.next(text=WRONG, fault="cut")
    assert (await sdk.ask(STORED, model="smart", stream=True)).text == GOOD
    assert len(provider.calls) == 2


async def test_a_tool_call_is_not_an_answer_to_check(chat, provider):
    provider.next(finish="tool")
    assert (await chat.ask(STORED, model="smart")).status["detail"] == "tools"
    assert models_called(provider) == ["cheap"]


async def test_an_outage_climbs_the_ladder_and_a_fallback_is_checked_too(chat, provider):
    provider.choose = lambda call: Script(text=WRONG, status=200 if call.model == "spare" else 503)
    said = await chat.ask(STORED, model="smart")
    assert (said.status["check"], said.status["fallback"]) == ("required", '"openai"')
    assert models_called(provider) == ["cheap", "strong", "spare"]


async def test_identical_requests_share_one_escalation(chat, provider):
    provider.next(text=WRONG, gate=(gate := asyncio.Event()))
    asking = asyncio.gather(*(chat.ask(STORED, model="smart") for _ in range(10)))
    await until(lambda: provider.calls)
    gate.set()
    assert {said.text for said in await asking} == {GOOD}
    assert models_called(provider) == ["cheap", "strong"]


async def test_tokens_are_counted_for_the_first_model(claude, provider):
    await claude.client.messages.count_tokens(model="smart", messages=[])
    assert models_called(provider) == ["cheap"]


async def test_cost_per_passing_task_includes_the_calls_that_failed(claude, provider, stats, acme):
    for script in ({"status": 529}, {"text": GOOD}, {"text": WRONG}, {"text": GOOD}):
        provider.next(**script)
    provider.usual.text = WRONG
    for text in ("Retried?", "Escalated?", "Failed?", "Retried?"):
        await claude.ask(text, model="smart")
    paid = [(PRICES[call.model], call.counts) for call in provider.calls if call.counts]
    cost = sum(price["input"] * n.input + price["output"] * n.output for price, n in paid) / 1e6
    report = await stats()
    route = report["routes"]["smart"]
    assert [route[name] for name in ("tasks", "passed", "retries", "escalations")] == [3, 2, 1, 2]
    assert route["cost_per_passing_task"] == pytest.approx(cost / 2)
    assert report["total"]["spent"]["cost"] == pytest.approx(cost)
    command = ["stats", "--url", str(acme.base_url), "--key", "acme-key"]
    shown = await asyncio.to_thread(CliRunner().invoke, app, command)
    assert "Route smart: 2 of 3 tasks passed, with 2 escalations" in shown.output
