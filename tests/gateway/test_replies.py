"""Hits, misses and failures, through each provider's SDK."""

import asyncio
import itertools

import pytest

from tests.gateway.clients import SDK_ERRORS
from tests.gateway.provider import KEY
from tests.support import NEAR_MISS, NEAR_MISS_ZH, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH


async def test_a_paraphrase_hits_and_a_near_miss_does_not(sdk, provider):
    miss, hit = await sdk.ask(STORED), await sdk.ask(PARAPHRASE)
    assert (miss.status["fwd"], miss.status["stored"]) == ("miss", True)
    assert (hit.hit, hit.status["detail"], hit.text) == (True, "semantic", miss.text)
    assert hit.status["key"] == miss.status["key"]
    assert not (await sdk.ask(NEAR_MISS)).hit
    assert len(provider.calls) == 2


async def test_a_chinese_paraphrase_hits_and_a_near_miss_does_not(chat):
    miss = await chat.ask(STORED_ZH)
    assert not (await chat.ask(NEAR_MISS_ZH)).hit
    assert (await chat.ask(PARAPHRASE_ZH)).text == miss.text


async def test_an_answer_replays_whole_in_either_form_as_a_new_reply(sdk, provider, clock):
    provider.usual.rich = True
    for first, second in itertools.product((False, True), repeat=2):
        system = f"Streamed: {first}, then {second}."
        miss = await sdk.ask(STORED, system=system, stream=first)
        clock.now += 7
        hit = await sdk.ask(STORED, system=system, stream=second)
        assert hit.hit
        assert "Let me see." in str(miss.content)
        assert (hit.text, hit.content) == (miss.text, miss.content)
        assert hit.id != miss.id
        assert not hit.tokens
        assert (hit.headers["age"], hit.status["ttl"]) == ("7", str(86_400 - 7))
    assert len(provider.calls) == 4


async def test_several_choices_and_the_usage_chunk_replay(chat):
    usage = {"stream_options": {"include_usage": True}}
    miss = await chat.ask(STORED, stream=True, n=2, **usage)
    hit = await chat.ask(STORED, stream=True, n=2, **usage)
    assert len(hit.content) == 2
    assert hit.content == miss.content
    assert miss.tokens > hit.tokens == 0


async def test_only_a_reply_that_finished_normally_is_stored(sdk, provider):
    for finish, stream in itertools.product(("length", "refusal", "tool"), (False, True)):
        provider.next(finish=finish)
        assert not (await sdk.ask(STORED, stream=stream)).hit
    provider.next(text="")
    assert (await sdk.ask(STORED)).status["detail"] == "incomplete"
    assert not (await sdk.ask(STORED)).hit
    assert (await sdk.ask(STORED)).hit


async def test_a_broken_stream_raises_in_the_sdk_and_is_not_stored(sdk, provider):
    for fault in ("error", "cut", "drop"):
        provider.next(fault=fault)
        with pytest.raises(SDK_ERRORS) as raised:
            await sdk.ask(STORED, stream=True)
        assert KEY not in str(raised.value)
        assert ("overloaded" if fault == "error" else "backend") in str(raised.value)
    assert not (await sdk.ask(STORED, stream=True)).hit
    assert (await sdk.ask(STORED)).hit


async def test_a_chat_stream_with_no_end_marker_needs_its_usage(chat, provider):
    provider.usual.done = False
    await chat.ask(STORED, stream=True, headers={"Cache-Control": "no-transform"})
    assert not (await chat.ask(STORED, stream=True)).hit
    assert (await chat.ask(STORED)).hit


async def test_a_backend_error_keeps_its_status_body_and_retry_after(sdk, provider, stats):
    body = {"error": {"code": 429, "message": "slow down", "status": "RESOURCE_EXHAUSTED"}}
    provider.next(status=429, body=body, headers={"Retry-After": "13"})
    with pytest.raises(SDK_ERRORS, match="slow down") as raised:
        await sdk.ask(STORED)
    response = raised.value.response
    assert (response.status_code, response.headers["retry-after"]) == (429, "13")
    assert response.json() == body
    assert not (await sdk.ask(STORED)).hit
    assert (await stats())["errors"] == 1


async def test_keys_stay_on_their_own_side(sdk, provider):
    provider.next(status=401, body={"error": {"message": f"Incorrect key: {KEY}"}})
    with pytest.raises(SDK_ERRORS, match=r"Incorrect key: \[redacted\]"):
        await sdk.ask(STORED)
    provider.next(headers={"Set-Cookie": "who=acme", "X-Seen": KEY})
    assert KEY not in str(dict((await sdk.ask(STORED)).headers))
    await sdk.ask(NEAR_MISS)
    assert "acme" not in str(provider.calls)


