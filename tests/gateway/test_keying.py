"""What is part of a proxied request's key, and what goes round the cache."""

import json

import pytest

from cache_service.gateway.requests import reading
from tests.gateway.clients import SDK_ERRORS
from tests.support import NEAR_MISS, PARAPHRASE, STORED, post

USER = {"role": "user", "content": STORED}
GEMINI = "/v1beta/models/g:generateContent"
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"


async def test_everything_but_the_question_is_context(sdk, sdk_for):
    await sdk.ask(STORED)
    changes = [
        {"system": "Answer in verse."},
        {"model": "other"},
        {"top_k": 5},
        {"top_k": 50},
        {"headers": {"anthropic-beta": "new"}},
        {"cache": {"scope": ["staff"]}},
        {"cache": {"user": "ann"}},
        {"cache": {"language": "fr"}},
        {"cache": {"context": 1}},
    ]
    for change in changes:
        assert not (await sdk.ask(STORED, **change)).hit, change
        assert (await sdk.ask(STORED, **change)).hit, change
    assert not (await sdk_for(sdk.api, "globex-key").ask(STORED)).hit
    neutral = {"labels" if sdk.api == "gemini" else "metadata": {"trace": "1"}}
    assert (await sdk.ask(STORED, headers={"traceparent": "00-1"}, **neutral)).hit


async def test_parts_and_markers_equal_plain_text_and_history_counts(claude):
    await claude.ask(STORED)
    marked = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    assert (await claude.ask([{"type": "text", "text": PARAPHRASE}], system=marked)).hit

    async def after(topic):
        earlier = [{"role": "user", "content": topic}, {"role": "assistant", "content": "Yes."}]
        return (await claude.ask("", messages=[*earlier, USER])).hit

    assert [await after(t) for t in ("Laptops?", "Desks?", "Laptops?")] == [False, False, True]


async def test_a_picture_is_keyed_exactly(chat):
    async def about(url):
        picture = {"type": "image_url", "image_url": {"url": url}}
        return (await chat.ask([{"type": "text", "text": "Describe the picture."}, picture])).hit

    assert [await about(f"data:image/png;base64,{x}") for x in "ABA"] == [False, False, True]


@pytest.mark.parametrize("config", [{"tenants": {"globex": {"user_from_request": False}}}])
async def test_the_requests_own_user_is_the_user(sdk_for, acme):
    for api, named in (("chat", "user"), ("responses", "safety_identifier"), ("messages", None)):
        for key, shared in (("acme-key", False), ("globex-key", True)):
            client, hits = sdk_for(api, key), []
            for user in ("ann", "bob", "ann"):
                field = {named: user} if named else {"metadata": {"user_id": user}}
                hits.append((await client.ask(STORED, **field)).hit)
            assert hits == [False, shared, True]
    assert (await post(acme, "purge", user="ann"))["purged"] == 3


async def test_a_personal_question_needs_a_user_and_a_ttl(chat):
    for options, stored in (({}, False), ({"user": "ann"}, False), ({"user": "a", "ttl": 9}, True)):
        await chat.ask("Where is my order?", cache=options)
        assert (await chat.ask("Where is my order?", cache=options)).hit is stored


async def test_a_rag_prompt(sdk, acme):
    async def ask(query, chunks, **options):
        prompt = f"Context: {chunks}\nQuestion: {query}\nCite your sources."
        return (await sdk.ask(prompt, cache={"query": query, **options})).hit

    assert not await ask(STORED, "A")
    assert await ask(PARAPHRASE, "A")
    assert not await ask(PARAPHRASE, "B")
    cited = {"template": "faq-1", "documents": {"refunds": "1"}}
    assert not await ask(STORED, "A", **cited)
    assert await ask(PARAPHRASE, "B", template="faq-1", documents={"refunds": "1", "fees": "1"})
    assert not await ask(NEAR_MISS, "A", **cited)
    assert not await ask(PARAPHRASE, "B", **cited | {"template": "faq-2"})
    assert not await ask(PARAPHRASE, "B", **cited | {"documents": {"fees": "1"}})
    await post(acme, "revisions", type="document.revised", data={"id": "refunds", "version": "2"})
    assert not await ask(STORED, "A", **cited)


async def test_a_prompt_of_several_lines_with_no_named_query_matches_exactly(chat):
    async def hit(query):
        return (await chat.ask(f"Context: refunds take 30 days.\nQuestion: {query}")).hit

    assert [await hit(q) for q in (STORED, NEAR_MISS, PARAPHRASE, STORED)] == [*[False] * 3, True]


