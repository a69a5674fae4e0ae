"""Azure OpenAI, as a client of the service and as its backend."""

import openai
import pytest

from cache_service.settings.backends import BackendSettings
from tests.gateway.clients import refusal
from tests.gateway.provider import KEY
from tests.support import PARAPHRASE, STORED

VERSION = "2024-10-21"


@pytest.fixture
async def azure(acme):
    made = {"azure_endpoint": str(acme.base_url), "api_version": VERSION, "max_retries": 0}
    async with openai.AsyncAzureOpenAI(api_key="acme-key", **made) as client:
        yield client


def ask(client, text=STORED, model="prod"):
    return client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}])


async def test_without_an_azure_backend_the_deployment_is_the_model(azure, chat, acme, provider):
    first = await ask(azure)
    for client in (azure, chat.client):
        assert (await ask(client, PARAPHRASE)).choices == first.choices
    assert (await ask(azure, model="test")).choices != first.choices
    await azure.responses.create(model="prod", input=STORED)
    await azure.embeddings.create(model="vectors", input="a")
    await azure.models.list()
    paths = [call.url.removeprefix(f"{provider.url}/v1/") for call in provider.calls]
    assert paths == [*["chat/completions"] * 2, "responses", "embeddings", "models"]
    assert "acme-key" not in str(provider.calls)
    assert (await refusal(ask(azure.with_options(api_key="wrong"))))[0] == 401

    for named in ({}, {"model": "other"}):
        await acme.post("/openai/deployments/d-1/embeddings", json={"input": str(named), **named})
        assert provider.calls[-1].body["model"] == "d-1"
        route = "/openai/deployments/d-1/audio/transcriptions"
        await acme.post(route, data=named, files={"file": b"sound"})
        sent = provider.calls[-1].raw
        assert (sent.count(b'name="model"\r\n\r\nd-1\r\n'), b"other" in sent) == (1, False)


class TestBackend:
    @pytest.fixture
    def config(self, provider, version):
        azure = {"api_version": version} if version else {"azure": True}
        return {"backends": {"openai": {"base_url": provider.url, **azure}}}

    @pytest.mark.parametrize(
        ("version", "path"),
        [
            (None, "v1/chat/completions"),
            ("2025-04-01", "deployments/prod/chat/completions?api-version=2025-04-01"),
        ],
    )
    async def test_each_client_gets_the_path_of_its_version(
        self, azure, chat, acme, provider, path
    ):
        for client in (chat.client, azure, azure):
            await ask(client)
        await azure.responses.create(model="prod", input=STORED)
        await acme.post(
            "/openai/v1/embeddings?api-version=preview", json={"model": "e", "input": "a"}
        )
        assert [call.url.removeprefix(f"{provider.url}/openai/") for call in provider.calls] == [
            path,
            f"deployments/prod/chat/completions?api-version={VERSION}",
            f"responses?api-version={VERSION}",
            "v1/embeddings?api-version=preview",
        ]
        for call in provider.calls:
            assert (call.headers["api-key"], "authorization" in call.headers) == (KEY, False)


def test_a_resources_own_address_is_known_for_azures():
    def is_azure(url):
        return BackendSettings(protocol="openai", base_url=url).is_azure

    assert is_azure("https://acme.openai.azure.com")
    assert not is_azure("https://acme.openai.azure.com/openai/v1")
    assert not is_azure("https://api.openai.com")
