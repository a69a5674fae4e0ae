"""Keys, the choice of backend, and limits."""

import socket
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_service.gateway.wire import Framer, data_of
from cache_service.settings.root import Settings
from cache_service.wiring import open_service
from tests.gateway.clients import SDK_ERRORS, backends
from tests.gateway.provider import KEY
from tests.support import STORED, http_clients

CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": [{"role": "user", "content": STORED}]}


@pytest.fixture
def config(provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = {
            "local": f"{provider.url}/local",
            "down": f"http://127.0.0.1:{closed.getsockname()[1]}",
        }
        named = {
            name: {"protocol": "openai", "base_url": url, "api_key": KEY, "models": [f"{name}-*"]}
            for name, url in urls.items()
        }
        restricted = [
            {"key": "reader", "roles": ["lookup"]},
            {"key": "staff", "roles": ["proxy", "admin"], "scopes": ["staff"]},
            {"key": "thrifty", "roles": ["proxy"], "backends": ["local"]},
        ]
        yield {
            "backends": named,
            "tenants": {"acme": {"restricted_keys": restricted}},
            "server": {"max_body_bytes": 1_000},
            "proxy": {"max_body_bytes": 10_000},
        }


async def test_restricted_keys(connect, provider):
    async def status(key, **more):
        return (await connect(key).post(CHAT, json=BODY | more)).status_code

    assert await status("acme-key") == 200
    assert await status("reader") == await status("staff") == await status("thrifty") == 403
    assert await status("staff", cache={"scope": ["staff"]}) == 200
    assert await status("thrifty", model="local-1") == 200
    assert provider.calls[-1].url == f"{provider.url}/local/chat/completions"
    for key in ("staff", "thrifty"):
        assert (await connect(key).get("/v1/stats")).status_code == 403


async def test_a_key_in_geminis_url_is_taken_and_not_forwarded(connect, provider):
    body = {"contents": [{"parts": [{"text": STORED}]}]}
    path = "/v1beta/models/g:streamGenerateContent?alt=sse"
    assert (await connect().post(f"{path}&key=acme-key", json=body)).status_code == 200
    assert provider.calls[0].url == provider.url + path


async def test_with_no_tenants_any_key_will_do(models, provider, tmp_path):
    only = {"main": backends(provider.url)["openai"]}
    settings = Settings(backends=only, storage={"data_dir": tmp_path}, models={"deadline": 120})
    async with open_service(settings, models=models) as service, http_clients(service) as connect:
        assert (await connect("anything").post(CHAT, json=BODY)).status_code == 200
        missing = await connect().post("/v1/messages", json=BODY)
    assert "anything" not in str(provider.calls)
    assert (missing.status_code, missing.json()["error"]["type"]) == (404, "not_found_error")


async def test_a_backend_that_is_down_or_redirects_is_a_502(chat, provider):
    provider.next(status=307, headers={"Location": provider.url})
    for model, cause in (("down-1", "failed"), ("m", "redirects")):
        with pytest.raises(SDK_ERRORS, match=cause) as raised:
            await chat.ask(STORED, model=model)
        assert raised.value.status_code == 502


async def test_bad_bodies(acme, provider):
    for raw in (b"", b"[]", b'{"a": NaN}', b"\xff", b"[" * 9_000, b'{"model": 1}'):
        response = await acme.post(CHAT, content=raw)
        assert response.status_code == 400
        assert response.json()["error"]["type"] == "invalid_request_error"
    too_large = await acme.post(CHAT, json=BODY | {"x": "x" * 10_000})
    assert (too_large.status_code, provider.calls) == (413, [])
    assert (await acme.post(CHAT, json=BODY | {"x": "x" * 5_000})).status_code == 200


async def test_a_reply_of_an_unknown_shape_is_passed_on_and_not_stored(acme, provider):
    provider.next(body={"choices": "none"})
    assert (await acme.post(CHAT, json=BODY)).json() == {"choices": "none"}
    assert "Answer 2" in (await acme.post(CHAT, json=BODY)).text


@given(st.sampled_from(["\n", "\r\n"]), st.lists(st.integers(0, 60), max_size=8))
def test_events_survive_any_chunking(newline, cuts):
    stream = "event: a\ndata: 1\u2028一\n\n: ping\n\ndata: 2\n\n".replace("\n", newline).encode()
    edges, framer = [0, *sorted(cuts), 60], Framer()
    events = [e for a, b in pairwise(edges) for e in framer.feed(stream[a:b])]
    assert b"".join(events) + framer.rest == stream
    assert [data_of(event) for event in events] == ["1\u2028一".encode(), b"", b"2"]
