"""Retries, the deadline, fallback, the breaker and stale answers."""

import asyncio

import pytest
from pydantic.v1.utils import deep_update

from cache_service.cache.maintenance.sweeper import sweep
from tests.gateway.clients import MODELS, SDK_ERRORS, backends, refusal
from tests.gateway.provider import Script, until
from tests.support import NEAR_MISS, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH, post

PROTOCOLS = ("openai", "anthropic", "gemini")
RETRY = {"retry": {"times": 2, "wait": 0.001}}
SPARES = {"*": {"fallback": [{"backend": f"{p}-spare", "model": "spare"} for p in PROTOCOLS]}}
STALE = {"acme": {"ttl": 60, "stale_if_error": 600}}


@pytest.fixture
async def service(start, provider, config):
    """Each protocol has a second backend, which serves the model `spare`."""
    spares = backends(f"{provider.url}/spare")
    both = backends(provider.url) | {
        f"{p}-spare": spares[p] | {"models": ["spare"]} for p in spares
    }
    async with start(**deep_update({"backends": both}, config)) as running:
        yield running


def configured(backend=None, **more):
    config = {"backends": dict.fromkeys(PROTOCOLS, backend or {}), **more}
    return pytest.mark.parametrize("config", [config], ids=[""])


def break_first(provider, **script):
    provider.choose = lambda call: provider.usual if "/spare/" in call.url else Script(**script)


def models_called(provider):
    return [call.model for call in provider.calls]


def revision(version):
    return {"type": "document.revised", "data": {"id": "refunds", "version": version}}


@configured(RETRY, tenants={"acme": {"limits": {"rpm": 1}}})
@pytest.mark.parametrize(
    ("sdk", "stream"), [("messages", True), ("gemini", False)], indirect=["sdk"]
)
async def test_429s_and_529s_are_retried_as_one_request(sdk, provider, stats, stream):
    provider.next(status=429, headers={"retry-after-ms": "60"})
    provider.next(status=529)
    start = asyncio.get_running_loop().time()
    said = await sdk.ask(STORED, stream=stream)
    assert asyncio.get_running_loop().time() - start >= 0.06
    assert (await sdk.ask(STORED)).text == said.text
    assert (len(provider.calls), (await stats())["protection"]["retries"]) == (3, 2)


@configured(RETRY)
async def test_retries_are_bounded_and_the_sdk_adds_none(claude, provider):
    provider.usual.status = 529
    claude.client.max_retries = 2
    assert (await refusal(claude.ask(STORED)))[0] == 529
    assert len(provider.calls) == 3


@configured(RETRY, routes=SPARES)
async def test_a_bad_request_and_a_stream_that_has_begun_are_not_tried_again(sdk, provider):
    provider.next(status=400)
    assert (await refusal(sdk.ask(STORED)))[0] == 400
    provider.next(fault="drop")
    with pytest.raises(SDK_ERRORS):
        await sdk.ask(STORED, stream=True)
    assert len(provider.calls) == 2


@configured(RETRY, proxy={"deadline": 5})
async def test_a_wait_past_the_deadline_is_left_to_the_client(chat, provider):
    provider.next(status=429, headers={"retry-after": "8"})
    status, headers, _ = await refusal(chat.ask(STORED))
    assert (status, headers["retry-after"], len(provider.calls)) == (429, "8", 1)
    assert "x-should-retry" not in headers


@configured({"breaker": {"failures": 1}}, proxy={"deadline": 0.5})
async def test_the_deadline_ends_a_stall_but_not_a_stream_that_has_begun(chat, provider):
    provider.usual.gate = asyncio.Event()
    options = {"cache": {"tools": True}}
    stream = asyncio.create_task(chat.ask(STORED, stream=True, model="other", **options))
    await until(lambda: provider.calls)
    status, _, message = await refusal(chat.ask(STORED, **options))
    assert (status, "deadline" in message) == (504, True)
    await until(lambda: provider.calls[1].hung_up)
    assert "keeps failing" in (await refusal(chat.ask(STORED, **options)))[2]
    provider.usual.gate.set()
    assert (await stream).text.endswith("delivery.")


@configured(routes=SPARES)
async def test_a_fallbacks_answer_is_never_the_first_models(sdk, provider):
    break_first(provider, status=529)
    spare = await sdk.ask(STORED, stream=True)
    again = await sdk.ask(STORED)
    assert spare.status["fallback"].endswith('-spare"')
    assert (again.text, again.hit, "fallback" in again.status) == (spare.text, True, True)
    assert models_called(provider) == [MODELS[sdk.api], "spare", MODELS[sdk.api]]
    break_first(provider)
    recovered = await sdk.ask(STORED)
    assert (recovered.hit, "fallback" in recovered.status) == (False, False)
    assert recovered.text != spare.text


