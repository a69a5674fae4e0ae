"""Rates, the queue and budgets, as the SDKs meet them."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from cache_service.core.errors import UnavailableError
from tests.gateway.clients import Sdk, backends, refusal
from tests.gateway.provider import until
from tests.storage.servers import RedisServer
from tests.support import STORED, eventually, http_clients

FRESH = {"Cache-Control": "no-cache"}
DOLLAR = "1234"
"""An answer of one token, which costs a dollar at the price below."""


def configured(*, limits=None, capacity=None, **more):
    tenants = {"acme": {"mode": "exact", "limits": limits or {}}, "globex": {"mode": "exact"}}
    own = {"limits": {"*": capacity}} if capacity else {}
    config = {
        "tenants": tenants,
        "backends": dict.fromkeys(("openai", "anthropic", "gemini"), own),
        "prices": {"priced": {"input": 0, "output": 1_000_000}},
        **more,
    }
    return pytest.mark.parametrize("config", [config], ids=[""])


@pytest.fixture
def gate(provider):
    """Holds every backend call."""
    provider.usual.gate = asyncio.Event()
    yield provider.usual.gate
    provider.usual.gate.set()


@pytest.fixture
def buy(chat, provider):
    """Makes a call that is estimated at two dollars and costs one."""
    provider.usual.text = DOLLAR

    def ask(text=STORED, headers=FRESH, **body):
        return chat.ask(text, model="priced", max_tokens=2, headers=headers, **body)

    return ask


@configured(limits={"rpm": 2})
async def test_a_tenants_rate_stops_its_misses_but_not_its_hits_or_others(sdk, sdk_for, provider):
    for text in (STORED, STORED, STORED, "Second?"):
        await sdk.ask(text)
    status, headers, message = await refusal(sdk.ask("Third?", stream=True))
    assert (status, len(provider.calls)) == (429, 2)
    assert 1 <= int(headers["retry-after"]) <= 60
    assert "tenant is at its limit of 2 requests a minute" in message
    assert (await sdk.ask(STORED)).hit
    assert (await sdk_for(sdk.api, "globex-key").ask("Third?")).text


@configured(limits={"rpm": 3, "user": {"rpm": 1}})
async def test_a_users_refused_requests_take_nothing_from_the_others(chat, claude):
    await chat.ask("One?", user="ann")
    for again in (
        chat.ask("Two?", cache={"user": "ann"}),
        chat.ask("Two?", safety_identifier="ann"),
        claude.ask("Two?", metadata={"user_id": "ann"}),
    ):
        assert "This user is at its limit" in (await refusal(again))[2]
    await chat.ask("Two?", user="李雷")
    await chat.ask("Two?")


@configured(limits={"tpm": 500})
async def test_a_token_rate_counts_what_was_used(chat, provider):
    for _ in range(12):
        provider.next(status=500)
        assert (await refusal(chat.ask("word " * 100)))[0] == 500
    provider.next(text="word " * 2_000)
    await chat.ask("One?")
    assert "500 tokens a minute" in (await refusal(chat.ask("Two?")))[2]


@configured(capacity={"rpm": 1, "queue_wait": 1})
async def test_a_backends_rate_is_for_each_model_and_spans_tenants(chat, sdk_for):
    await chat.ask(STORED)
    status, headers, _ = await refusal(sdk_for("chat", "globex-key").ask(STORED))
    assert (status, int(headers["retry-after"]) > 1) == (429, True)
    assert (await chat.ask(STORED)).hit
    assert not (await chat.ask(STORED, model="another")).hit


@configured(capacity={"rpm": 1, "queue_wait": 120})
async def test_a_call_waits_for_a_backends_rate_if_that_is_soon_enough(chat, monkeypatch):
    monkeypatch.setattr("cache_service.storage.rates.WINDOW", 1)
    start = asyncio.get_running_loop().time()
    await asyncio.gather(chat.ask("One?"), chat.ask("Two?"))
    assert asyncio.get_running_loop().time() - start > 0.99


@configured(capacity={"concurrency": 2, "queue": 3, "queue_wait": 120})
async def test_a_flood_overflows_and_the_quiet_tenant_goes_next(sdk, sdk_for, provider, gate):
    provider.next(gate=(first := asyncio.Event()))
    flood = [asyncio.create_task(sdk.ask(f"Flood {n}?")) for n in range(8)]
    await until(lambda: sum(task.done() for task in flood) == 3 and len(provider.calls) == 2)
    quiet = asyncio.create_task(sdk_for(sdk.api, "globex-key").ask("Quiet?"))
    await until(lambda: sum(task.done() for task in flood) == 4)
    for task in [task for task in flood if task.done()]:
        status, headers, _ = await refusal(task)
        assert (status, headers["retry-after"]) == (503, "1")
    waiting = [task for task in flood if not task.done()]
    first.set()
    await until(lambda: len(provider.calls) == 3)
    assert b"Quiet?" in provider.calls[2].raw
    gate.set()
    assert len(await asyncio.gather(quiet, *waiting)) == 5


@configured(capacity={"concurrency": 1, "queue_wait": 0.05})
async def test_a_stream_keeps_its_place_until_its_client_hangs_up(chat, provider, gate):
    stream = asyncio.create_task(chat.ask("One?", stream=True))
    await until(lambda: provider.calls)
    assert (await refusal(chat.ask("Two?")))[0] == 503
    stream.cancel()
    await until(lambda: provider.calls[0].hung_up)
    gate.set()
    assert (await chat.ask("Two?")).text


@configured(limits={"budget": 2, "period": "day"})
async def test_a_spent_budget_stops_misses_until_its_period_ends(buy, provider, clock, stats):
    provider.next(status=500)
    await refusal(buy())
    await buy(stream=True)
    await buy()
    status, headers, message = await refusal(buy())
    assert (status, headers["x-should-retry"]) == (429, "false")
    assert "tenant's budget is spent" in message
    assert (await buy(headers=None)).hit
    assert (await stats())["protection"]["refusals"] == 1
    clock.now += int(headers["retry-after"])
    assert not (await buy()).hit


@configured(limits={"budget": 5})
async def test_concurrent_calls_hold_at_most_one_estimate_too_many(buy, provider, gate):
    calls = [asyncio.create_task(buy()) for _ in range(10)]
    await until(lambda: sum(task.done() for task in calls) == 7 and len(provider.calls) == 3)
    _, headers, message = await refusal(next(task for task in calls if task.done()))
    assert "reserved by calls under way" in message
    assert "x-should-retry" not in headers
    gate.set()
    await asyncio.wait(calls)
    await buy()
    await buy()
    assert "is spent" in (await refusal(buy()))[2]


@configured(limits={"period": "day", "user": {"budget": 2}, "task": {"budget": 1}})
async def test_users_and_tasks_have_budgets_of_their_own(buy, clock):
    await buy(user="ann", cache={"task": "t1"})
    assert "task's budget" in (await refusal(buy(user="bob", cache={"task": "t1"})))[2]
    assert (await buy(user="ann", cache={"task": "t2"}, headers=None)).hit
    await buy(user="ann", cache={"task": "t2"})
    assert "user's budget" in (await refusal(buy(user="ann", cache={"task": "t3"})))[2]
    clock.now += 86_400
    await buy(user="ann", cache={"task": "t3"})
    assert "task's budget" in (await refusal(buy(cache={"task": "t1"})))[2]
    assert (await refusal(buy(cache={"task": " "})))[0] == 400


@configured(limits={"budget": 2})
async def test_hanging_up_is_charged_at_the_estimate(buy, provider, gate):
    stream = asyncio.create_task(buy(stream=True))
    await until(lambda: provider.calls)
    stream.cancel()

    async def spent():
        return "is spent" in (await refusal(buy()))[2]

    await eventually(spent)


@configured(limits={"budget": 2}, proxy={"deadline": 1})
async def test_the_deadline_is_free_only_if_the_backend_had_not_begun(buy, provider, gate):
    checked = {"tools": True, "checks": {"required": [DOLLAR]}}

    async def status(**options):
        return (await refusal(buy(cache=checked, **options)))[0]

    async def spent():
        return "is spent" in (await refusal(buy(cache=checked)))[2]

    assert await status() == 504
    await until(lambda: provider.calls[0].hung_up)
    assert await status(stream=True) == 504
    await eventually(spent)
    assert len(provider.calls) == 2


@configured(limits={"budget": 100})
async def test_a_budget_needs_a_price(chat, sdk_for):
    status, _, message = await refusal(chat.ask(STORED, model="home-made"))
    assert (status, "no known price" in message) == (403, True)
    assert (await chat.ask(STORED)).text
    assert (await sdk_for("chat", "globex-key").ask(STORED, model="home-made")).text


@configured(limits={"rpm": 1, "task": {"budget": 100}})
async def test_without_the_ledger_rates_hold_locally_and_budgets_refuse(buy, service, monkeypatch):
    async def down(*_):
        raise UnavailableError("ledger", "gone")

    for name in ("take_rates", "hold", "settle"):
        monkeypatch.setattr(service.ledger, name, down)
    assert (await refusal(buy(cache={"task": "t"})))[0] == 503
    await buy()
    assert (await refusal(buy()))[0] == 429


@configured(limits={"rpm": 2, "user": {"budget": 1}})
@pytest.mark.parametrize("shared", [False, True], ids=["restart", "replicas"])
async def test_a_second_service_knows_what_the_first_used(start, provider, tmp_path, shared):
    provider.usual.text = DOLLAR
    async with AsyncExitStack() as stack:
        settings = {"backends": backends(provider.url)}
        if shared:
            settings["storage"] = {"redis_url": stack.enter_context(RedisServer(tmp_path)).url}

        async def ask(user):
            async with start(**settings) as service, http_clients(service) as connect:
                client = Sdk("chat", str(connect().base_url).rstrip("/"), "acme-key")
                stack.push_async_callback(client.close)
                return await client.ask(STORED, model="priced", user=user, headers=FRESH)

        await ask("ann")
        assert "user's budget is spent" in (await refusal(ask("ann")))[2]
        await ask("bob")
        if shared:
            assert "2 requests a minute" in (await refusal(ask("cyd")))[2]
