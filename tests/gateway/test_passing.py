"""The routes that are passed on: stateless ones, and those to what a provider holds."""

import asyncio
import io

import pytest
from openai import NotFoundError
from pydantic import ValidationError

from tests.gateway.clients import backends, refusal
from tests.gateway.provider import KEY, Provider, until
from tests.support import STORED, make_settings, serving

AUDIO = ("a.mp3", b"\xff\x00" * 100_000)
GIVEN = {
    "backends": {name: {"tenant": "acme"} for name in ("openai", "anthropic", "gemini")},
    "tenants": {
        "acme": {"restricted_keys": [{"key": "staff", "roles": ["proxy"], "scopes": ["s"]}]}
    },
}


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_stateless_routes_work_and_are_billed(chat, provider, stats):
    client = chat.client
    assert (await client.moderations.create(input="x")).results[0].flagged
    speech = await client.audio.speech.create(model="tts-1", voice="alloy", input="x" * 1_000)
    assert speech.content == b"first\xfflast"
    assert (await client.audio.transcriptions.create(model="whisper-1", file=AUDIO)).text == "你好"
    assert AUDIO[1] in provider.calls[-1].raw
    image = await client.images.generate(model="gpt-image-1.5", prompt="A cat")
    assert len(image.data[0].b64_json) == 200_000
    text = {"model": "gpt-3.5-turbo-instruct", "prompt": "Hi"}
    assert (await client.completions.create(**text)).choices[0].text
    assert len([chunk async for chunk in await client.completions.create(**text, stream=True)]) == 2
    assert "acme-key" not in str(provider.calls)

    report = await stats()
    spent = {model: figures["spent"]["cost"] for model, figures in report["models"].items()}
    expected = {"tts-1": 0.015, "whisper-1": 0.006, "gpt-image-1.5": 0.0325, text["model"]: 0.005}
    assert spent == pytest.approx({"(none)": 0, **expected})
    assert (report["total"]["bypasses"], report["total"]["unmetered_calls"]) == (6, 0)


async def test_a_reply_streams_and_an_error_keeps_its_status_but_not_the_key(chat, provider):
    provider.next(gate=(gate := asyncio.Event()))
    speak = {"model": "tts-1", "voice": "alloy", "input": "Hi"}
    async with chat.client.audio.speech.with_streaming_response.create(**speak) as reply:
        chunks = reply.iter_bytes()
        assert await anext(chunks) == b"first\xff"
        gate.set()
        assert [chunk async for chunk in chunks] == [b"last"]
    provider.next(status=429, body={"error": {"message": KEY}}, headers={"Retry-After": "7"})
    status, headers, message = await refusal(chat.client.audio.speech.create(**speak))
    assert (status, headers["retry-after"], KEY in message) == (429, "7", False)


class TestUploads:
    @pytest.fixture
    async def provider(self, clock):
        fake = Provider(clock)
        fake.arrived = bytearray()

        async def watching(scope, receive, send):
            async def noted():
                message = await receive()
                fake.arrived += message.get("body", b"")
                return message

            await fake.app(scope, noted, send)

        async with serving(watching) as fake.url:
            yield fake

    @pytest.mark.parametrize("config", [{"proxy": {"max_body_bytes": 1_000}}])
    async def test_a_form_reaches_the_backend_before_it_is_all_sent(self, acme, provider):
        model = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n'
        file = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + b"x" * 5_000

        async def form():
            yield model + file
            await until(lambda: file in provider.arrived)
            yield b"\r\n--b--\r\n"

        route, kind = (
            "/v1/audio/transcriptions",
            {"Content-Type": "multipart/form-data; boundary=b"},
        )
        assert (await acme.post(route, content=form(), headers=kind)).status_code == 200
        assert provider.calls[0].raw == model + file + b"\r\n--b--\r\n"
        assert (await acme.post(route, content=file, headers=kind)).status_code == 413


@pytest.mark.parametrize(
    "config",
    [{"tenants": {"acme": {"limits": {"budget": 0.01}}, "globex": {"limits": {"rpm": 1}}}}],
)
async def test_rates_and_budgets_hold(chat, sdk_for):
    def transcribe():
        return chat.client.audio.transcriptions.create(model="whisper-1", file=AUDIO)

    await transcribe()
    await transcribe()
    assert "budget is spent" in (await refusal(transcribe()))[2]
    await chat.client.moderations.create(input="It is free.")
    other = sdk_for("chat", "globex-key").client
    await other.moderations.create(input="x")
    assert (await refusal(other.moderations.create(input="x")))[0] == 429


