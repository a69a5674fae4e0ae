"""The exact cache of embeddings, through the providers' SDKs."""

import asyncio

import pytest

from tests.gateway.clients import refusal
from tests.gateway.other_routes import vector
from tests.gateway.provider import until
from tests.support import post

MODEL = "text-embedding-3-small"


@pytest.fixture
def embed(chat, provider):
    """Checks the vectors, and gives the inputs that the backend was asked for."""

    async def run(inputs, sdk=chat, model=MODEL, **more):
        before = len(provider.calls)
        raw = await sdk.client.embeddings.with_raw_response.create(
            input=inputs, model=model, **more
        )
        run.status, run.reply = raw.headers["cache-status"], raw.parse()
        expected = [vector(one)[: more.get("dimensions")] for one in inputs]
        assert [(item.index, item.embedding) for item in run.reply.data] == [*enumerate(expected)]
        return [one for call in provider.calls[before:] for one in call.body["input"]]

    return run


@pytest.mark.parametrize("more", [{}, {"encoding_format": "float"}])
async def test_a_batch_sends_on_only_the_inputs_that_are_lacking(embed, stats, more):
    assert await embed(["aa", "退款"], **more) == ["aa", "退款"]
    assert await embed(["cc", "退款", "cc", "aa", "dd"], **more) == ["cc", "dd"]
    assert ("fwd=partial" in embed.status, embed.reply.usage.total_tokens) == (True, 2_000)
    assert await embed(["dd", "cc"], **more) == []
    assert ("; hit;" in embed.status, embed.reply.usage.total_tokens) == (True, 0)
    assert embed.reply.model == MODEL
    figures = (await stats())["models"][MODEL]
    assert (figures["hits"], figures["misses"]) == (1, 2)
    for account in ("spent", "saved_by_response_cache"):
        assert figures[account]["input_tokens"] == 4_000
        assert figures[account]["cost"] == pytest.approx(0.00008)


async def test_only_the_very_same_input_options_and_audience_hit(embed, sdk_for, chat):
    assert await embed(["Why?", [1, 2]]) == ["Why?", [1, 2]]
    assert await embed(["Why", "why?", "Why? ", "[1,2]", "Why?"]) == [
        "Why",
        "why?",
        "Why? ",
        "[1,2]",
    ]
    for other in (
        {"sdk": sdk_for("chat", "globex-key")},
        {"model": "text-embedding-3-large"},
        {"dimensions": 2},
        {"user": "ann"},
        {"extra_body": {"input_type": "query"}},
        {"extra_body": {"cache": {"scope": ["staff"]}}},
        {"extra_body": {"cache": {"namespace": "n"}}},
    ):
        assert [await embed(["Why?"], **other) for _ in range(2)] == [["Why?"], []]
    for single in ("Why?", [1, 2]):
        reply = await chat.client.embeddings.create(input=single, model=MODEL)
        assert (reply.data[0].embedding, reply.usage.total_tokens) == (vector(single), 0)
    assert await embed(["Why?"], extra_body={"late_chunking": True}) == ["Why?"]
    assert "fwd=bypass" in embed.status


async def test_gemini(sdk_for, acme, provider):
    models = sdk_for("gemini").client.models
    for texts, config, sent in (
        (["a", "b"], None, 2),
        (["b", "c", "a"], None, 1),
        (["c", "a"], None, 0),
        (["a"], {"task_type": "RETRIEVAL_QUERY"}, 1),
    ):
        provider.calls.clear()
        reply = await models.embed_content(
            model="gemini-embedding-001", contents=texts, config=config
        )
        assert [item.values for item in reply.embeddings] == [vector(text) for text in texts]
        assert sum(len(call.body["requests"]) for call in provider.calls) == sent
    for part, calls in (({"text": "a"}, 1), ({"fileData": {"fileUri": "files/f1"}}, 2)):
        provider.calls.clear()
        for _ in range(2):
            reply = await acme.post(
                "/v1beta/models/e:embedContent", json={"content": {"parts": [part]}}
            )
            assert reply.json() == {"embedding": {"values": vector(part.get("text"))}}
        assert len(provider.calls) == calls


async def test_expiry_directives_and_purges(embed, acme, clock, provider):
    await embed(["a"], user="ann")
    await embed(["a"], user="bob", extra_body={"cache": {"ttl": 60}})
    assert await post(acme, "purge", user="ann") == {"purged": 1}
    assert (await embed(["a"], user="ann"), await embed(["a"], user="bob")) == (["a"], [])
    clock.now += 61
    assert (await embed(["a"], user="ann"), await embed(["a"], user="bob")) == ([], ["a"])
    for wanted in ("no-cache", "max-age=60"):
        clock.now += 61
        assert await embed(["a"], user="ann", extra_headers={"Cache-Control": wanted}) == ["a"]
    await embed(["b"], extra_headers={"Cache-Control": "no-store"})
    assert (await refusal(embed(["b"], extra_headers={"Cache-Control": "only-if-cached"})))[
        0
    ] == 504

    provider.calls.clear()
    provider.next(gate=(gate := asyncio.Event()))
    under_way = asyncio.create_task(embed(["c"], user="ann"))
    await until(lambda: provider.calls)
    await post(acme, "purge", user="ann")
    gate.set()
    await under_way
    assert await embed(["c"], user="ann") == ["c"]


async def test_errors_short_replies_and_a_changed_model_are_never_mixed_in(embed, provider):
    await embed(["a"])
    provider.next(status=400)
    assert (await refusal(embed(["a", "b"])))[0] == 400
    provider.next(body={"data": [{"index": 0, "embedding": [1.0]}]})
    assert (await refusal(embed(["a", "b", "c"])))[0] == 502
    provider.usual.text = "a-newer-release"
    assert await embed(["a", "b"]) == ["b", "a", "b"]
    assert await embed(["a", "b"]) == []


@pytest.mark.parametrize(
    "config", [{"tenants": {"acme": {"max_entries": 2, "limits": {"budget": 0.00005}}}}]
)
async def test_they_count_towards_the_quotas_and_the_budget(embed, service, clock):
    for text in "abc":
        clock.now += 1
        await embed([text])
    assert sum([len(batch) async for batch in service.ledger.entries("acme")]) == 2
    status, _, message = await refusal(embed(["a"]))
    assert (status, "budget is spent" in message) == (429, True)
    assert await embed(["c", "b"]) == []
