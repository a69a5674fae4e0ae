"""Streaming, hanging up, identical requests at once, and a failing ledger."""

import asyncio

import pytest

from cache_service.cache import fills
from cache_service.core.errors import UnavailableError
from tests.gateway.clients import Sdk
from tests.gateway.provider import until
from tests.support import STORED, eventually, http_clients, post

BODY = {"model": "m", "messages": [{"role": "user", "content": STORED}]}


@pytest.fixture
def gate(provider):
    """Holds the next backend call."""
    provider.next(gate=(event := asyncio.Event()))
    yield event
    event.set()


@pytest.fixture
def launch(service, monkeypatch):
    """Starts requests, and returns their tasks once all have reached the gateway."""
    reserve, arrived = fills.reserve, {}

    async def counted(parts, request):
        reservation = await reserve(parts, request)
        arrived[id(request)] = request
        return reservation

    monkeypatch.setattr(fills, "reserve", counted)

    async def _launch(requests):
        before, tasks = len(arrived), [asyncio.create_task(request) for request in requests]
        await until(lambda: len(arrived) == before + len(tasks))
        return tasks

    return _launch


async def test_a_miss_streams_before_it_ends_and_hanging_up_cancels_it(acme, provider, gate, stats):
    async with acme.stream("POST", "/v1/chat/completions", json=BODY | {"stream": True}) as reply:
        async for line in reply.aiter_lines():
            if "Answer 1" in line:
                break

    async def accounted():
        return (await stats())["total"]["unmetered_calls"] == 1

    await eventually(accounted)
    await until(lambda: provider.calls[0].hung_up)
    gate.set()
    again = await acme.post("/v1/chat/completions", json=BODY)
    assert "Answer 2" in again.text


async def test_hanging_up_cancels_a_plain_call(chat, provider, gate):
    asking = asyncio.create_task(chat.ask(STORED))
    await until(lambda: provider.calls)
    asking.cancel()
    await until(lambda: provider.calls[0].hung_up)
    assert not (await chat.ask(STORED)).hit


async def test_identical_misses_make_one_call(chat, provider, gate, launch, stats):
    tasks = await launch(chat.ask(STORED, stream=n % 2 == 0) for n in range(30))
    gate.set()
    replies = await asyncio.gather(*tasks)
    assert len(provider.calls) == 1
    assert len({reply.text for reply in replies}) == 1
    assert len({reply.id for reply in replies}) == 30
    assert sum("collapsed" in reply.status for reply in replies) == 29
    total = (await stats())["total"]
    assert (total["misses"], total["hits"]) == (1, 29)


async def test_other_users_and_citations_do_not_wait(chat, provider, gate):
    first = asyncio.create_task(chat.ask(STORED, cache={"documents": {"a": "1"}}))
    await until(lambda: provider.calls)
    await chat.ask(STORED, cache={"documents": {"b": "1"}})
    await chat.ask(STORED, cache={"documents": {"a": "1"}, "user": "ann"})
    assert (len(provider.calls), first.done()) == (3, False)
    gate.set()
    await first


async def test_the_call_outlives_its_client_while_others_wait(chat, provider, gate, launch):
    [leader] = await launch([chat.ask(STORED, stream=True)])
    await until(lambda: provider.calls)
    [waiter] = await launch([chat.ask(STORED)])
    leader.cancel()
    await asyncio.sleep(0.1)
    gate.set()
    assert "collapsed" in (await waiter).status
    assert len(provider.calls) == 1


@pytest.mark.parametrize(("script", "calls"), [({"status": 503}, 2), ({"finish": "length"}, 6)])
async def test_no_waiter_hangs_or_gets_a_bad_reply(chat, provider, launch, script, calls):
    provider.next(gate=(gate := asyncio.Event()), **script)
    [leader] = await launch([chat.ask(STORED)])
    waiters = await launch(chat.ask(STORED) for _ in range(5))
    gate.set()
    await asyncio.gather(leader, return_exceptions=True)
    for reply in await asyncio.gather(*waiters):
        assert reply.content[0]["finish_reason"] == "stop"
    assert 2 <= len(provider.calls) <= calls