@configured({"timeout": 0.05, **RETRY}, routes=SPARES)
async def test_a_stalled_backend_is_retried_and_then_passed_over(chat, provider):
    break_first(provider, gate=asyncio.Event())
    assert "fallback" in (await chat.ask(STORED)).status
    assert models_called(provider) == ["gpt-5"] * 3 + ["spare"]


@configured(RETRY, routes=SPARES)
async def test_if_all_fail_the_first_backends_error_stands(chat, provider):
    provider.next(status=429, body={"error": {"type": "insufficient_quota", "message": "broke"}})
    provider.next(status=404)
    assert "broke" in (await refusal(chat.ask(STORED)))[2]
    provider.next(status=503)
    assert (await refusal(chat.ask(STORED, model="spare")))[0] == 503
    assert models_called(provider) == ["gpt-5", "spare", "spare"]


@configured(
    routes=SPARES,
    tenants={
        "acme": {
            "limits": {"rpm": 1},
            "restricted_keys": [{"key": "narrow", "roles": ["proxy"], "backends": ["openai"]}],
        }
    },
)
async def test_fallback_is_no_way_round_a_key_or_a_limit(chat, sdk_for, provider):
    break_first(provider, status=503)
    assert (await refusal(sdk_for("chat", "narrow").ask(STORED)))[0] == 503
    assert (await refusal(chat.ask(STORED)))[0] == 429
    assert (await refusal(chat.ask(STORED, headers={"Cache-Control": "only-if-cached"})))[0] == 504
    assert models_called(provider) == ["gpt-5"]


@configured(routes=SPARES)
@pytest.mark.parametrize("revised", [False, True])
async def test_a_revision_before_the_fallback_keeps_its_answer_out(chat, acme, provider, revised):
    await post(acme, "revisions", **revision("1"))
    provider.next(status=503, gate=(gate := asyncio.Event()))
    asking = asyncio.create_task(chat.ask(STORED, cache={"documents": {"refunds": None}}))
    await until(lambda: provider.calls)
    if revised:
        await post(acme, "revisions", **revision("2"))
    gate.set()
    assert ("stored" in (await asking).status) is not revised


@configured({"breaker": {"failures": 2, "cooldown": 30}}, routes=SPARES)
async def test_an_open_breaker_spares_the_backend_until_it_recovers(chat, provider, clock):
    async def called():
        provider.calls.clear()
        await chat.ask(STORED, headers={"Cache-Control": "no-cache"})
        return models_called(provider)

    break_first(provider, status=500)
    both = ["gpt-5", "spare"]
    assert [await called() for _ in range(3)] == [both, both, ["spare"]]
    clock.now += 30
    assert [await called() for _ in range(2)] == [both, ["spare"]]
    clock.now += 30
    break_first(provider)
    assert [await called() for _ in range(2)] == [["gpt-5"], ["gpt-5"]]


@configured(tenants=STALE)
async def test_an_expired_answer_is_served_only_while_the_backend_fails(
    sdk, provider, clock, service
):
    first = await sdk.ask(STORED)
    clock.now += 100
    await sweep(service)
    provider.next(status=529)
    stale = await sdk.ask(STORED, stream=True)
    assert (stale.text, stale.headers["age"]) == (first.text, "100")
    assert (
        stale.status.items() >= {"fwd": "stale", "ttl": "-40", "detail": "stale_if_error"}.items()
    )
    assert (await sdk.ask(STORED)).text != first.text


@configured(tenants=STALE)
async def test_stale_answers_pass_every_other_rule(chat, sdk_for, acme, provider, clock):
    cited, globex = {"documents": {"refunds": None}}, sdk_for("chat", "globex-key")
    mine = {"text": "Where is my order?", "user": "ann", "cache": {"ttl": 60}}
    english, chinese = await chat.ask(STORED, cache=cited), await chat.ask(STORED_ZH)
    await globex.ask(STORED, cache={"ttl": 60})
    assert "stored" in (await chat.ask(**mine)).status
    clock.now += 100
    provider.usual.status = 503
    assert (await chat.ask(PARAPHRASE, cache=cited)).text == english.text
    assert (await chat.ask(PARAPHRASE_ZH)).text == chinese.text
    for request in (
        chat.ask(NEAR_MISS, cache=cited),
        chat.ask(STORED_ZH, user="bob"),
        chat.ask(STORED_ZH, headers={"Cache-Control": "max-age=90"}),
        chat.ask(STORED_ZH, headers={"Cache-Control": "no-cache"}),
        chat.ask(**mine),
        globex.ask(STORED),
    ):
        assert (await refusal(request))[0] == 503
    provider.next(status=400)
    assert (await refusal(chat.ask(STORED_ZH)))[0] == 400

    await post(acme, "revisions", **revision("2"))
    for text in (STORED, PARAPHRASE):
        assert (await refusal(chat.ask(text, cache=cited)))[0] == 503
    clock.now += 559
    assert (await chat.ask(STORED_ZH)).text == chinese.text
    clock.now += 1
    assert (await refusal(chat.ask(STORED_ZH)))[0] == 503
