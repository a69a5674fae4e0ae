"""The providers' SDKs, checking every reply against their types, can use the fake batch APIs."""

import json

import anthropic
import openai

from tests.gateway.provider import KEY
from tests.warming.samples import QUESTIONS, requests

STRICT = {"api_key": KEY, "max_retries": 0, "_strict_response_validation": True}


def script(provider):
    provider.page = 1
    for question, fate in zip(QUESTIONS, ["expired", "overloaded", "canceled"], strict=False):
        provider.fates[question].append(fate)


async def test_openai(provider):
    script(provider)
    lines = [{"custom_id": f"r{n}", "method": "POST", **r} for n, r in enumerate(requests("chat"))]
    content = "\n".join(map(json.dumps, lines)).encode()
    async with openai.AsyncOpenAI(base_url=f"{provider.url}/v1", **STRICT) as client:
        file = await client.files.create(file=("in.jsonl", content), purpose="batch")
        fields = {"endpoint": lines[0]["url"], "completion_window": "24h", "metadata": {"a": "b"}}
        made = [await client.batches.create(input_file_id=file.id, **fields) for _ in range(2)]
        assert [batch.id async for batch in client.batches.list()] == [made[1].id, made[0].id]
        batch = await client.batches.retrieve(made[1].id)
        good, bad = [
            [json.loads(line) for line in (await client.files.content(name)).content.splitlines()]
            for name in (batch.output_file_id, batch.error_file_id)
        ]
    assert (made[1].status, batch.status, batch.metadata) == ("in_progress", "expired", {"a": "b"})
    assert sorted(line["custom_id"] for line in bad) == ["r0", "r1", "r2"]
    replies = [openai.types.chat.ChatCompletion(**line["response"]["body"]) for line in good]
    assert sorted(reply.choices[0].message.content[2:] for reply in replies) == QUESTIONS[3:]


async def test_anthropic(provider):
    script(provider)
    lines = [
        {"custom_id": f"r{n}", "params": r["body"]} for n, r in enumerate(requests("messages"))
    ]
    async with anthropic.AsyncAnthropic(base_url=provider.url, **STRICT) as client:
        batches = client.messages.batches
        made = [await batches.create(requests=lines) for _ in range(2)]
        assert [batch.id async for batch in batches.list()] == [made[1].id, made[0].id]
        results = {line.custom_id: line.result async for line in await batches.results(made[1].id)}
    assert made[1].request_counts.processing == 6
    assert list(results) != sorted(results)
    assert [results[f"r{n}"].type for n in range(3)] == ["expired", "errored", "canceled"]
    assert results["r1"].error.error.type == "overloaded_error"
    assert results["r5"].message.content[0].text.endswith(QUESTIONS[5])
    assert results["r5"].message.usage.service_tier == "batch"
