"""New settings for a running service."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import pytest
from pydantic.v1.utils import deep_update

from cache_service.api.reload import Reloadable
from cache_service.core.errors import SetupError
from cache_service.settings.root import Settings
from cache_service.wiring import open_service
from tests.gateway.clients import LONG_PROMPT, Sdk, backends, refusal
from tests.gateway.conftest import provider  # noqa: F401
from tests.gateway.provider import until
from tests.storage.servers import RedisServer
from tests.support import PARAPHRASE, STORED, make_settings, post, serving

# ruff: noqa: F811


@pytest.fixture
def running(models, clock, tmp_path):
    """A service whose `change` takes what the settings file now adds to the first settings."""

    @asynccontextmanager
    async def run(**first):
        wanted = [make_settings(tmp_path / "data", **first)]

        def read():
            if isinstance(wanted[0], Exception):
                raise wanted[0]
            return wanted[0]

        async def change(whole=None, **overrides):
            wanted[0] = whole or make_settings(tmp_path / "data", **deep_update(first, overrides))
            await app.reload()

        async with (
            open_service(read(), models=models, clock=clock, maintain=False) as service,
            (app := Reloadable(service, read)).running(),
            serving(app, lifespan="off") as url,
            httpx2.AsyncClient(base_url=url, timeout=120, verify=False) as client,
        ):
            client.headers["Authorization"] = "Bearer acme-key"
            yield SimpleNamespace(url=url, client=client, change=change)

    return run


async def status(client, key):
    headers = {"Authorization": f"Bearer {key}"}
    return (await client.post("/v1/lookup", json={"query": STORED}, headers=headers)).status_code


async def test_keys_and_modes_change_and_the_cache_stays(running, caplog):
    caplog.set_level("INFO")
    async with running() as service:
        acme = service.client
        await post(acme, "store", query=STORED, answer="30 days")
        assert (await post(acme, "lookup", query=PARAPHRASE))["reason"] == "semantic"
        await service.change(tenants={"acme": {"mode": "shadow"}, "globex": {"api_keys": ["new"]}})
        assert (await post(acme, "lookup", query=PARAPHRASE))["reason"] == "shadow"
        assert (await post(acme, "lookup", query=STORED))["hit"]
        assert [await status(acme, key) for key in ("globex-key", "new")] == [401, 200]
        assert (await acme.post("/console/api/overview")).json()["total"]["lookups"] == 3
    assert "Changed: tenants.acme.mode, tenants.globex.api_keys" in caplog.text


async def test_a_language_that_was_detected_is_detected_again(running):
    async with running(tenants={"acme": {"languages": ["en"]}}) as service:
        assert (await post(service.client, "lookup", query="ok"))["language"] == "en"
        await service.change(tenants={"acme": {"languages": ["de"]}})
        assert (await post(service.client, "lookup", query="ok"))["language"] == "de"


async def test_a_new_tenant_on_redis_gets_semantic_hits(running, tmp_path):
    with RedisServer(tmp_path) as redis:
        async with running(storage={"redis_url": redis.url, "timeout": 60}) as service:
            await service.change(tenants={"initech": {"api_keys": ["initech-key"]}})
            service.client.headers["Authorization"] = "Bearer initech-key"
            await post(service.client, "store", query=STORED, answer="30 days")
            assert (await post(service.client, "lookup", query=PARAPHRASE))["hit"]


async def test_bad_settings_change_nothing_and_those_that_wait_are_named(running, caplog):
    async with running() as service:
        for bad, said in ((SetupError("line 3"), "line 3"), (Settings(), "no API key left")):
            await service.change(bad)
            assert said in caplog.text
            assert [await status(service.client, key) for key in ("acme-key", "x")] == [200, 401]
        await service.change(
            storage={"redis_url": "redis://:hunter2@127.0.0.1:1"},
            models={"threads": 7},
            tenants={"globex": {"api_keys": ["new"]}},
        )
        assert await status(service.client, "new") == 200
        metrics = (await service.client.get("/metrics")).text
    assert "only at a restart: models.threads, storage.redis_url" in caplog.text
    assert "hunter2" not in caplog.text
    assert 'reloads_total{outcome="refused"} 2' in metrics


async def test_a_stream_ends_under_the_settings_that_it_began_with(running, provider, tmp_path):
    async with running(backends=backends(provider.url)) as service:
        chat, gate = Sdk("chat", service.url, "acme-key"), asyncio.Event()
        provider.next(text="Thirty days from delivery.", gate=gate)
        stream = asyncio.create_task(chat.ask(STORED, stream=True))
        await until(lambda: provider.calls)
        await service.change(Settings(tenants={"other": {"api_keys": ["other-key"]}}))
        refused = await status(service.client, "acme-key")
        gate.set()
        assert refused == 401
        assert (await stream).text == "Thirty days from delivery."

        await service.change()
        assert (await chat.ask(STORED)).hit
        await service.change(tenants={"acme": {"limits": {"rpm": 1}}})
        await chat.ask("What is 1 plus 7?")
        assert (await refusal(chat.ask("What is 2 plus 7?")))[0] == 429
        await chat.close()


async def test_a_backends_calls_and_prompt_cache_are_remembered(running, provider):
    limits = {"anthropic": {"limits": {"*": {"concurrency": 1, "queue": 0}}}}
    async with running(backends=deep_update(backends(provider.url), limits)) as service:
        claude, gate = Sdk("messages", service.url, "acme-key"), asyncio.Event()
        provider.next(gate=gate)
        first = asyncio.create_task(claude.ask("What is 1 plus 7?", system=LONG_PROMPT))
        await until(lambda: provider.calls)
        await service.change(tenants={"globex": {"mode": "exact"}})
        try:
            assert (await refusal(claude.ask("What is 2 plus 7?")))[0] == 503
        finally:
            gate.set()
        await first
        await claude.ask("What is 3 plus 7?", system=LONG_PROMPT)
        assert provider.calls[-1].counts.written > 0
        await claude.close()