async def test_what_a_provider_holds_is_refused_on_a_shared_backend(sdk_for, provider):
    openai, anthropic, gemini = (sdk_for(api).client for api in ("chat", "messages", "gemini"))
    for request in (
        openai.files.create(file=AUDIO, purpose="batch"),
        openai.responses.retrieve("resp_1"),
        openai.conversations.create(),
        openai.chat.completions.list(),
        anthropic.messages.batches.retrieve("b1"),
        gemini.files.get(name="files/f1"),
    ):
        status, _, message = await refusal(request)
        assert (status, 'Set tenant = "acme" in [backends.' in message) == (403, True)
    assert provider.calls == []


@pytest.mark.parametrize("config", [GIVEN])
async def test_and_is_reached_by_the_tenant_that_has_the_backend(sdk_for, provider):
    openai, anthropic, gemini = (sdk_for(api).client for api in ("chat", "messages", "gemini"))
    assert (await openai.files.create(file=AUDIO, purpose="batch")).id == "file-1"
    assert AUDIO[1] in provider.calls[-1].raw
    assert (await openai.files.content("file-1")).content == b"\x00held\xff"
    await openai.files.delete("file-1")
    await openai.batches.list(limit=3)
    assert provider.calls[-1].url == f"{provider.url}/v1/batches?limit=3"

    miss, hit = [await sdk_for("responses").ask(STORED) for _ in range(2)]
    await openai.responses.retrieve(hit.id)
    assert provider.calls[-1].url == f"{provider.url}/v1/responses/{miss.id}"

    results = await anthropic.messages.batches.results("b1")
    assert [line.custom_id async for line in results] == ["a"]
    uploaded = await gemini.files.upload(
        file=io.BytesIO(b"notes"), config={"mime_type": "text/plain"}
    )
    assert (uploaded.name, provider.calls[-1].raw) == ("files/f1", b"notes")
    assert await gemini.files.download(file="files/f1") == b"\x00held\xff"
    assert "acme-key" not in str(provider.calls)

    provider.calls.clear()
    other = sdk_for("chat", "globex-key")
    for request in (other.client.files.content("file-1"), other.ask(STORED, model="gpt-5")):
        assert (await refusal(request))[0] == 404
    assert (await refusal(sdk_for("chat", "staff").client.files.content("file-1")))[0] == 403
    assert provider.calls == []


class TestBesideASharedBackend:
    @pytest.fixture
    def config(self, provider):
        own = {"base_url": f"{provider.url}/own", "api_key": f"{KEY}-2", "tenant": "acme"}
        route = {"fallback": [{"backend": "own"}]}
        return {"backends": {"own": {"protocol": "openai", **own}}, "routes": {"*": route}}

    async def test_each_tenant_keeps_to_its_own(self, chat, sdk_for, provider):
        await chat.ask(STORED)
        await chat.client.files.retrieve("file-1")
        other = sdk_for("chat", "globex-key")
        provider.next(status=503)
        assert (await refusal(other.ask(STORED)))[0] == 503
        assert (await refusal(other.client.files.retrieve("file-1")))[0] == 403
        assert ["/own/" in call.url for call in provider.calls] == [True, True, False]


def test_a_tenants_backend_cannot_share_its_key(tmp_path):
    shared = backends("http://127.0.0.1")["openai"]
    for own, cause in (({"tenant": "acme"}, "a key of its own"), ({"tenant": "acne"}, "not in")):
        with pytest.raises(ValidationError, match=cause):
            make_settings(tmp_path, backends={"shared": shared, "own": shared | own})


@pytest.mark.parametrize("config", [GIVEN])
async def test_an_unknown_route_answers_in_the_providers_shape(acme, chat, provider):
    for path, headers, field, kind in (
        ("/v1/organization/users", {}, "type", "not_found_error"),
        ("/v1/embeddings", {}, "type", "not_found_error"),
        ("/v1/files/%2E%2E/organization/users", {}, "type", "not_found_error"),
        ("/openai/v1/nothing", {}, "type", "not_found_error"),
        ("/v1beta/nothing", {}, "status", "NOT_FOUND"),
        ("/v1/nothing", {"x-goog-api-key": "k"}, "status", "NOT_FOUND"),
    ):
        response = await acme.get(path, headers=headers)
        assert (response.status_code, response.json()["error"][field]) == (404, kind)
    anthropic = await acme.get("/v1/nothing", headers={"anthropic-version": "2023-06-01"})
    assert anthropic.json()["type"] == "error"
    with pytest.raises(NotFoundError) as raised:
        await chat.client.get("/nothing", cast_to=object)
    assert raised.value.type == "not_found_error"
    assert (await acme.get("/v1/lookup")).json()["status"] == 405
    assert provider.calls == []
