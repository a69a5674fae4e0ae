"""Tokens and costs, each counted once."""

import asyncio

import pytest
from typer.testing import CliRunner

from cache_service.cli.main import app
from cache_service.gateway.billing.prices import Prices
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.upstream.backends import Backend
from cache_service.settings.backends import BackendSettings
from tests.gateway.clients import LONG_PROMPT, Sdk, backends
from tests.support import STORED, http_clients

RATES = {"input": 10, "output": 50, "cache_read": 1, "cache_write": 12.5}


@pytest.fixture
def config():
    return {"prices": {"priced": RATES}, "tenants": {"acme": {"mode": "exact"}}}


@pytest.mark.parametrize("stream", [False, True])
async def test_a_miss_is_spent_once_and_saved_on_each_hit(sdk, provider, stats, connect, stream):
    for _ in range(4):
        await sdk.ask(STORED, model="priced", stream=stream)
    counts, figures = provider.calls[0].counts, (await stats())["models"]["priced"]
    cost = (counts.input * 10 + counts.output * 50) / 1e6
    for account, times in (("spent", 1), ("saved_by_response_cache", 3)):
        assert figures[account]["input_tokens"] == times * counts.input
        assert figures[account]["output_tokens"] == times * counts.output
        assert figures[account]["cost"] == pytest.approx(times * cost)
    assert (await connect("globex-key").get("/v1/stats")).json()["models"] == {}


async def test_the_three_accounts_add_up_to_the_cost_with_no_cache(claude, provider, stats):
    async def ask(number):
        await claude.ask(f"Question {number}?", system=LONG_PROMPT, model="priced", stream=True)
        return (await stats())["total"]

    await ask(1)
    premium = (await ask(2))["saved_by_prompt_cache"]["cost"]
    assert premium == pytest.approx(-provider.calls[1].counts.written * 2.5 / 1e6)
    await ask(3)
    total, counts = await ask(3), provider.calls[2].counts
    assert total["saved_by_prompt_cache"]["cost"] == pytest.approx(premium + counts.read * 9 / 1e6)
    accounts = ("spent", "saved_by_prompt_cache", "saved_by_response_cache")
    uncached = 4 * (counts.input * 10 + counts.output * 50) / 1e6
    assert sum(total[account]["cost"] for account in accounts) == pytest.approx(uncached)


async def test_the_tier_in_the_reply_sets_the_price(chat, provider, stats):
    costs = []
    for tier in ("default", "flex"):
        provider.next(tier=tier)
        await chat.ask(STORED, service_tier="flex", headers={"Cache-Control": "no-cache"})
        costs.append((await stats())["total"]["spent"]["cost"])
    assert costs[1] == pytest.approx(1.5 * costs[0])
    assert costs[0] > 0


async def test_an_unknown_price_is_unknown(chat, stats, acme):
    await chat.ask(STORED, model="home-made")
    await chat.ask(STORED, model="priced")
    report = await stats()
    assert report["models"]["home-made"]["spent"]["cost"] is None
    assert report["total"]["spent"]["cost"] is None
    assert report["total"]["spent"]["known_cost"] == report["models"]["priced"]["spent"]["cost"] > 0

    def command(key):
        return CliRunner().invoke(app, ["stats", "--url", str(acme.base_url), "--key", key]).output

    assert "+ unknown" in await asyncio.to_thread(command, "acme-key")
    assert "wants a valid key" in await asyncio.to_thread(command, "wrong")


def test_list_prices(clock):
    def cost(protocol, model, **usage):
        backend = Backend("b", BackendSettings(protocol=protocol, base_url="http://127.0.0.1"))
        return Prices({}).cost(Usage(input=1_000, output=0, **usage), backend, model, clock())

    claude, gpt = ("anthropic", "claude-sonnet-4-6"), ("openai", "gpt-6.2-sol")
    assert cost(*claude, read=900) == pytest.approx(cost(*claude) * (0.1 + 0.9 * 0.1))
    assert cost(*claude, written=1_000, written_long=1_000) == 2 * cost(*claude)
    assert cost(*claude, us_only=True) == pytest.approx(1.1 * cost(*claude))
    assert cost(*gpt, written=1_000, written_long=1_000) == 2.5 * cost(*gpt)
    assert cost(*gpt, tier="flex") == cost(*gpt) / 2
    assert cost(*gpt, tier="scale") is None


async def test_totals_survive_a_restart(start, provider):
    async with start(backends=backends(provider.url)) as service, http_clients(service) as connect:
        client = Sdk("chat", str(connect().base_url).rstrip("/"), "acme-key")
        await client.ask(STORED)
        await client.close()
    async with start() as service, http_clients(service) as connect:
        assert (await connect("acme-key").get("/v1/stats")).json()["total"]["misses"] == 1


async def test_only_so_many_models_get_statistics_of_their_own(chat, stats, monkeypatch):
    monkeypatch.setattr("cache_service.gateway.billing.accounts.MAX_MODELS", 2)
    for model in ("a", "b:1", "c", "d:1", "a"):
        await chat.ask("Do you ship abroad?", model=model, headers={"Cache-Control": "no-cache"})
    report = await stats()
    calls = {name: n["misses"] + n["bypasses"] for name, n in report["models"].items()}
    assert calls == {"a": 2, "b:1": 1, "(other)": 2}
