"""A running service in front of the fake provider, and SDK clients of it."""

from contextlib import AsyncExitStack

import pytest
from pydantic.v1.utils import deep_update

from tests.gateway.clients import MODELS, Sdk, backends
from tests.gateway.provider import Provider
from tests.support import serving


@pytest.fixture
async def provider(clock):
    fake = Provider(clock)
    async with serving(fake.app) as fake.url:
        yield fake


@pytest.fixture
async def service(start, provider, config):
    async with start(
        backends=deep_update(backends(provider.url), config.get("backends", {}))
    ) as running:
        yield running


@pytest.fixture
async def sdk_for(acme):
    """Makes SDK clients of the service."""
    async with AsyncExitStack() as stack:

        def make(api, key="acme-key"):
            client = Sdk(api, str(acme.base_url).rstrip("/"), key)
            stack.push_async_callback(client.close)
            return client

        yield make


@pytest.fixture(params=MODELS)
def sdk(request, sdk_for):
    """Each API in turn."""
    return sdk_for(request.param)


@pytest.fixture
def chat(sdk_for):
    return sdk_for("chat")


@pytest.fixture
def claude(sdk_for):
    return sdk_for("messages")


@pytest.fixture
def stats(acme):
    async def read():
        return (await acme.get("/v1/stats")).raise_for_status().json()

    return read
