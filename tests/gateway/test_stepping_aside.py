"""While the models are busy, requests go on without them, and their answers are still stored."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager

import pytest

from cache_service import Question
from cache_service.api.app import create_app
from cache_service.cache.keys import request_for
from cache_service.cache.lookup import try_request
from cache_service.cache.maintenance import backlog
from tests.gateway.clients import Sdk
from tests.gateway.provider import until
from tests.support import PARAPHRASE, STORED, eventually, post, serving

NEW = "Do you ship to Canada?"


@pytest.fixture
def config():
    return {
        "proxy": {"lookup_budget": 0.01, "concurrent_lookups": 1},
        "tenants": {"default": {"lookup_budget": 120}},
    }


@asynccontextmanager
async def flooded(service, tenant="acme"):
    """That tenant's work fills the embedder until the block ends."""
    gate, worker = threading.Event(), service.matcher._embedding
    threads = service.matcher.embedder.threads
    calls = [asyncio.create_task(worker.run(gate.wait, tenant)) for _ in range(threads)]
    await asyncio.sleep(0)
    try:
        yield
    finally:
        gate.set()
        await asyncio.gather(*calls)


async def test_the_proxy_forwards_and_stores_in_the_background(chat, acme, service):
    await chat.ask(STORED)
    async with flooded(service):
        for question in (PARAPHRASE, NEW):
            assert (await chat.ask(question)).status["detail"] == "deferred"
        assert (await chat.ask(STORED)).hit
        assert (await acme.get("/readyz")).status_code == 200
        metrics = (await acme.get("/metrics")).text
        assert 'lookups_total{reason="busy",tenant="acme"} 2.0' in metrics
        assert 'stores_waiting{tenant="acme"} 2.0' in metrics
        assert "faults_total{" not in metrics

    async def stored():
        return 'stores_waiting{tenant="acme"} 0.0' in (await acme.get("/metrics")).text

    await eventually(stored)
    assert (await chat.ask(NEW)).hit


async def test_a_deferred_store_is_still_checked(chat, acme, service):
    personal = "What is the balance of my account?"
    async with flooded(service):
        for question in (NEW, personal):
            assert (await chat.ask(question)).status["detail"] == "deferred"
        await post(acme, "purge", language="en")
    await eventually(lambda: _stores(acme, "stale"))
    await eventually(lambda: _stores(acme, "personal"))
    assert not (await chat.ask(NEW)).hit


async def _stores(client, reason):
    return f'stores_total{{reason="{reason}"' in (await client.get("/metrics")).text


async def test_past_the_bound_a_request_waits_for_its_store(chat, service, provider, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", 12_000)
    async with flooded(service):
        assert (await chat.ask(STORED)).status["detail"] == "deferred"
        waiting = asyncio.create_task(chat.ask(NEW))
        await until(lambda: service.matcher._embedding._lines["acme"].queued == 2)
        await until(lambda: len(provider.calls) == 2)
    assert (await waiting).status["stored"]


async def test_a_stop_finishes_the_deferred_stores(service):
    async with flooded(service):
        server = serving(create_app(service))
        chat = Sdk("chat", await server.__aenter__(), "acme-key")
        assert (await chat.ask(NEW)).status["detail"] == "deferred"
        await chat.close()
        stopping = asyncio.create_task(server.__aexit__(None, None, None))
        await asyncio.wait([stopping], timeout=0.3)
        assert not stopping.done()
    await stopping
    assert [entry.query async for batch in service.ledger.entries("acme") for entry in batch] == [
        NEW
    ]


async def test_a_lookup_misses_with_a_good_lease_and_others_are_served(acme, connect, service):
    globex = connect("globex-key")
    await post(acme, "store", query=STORED, answer=1)
    async with flooded(service):
        miss = await post(acme, "lookup", query=PARAPHRASE)
        assert (miss["hit"], miss["reason"]) == (False, "busy")
        assert (await post(globex, "store", query=STORED, answer=2))["stored"]
        assert (await post(globex, "lookup", query=PARAPHRASE))["answer"] == 2
        storing = asyncio.create_task(
            post(acme, "store", query=PARAPHRASE, answer=3, lease=miss["lease"])
        )
        await until(lambda: service.matcher._embedding._lines["acme"].queued)
    assert (await storing)["stored"]


async def test_a_tenants_own_budget_python_callers_and_trials_wait(connect, service):
    own = connect("default-key")
    for tenant in ("default", "acme"):
        await service.cache.store(Question(STORED, tenant=tenant), 1)
    asked = Question(PARAPHRASE, tenant="acme")
    async with flooded(service, "default"), flooded(service):
        waiting = asyncio.gather(
            post(own, "lookup", query=PARAPHRASE),
            service.cache.lookup(asked),
            try_request(service, request_for(service, asked)),
        )
        await asyncio.sleep(0.1)
    over_http, *in_process = await waiting
    assert over_http["hit"]
    assert all(result.hit for result in in_process)


async def test_an_idle_service_hits_however_slow_its_models(chat, models, monkeypatch):
    await chat.ask(STORED)
    real = models.judge.confidence
    monkeypatch.setattr(models.judge, "confidence", lambda *pair: time.sleep(0.3) or real(*pair))
    assert (await chat.ask(PARAPHRASE)).hit
