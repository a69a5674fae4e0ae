"""A service on a thread of its own, so that blocking clients can call it."""

import socket
from contextlib import asynccontextmanager

import pytest
from anyio.from_thread import start_blocking_portal

from cache_service import Client
from cache_service.api.app import create_app
from tests.support import serving


@pytest.fixture
def background():
    """Enters an async context manager on another thread's event loop."""
    with start_blocking_portal() as portal:
        yield portal.wrap_async_context_manager


@pytest.fixture
def url(start, background):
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