@pytest.mark.parametrize("config", [{"proxy": {"max_wait": 0.1}}])
async def test_a_waiter_leaves_a_stalled_call(chat, provider, gate):
    stalled = asyncio.create_task(chat.ask(STORED))
    await until(lambda: provider.calls)
    assert (await chat.ask(STORED)).status["stored"]
    gate.set()
    await stalled


async def test_a_revision_stops_the_store_and_later_arrivals_do_not_join(
    chat, acme, provider, gate
):
    cited = {"documents": {"refunds": None}}
    early = asyncio.create_task(chat.ask(STORED, cache=cited))
    await until(lambda: provider.calls)
    await post(acme, "revisions", type="document.revised", data={"id": "refunds", "version": "2"})
    late = await chat.ask(STORED, cache=cited)
    gate.set()
    assert (await early).status["detail"] == "stale"
    assert (await chat.ask(STORED, cache=cited)).text == late.text


async def test_a_second_replica_waits_for_the_first(chat, service, provider, gate, launch):
    async with http_clients(service) as connect:
        other = Sdk("chat", str(connect().base_url).rstrip("/"), "acme-key")
        [first] = await launch([chat.ask(STORED)])
        await until(lambda: provider.calls)
        [second] = await launch([other.ask(STORED)])
        await asyncio.sleep(0.1)
        gate.set()
        assert (await second).text == (await first).text
        assert len(provider.calls) == 1
        await other.close()


async def test_a_replica_takes_over_when_a_claim_lapses(chat, service, provider, monkeypatch):
    claim, names = service.ledger.claim, []

    async def held_by_a_dead_replica(tenant, name, holder, seconds):
        if not names:
            await claim(tenant, name, "dead", 0.2)
        names.append(name)
        return await claim(tenant, name, holder, seconds)

    monkeypatch.setattr(service.ledger, "claim", held_by_a_dead_replica)
    assert (await chat.ask(STORED)).status["stored"]
    assert 1 < len(names) < 20

    async def released():
        return await claim("acme", names[0], "next", fills.CLAIM_SECONDS)

    await eventually(released, patience=5)


@pytest.mark.parametrize("broken", ["read", "claim", "put", "add_counts"])
async def test_a_failing_ledger_never_stops_forwarding(chat, service, stats, monkeypatch, broken):
    async def fail(*_, **__):
        raise UnavailableError("ledger", "down")

    with monkeypatch.context() as patch:
        patch.setattr(service.ledger, broken, fail)
        assert "Answer 1" in (await chat.ask(STORED)).text
        assert "delivery" in (await chat.ask("Do you ship abroad?", stream=True)).text
        if broken == "add_counts":
            with pytest.raises(Exception, match="503"):
                await stats()
    total = (await stats())["total"]
    assert total["misses"] + total["bypasses"] == 2


@pytest.mark.parametrize("config", [{"tenants": {"acme": {"mode": "exact"}}}])
async def test_a_miss_is_embedded_once_while_the_backend_works(chat, gate, models, monkeypatch):
    embedded, embed = [], models.embedder.embed
    monkeypatch.setattr(models.embedder, "embed", lambda text: embedded.append(text) or embed(text))
    asking = asyncio.create_task(chat.ask(STORED))
    await until(lambda: embedded)
    assert not asking.done()
    gate.set()
    assert not (await asking).hit
    assert (await chat.ask(STORED)).hit
    assert embedded == [STORED]


async def test_an_exact_hit_reads_the_ledger_once(chat, service, monkeypatch):
    await chat.ask(STORED)
    reads, read = [], service.ledger.read
    monkeypatch.setattr(service.ledger, "read", lambda *a, **k: reads.append(k) or read(*a, **k))
    assert (await chat.ask(STORED)).hit
    assert len(reads) == 1