async def test_the_proxys_own_errors_have_the_providers_shape(sdk, sdk_for, provider):
    with pytest.raises(SDK_ERRORS, match="not valid") as refused:
        await sdk_for(sdk.api, "wrong").ask(STORED)
    with pytest.raises(SDK_ERRORS, match=r"cache\.scop: is not a field") as misspelt:
        await sdk.ask(STORED, cache={"scop": ["staff"]})
    for raised, status in ((refused, 401), (misspelt, 400)):
        response = raised.value.response
        assert response.status_code == status
        assert ("status" if sdk.api == "gemini" else "type") in response.json()["error"]
        assert "cache-status" not in response.headers
    assert not provider.calls


async def test_model_lists_and_token_counts_pass_through(sdk_for, provider):
    gpt, claude, gemini = (sdk_for(api).client for api in ("chat", "messages", "gemini"))
    turns = [{"role": "user", "content": "Hi"}]
    assert (await gpt.models.list()).data[0].id == "listed"
    assert (await claude.models.list()).data[0].id == "listed"
    assert (await gemini.models.list())[0].name == "models/listed"
    assert (await gpt.models.retrieve("org/name")).id == "listed"
    assert (await gpt.responses.input_tokens.count(model="m", input="Hi")).input_tokens == 7
    assert (await claude.messages.count_tokens(model="m", messages=turns)).input_tokens == 7
    assert (await gemini.models.count_tokens(model="m", contents="Hi")).total_tokens == 7
    key_headers = [next(k for k, v in c.headers.items() if KEY in v) for c in provider.calls[:3]]
    assert key_headers == ["authorization", "x-api-key", "x-goog-api-key"]


async def test_a_responses_hit_echoes_its_own_caller_and_can_be_continued(sdk_for, provider):
    create = sdk_for("responses").client.responses.create
    miss = await create(model="gpt-5", input=STORED, metadata={"who": "first"})
    hit = await create(model="gpt-5", input=STORED, metadata={"who": "second"})
    assert hit.metadata == {"who": "second"}
    await create(model="gpt-5", input="And then?", previous_response_id=hit.id)
    assert provider.calls[1].body["previous_response_id"] == miss.id


async def test_a_templated_hit_does_not_lead_to_the_first_callers_prompt(sdk_for):
    create = sdk_for("responses").client.responses.create
    extra = {"cache": {"query": STORED, "template": "t", "documents": {"d": "1"}}}
    miss = await create(model="gpt-5", input=f"For Ann: {STORED}", extra_body=extra)
    hit = await create(model="gpt-5", input=f"For Bob: {STORED}", extra_body=extra)
    assert hit.output_text == miss.output_text
    assert miss.id not in hit.id


async def test_the_end_of_a_stream_waits_for_the_store(acme, service, monkeypatch):
    put = service.ledger.put

    async def slow_put(*arguments):
        await asyncio.sleep(0.2)
        return await put(*arguments)

    monkeypatch.setattr(service.ledger, "put", slow_put)
    body = {"model": "m", "messages": [{"role": "user", "content": STORED}], "stream": True}
    async with acme.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.aiter_lines():
            if '"stop"' in line:
                only = {"Cache-Control": "only-if-cached"}
                again = await acme.post("/v1/chat/completions", json=body, headers=only)
    assert again.status_code == 200


async def test_cache_control(chat, provider, clock):
    async def ask(directive):
        return await chat.ask(STORED, headers={"Cache-Control": directive})

    with pytest.raises(SDK_ERRORS) as raised:
        await ask("only-if-cached")
    assert (raised.value.status_code, provider.calls) == (504, [])
    assert raised.value.response.headers["x-should-retry"] == "false"
    assert "stored" not in (await ask("no-store")).status
    first = await ask("")
    assert not first.hit
    clock.now += 100
    for directive in ("no-store", "only-if-cached", "Max-Age=100", "min-fresh=86300", "x=1"):
        assert (await ask(directive)).text == first.text
    for directive in ("max-age=99", "no-cache", "min-fresh=86400", "max-age=soon"):
        fresh = await ask(directive)
        assert fresh.status["fwd"] == "request"
        assert (await ask("")).text == fresh.text
        clock.now += 1


async def test_an_earlier_cache_status_is_kept(chat, provider):
    provider.next(headers={"Cache-Status": "edge; fwd=miss"})
    assert (await chat.ask(STORED)).headers["cache-status"].startswith("edge; fwd=miss, cache-")