async def test_options_come_from_the_body_or_the_header_and_bad_ones_are_refused(chat, provider):
    def header(**options):
        return {"X-Cache-Options": json.dumps(options)}

    await chat.ask(STORED, cache={"scope": ["员工"]})
    assert (await chat.ask(STORED, headers=header(scope=["员工"]))).hit
    assert (await chat.ask(STORED, headers=header(scope=["员工"]), cache={"scope": ["员工"]})).hit
    for request, field in [
        ({"cache": {"scope": ["a"]}, "headers": header(scope=["b"])}, "cache.scope"),
        ({"headers": header(scopes=["a"])}, "cache.scopes"),
        ({"headers": {"X-Cache-Options": "{"}}, "X-Cache-Options"),
        ({"cache": []}, "cache"),
        ({"cache": {"ttl": 0}}, "cache.ttl"),
        ({"cache": {"user": " "}}, "cache.user"),
        ({"cache": {"language": "klingon!"}}, "cache.language"),
        ({"cache": {"query": "Not in it"}}, "cache.query"),
        ({"cache": {"query": STORED, "template": "t"}}, "cache.template"),
    ]:
        with pytest.raises(SDK_ERRORS, match=f"{field}:") as raised:
            await chat.ask(STORED, **request)
        assert raised.value.status_code == 400
    assert len(provider.calls) == 1
    assert "x-cache-options" not in provider.calls[0].headers


def _gemini(part):
    return {"contents": [{"parts": [part]}, {"parts": [{"text": STORED}]}]}


def _holding(part, field="messages"):
    return {field: [{"role": "user", "content": [part]}, USER]}


BYPASSES = [
    (CHAT, {"messages": [USER], "tools": [{"type": "function"}]}, "tools"),
    (CHAT, {"messages": [USER], "web_search_options": {}}, "tools"),
    (CHAT, {"messages": [USER], "model": "gpt-5-search-api"}, "tools"),
    (CHAT, {"messages": [USER, {"role": "tool", "content": "7"}]}, "tools"),
    (CHAT, _holding({"type": "image_url", "image_url": {"url": "a.png"}}), "server_state"),
    (CHAT, _holding({"type": "hologram"}), "unsupported"),
    (CHAT, {"messages": [{"role": "assistant", "content": "Hi"}]}, "unsupported"),
    (CHAT, {"messages": [{"role": "user", "content": "a\0b"}]}, "unsupported"),
    (CHAT, {"messages": [{"role": "user", "content": "a\ud800"}]}, "unsupported"),
    (CHAT, {"messages": [{"role": "user", "content": "a" * 100_001}]}, "unsupported"),
    (CHAT, {"messages": [USER], "deep": json.loads("[" * 300 + "]" * 300)}, "unsupported"),
    (RESPONSES, {"input": STORED, "previous_response_id": "resp_1"}, "server_state"),
    (RESPONSES, {"input": STORED, "moderation": {"model": "m"}}, "server_state"),
    (RESPONSES, {"input": [{"id": "msg_1"}, USER]}, "server_state"),
    (RESPONSES, {"input": [{"type": "additional_tools"}, USER]}, "tools"),
    (RESPONSES, {"input": STORED, "prompt_cache_options": {"prewarm": True}}, "server_state"),
    (MESSAGES, _holding({"type": "tool_result"}), "tools"),
    (MESSAGES, _holding({"type": "document", "source": {"type": "file"}}), "server_state"),
    (MESSAGES, {"messages": [USER], "thread": "t"}, "server_state"),
    (GEMINI, _gemini({"function_response": {}}), "tools"),
    (GEMINI, _gemini({"fileData": {}}), "server_state"),
    (GEMINI, _gemini({"text": "Hi"}) | {"cached_content": "c"}, "server_state"),
]


async def test_what_cannot_be_cached_is_forwarded_byte_for_byte(acme, provider):
    for path, body, reason in BYPASSES:
        raw = json.dumps({"model": "m", "prompt_cache_key": "mine", **body}, indent=1).encode()
        for _ in range(2):
            response = await acme.post(path, content=raw)
            expected = f"cache-service; fwd=bypass; fwd-status=200; detail={reason}"
            assert response.headers["cache-status"] == expected, body
            assert provider.calls.pop().raw == raw
    empty = {"model": "m", "messages": [USER], "tools": []}
    await acme.post(CHAT, json=empty)
    assert "; hit" in (await acme.post(CHAT, json=empty)).headers["cache-status"]


async def test_removing_the_options_keeps_the_order_of_keys(acme, provider):
    body = {"z": {"b": 1, "a": 2}, "cache": {"ttl": 5}, "model": "m", "messages": [USER]}
    await acme.post(CHAT, json=body)
    del body["cache"]
    assert provider.calls[0].raw == json.dumps(body, separators=(",", ":")).encode()


async def test_lookup_and_store_cannot_reach_proxy_entries(chat, acme, monkeypatch):
    question_of, asked = reading.question_of, []

    def spy(*arguments, **keywords):
        asked.append(question_of(*arguments, **keywords))
        return asked[-1]

    monkeypatch.setattr(reading, "question_of", spy)
    real = await chat.ask(STORED)
    guess = {"query": STORED, "context": asked[0].context}
    assert not (await post(acme, "lookup", **guess))["hit"]
    assert (await post(acme, "store", **guess, answer="Forged"))["stored"]
    assert (await chat.ask(STORED)).text == real.text


async def test_an_empty_user_text_is_forwarded(chat):
    assert (await chat.ask("")).status["detail"] == "unsupported"
