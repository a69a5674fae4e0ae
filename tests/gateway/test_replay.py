"""What a hit may carry over from the request that was first answered."""

import json
from dataclasses import replace

from cache_service.gateway.upstream.routes import Choice
from tests.gateway.clients import refusal
from tests.support import PARAPHRASE, STORED

REASONING = ("Let me see.", "signed", "sealed")


async def test_reasoning_is_only_for_the_very_same_request(sdk, provider):
    provider.usual.rich = True
    miss = await sdk.ask(STORED)
    for stream in (False, True):
        assert "Let me see." in str((await sdk.ask(STORED, stream=stream)).content)
        for text in (PARAPHRASE, STORED.rstrip("?")):
            hit = await sdk.ask(text, stream=stream)
            assert (hit.hit, hit.text) == (True, miss.text)
            assert not any(word in str(hit.content) for word in REASONING)


async def test_a_template_keeps_reasoning_from_a_caller_with_other_text(claude, provider):
    provider.usual.rich = True
    cache = {"query": STORED, "template": "t", "documents": {"d": "1"}}
    await claude.ask(f"Anna's notes. {STORED}", cache=cache)
    hit = await claude.ask(f"Bob's notes. {STORED}", cache=cache)
    assert (hit.status["detail"], "Let me see." in str(hit.content)) == ("exact", False)


async def test_a_hits_items_have_new_ids_that_the_next_turn_can_send(sdk_for, provider):
    provider.usual.rich = True
    create = sdk_for("responses").client.responses.create
    replies = [await create(model="m", input=text) for text in (STORED, STORED, STORED, PARAPHRASE)]
    ids = [item.id for reply in replies for item in reply.output]
    assert len(ids) == len(set(ids)) == 7

    async def sent_ids(reply):
        items = [item.model_dump(exclude_none=True) for item in reply.output]
        await create(model="m", input=[*items, {"role": "user", "content": "And then?"}])
        return [item["id"] for item in provider.calls[-1].body["input"][:-1]]

    assert await sent_ids(replies[1]) == ids[:2]
    [alone] = await sent_ids(replies[3])
    assert alone not in ids[:2]
    assert alone.startswith("msg_")
    assert len(alone) <= 64


async def test_audio_that_the_provider_holds_or_fetches_is_not_cached(sdk_for):
    for source, cached in (
        ({"file_id": "file-1"}, False),
        ({"audio_url": "https://example.com/a.mp3"}, False),
        ({"audio_url": "data:audio/mp3;base64,AAAA"}, True),
    ):
        parts = [{"type": "input_audio", **source}, {"type": "input_text", "text": STORED}]
        said = await sdk_for("responses").ask(parts)
        assert said.status["detail"] == ("no_candidate" if cached else "server_state")


def asking_for(api, *names):
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        "responses": {"text": {"format": {"type": "json_schema", "schema": schema}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "gemini": {"generationConfig": {"responseJsonSchema": schema}},
    }[api]


async def test_schemas_in_another_order_have_entries_of_their_own(acme):
    turns = [{"role": "user", "content": STORED}]
    for api, path, body in (
        ("chat", "/v1/chat/completions", {"model": "m", "messages": turns}),
        ("responses", "/v1/responses", {"model": "m", "input": turns}),
        ("messages", "/v1/messages", {"model": "m", "messages": turns}),
        ("gemini", "/v1/models/m:generateContent", {"contents": [{"parts": [{"text": STORED}]}]}),
    ):
        hits = []
        for names in [("why", "answer"), ("answer", "why")] * 2:
            reply = await acme.post(path, json=body | asking_for(api, *names))
            hits.append("; hit" in reply.headers["cache-status"])
        assert hits == [False, False, True, True]


async def test_an_entry_keyed_without_the_order_serves_the_order_it_has(
    chat, provider, monkeypatch
):
    provider.next(text=json.dumps({"why": "Policy.", "answer": "30 days."}))
    with monkeypatch.context() as patch:
        keyed = Choice.conditions.fget
        older = property(lambda choice: keyed(replace(choice, keys_schema_order=False)))
        patch.setattr(Choice, "conditions", older)
        await chat.ask(STORED, **asking_for("chat", "why", "answer"))
    assert (await chat.ask(PARAPHRASE, **asking_for("chat", "why", "answer"))).hit
    assert not (await chat.ask(STORED, **asking_for("chat", "answer", "why"))).hit


async def test_litellms_options(chat, provider, clock):
    async def hits(**options):
        return (await chat.ask(STORED, cache=options)).hit

    assert [await hits(**{"no-store": True}), await hits(), await hits()] == [False, False, True]
    assert [await hits(**{"no-cache": on}) for on in (True, False)] == [False, True]
    clock.now += 100
    assert [await hits(**{"s-maxage": age}) for age in (101, 99)] == [True, False]
    assert [await hits(namespace=name) for name in "aab"] == [False, True, False]
    assert all("cache" not in call.body for call in provider.calls)


async def test_a_bad_option_is_named(chat):
    bad = {"no-cache": "yes", "s-maxage": -1, "namespace": 1, "no_cache": True}
    for name, value in bad.items():
        status, _, message = await refusal(chat.ask(STORED, cache={name: value}))
        assert (status, f"cache.{name}:" in message) == (400, True)
