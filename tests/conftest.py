"""Fixtures. Every test that needs a model uses the real default models."""

import functools
import os
import socket
from contextlib import asynccontextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, settings

from cache_service import Client
from cache_service.api.app import create_app
from cache_service.settings.models import ModelSettings
from cache_service.wiring import load_models, open_service
from tests.support import Clock, http_clients, make_settings, serving

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("CACHE_SERVICE_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def models():
    """The real models. They are pure functions, so each result is computed once a run."""
    loaded = load_models(ModelSettings())
    loaded.embedder.embed = functools.cache(loaded.embedder.embed)
    loaded.judge.confidence = functools.cache(loaded.judge.confidence)
    return loaded


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def config():
    """Settings to add to the usual ones. Override this fixture, or parametrise it."""
    return {}


@pytest.fixture
def start(models, clock, tmp_path, config):
    """Opens a service on this test's data folder; call it again for a restart."""

    def _start(models=models, **overrides):
        chosen = make_settings(tmp_path / "data", **(config | overrides))
        return open_service(chosen, models=models, clock=clock)

    return _start


@pytest.fixture
async def service(start):
    async with start() as running:
        yield running


@pytest.fixture
def cache(service):
    return service.cache


@pytest.fixture
async def connect(service):
    """Makes HTTP clients of the service, each with the key given."""
    async with http_clients(service) as make:
        yield make


@pytest.fixture
def acme(connect):
    return connect("acme-key")


@pytest.fixture
def background():
    """Enters an async context manager on another thread's event loop."""
    with start_blocking_portal() as portal:
        yield portal.wrap_async_context_manager


@pytest.fixture
def url(start, background):
    """A service on a thread of its own, so that blocking clients can call it."""

    @asynccontextmanager
    async def running():
        async with start() as service, serving(create_app(service)) as address:
            yield address

    with background(running()) as address:
        yield address


@pytest.fixture
def client(url):
    with Client(url, key="acme-key", timeout=120) as made:
        yield made


@pytest.fixture
def dead_url():
    """A port that this test holds, and does not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
