"""Servers that speak OpenAI's protocol, each in its own way. None of them is called here."""

import pytest

from cache_service.gateway.billing.prices import Prices
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.protocols import APIS
from cache_service.gateway.upstream.backends import Backend
from cache_service.settings.backends import BackendSettings
from tests.gateway.clients import LONG_PROMPT, refusal
from tests.gateway.provider import Script
from tests.support import PARAPHRASE_ZH, STORED, STORED_ZH

COUNTS = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
CACHED = {**COUNTS, "prompt_tokens_details": {"cached_tokens": 64}}
THOUGHT = [{"reasoning_content": "她问"}, {"reasoning_content": "退款。"}]
DETAIL = {"type": "reasoning.text", "index": 0}
SEALED = {"type": "reasoning.encrypted", "index": 1, "data": "sealed"}


def host(usage, deltas=THOUGHT, message=None, *, usage_in="chunk", finish="stop", first=()):
    """The scripts of a plain reply and of its stream."""
    head = {"id": "1", "model": "m", "created": 1}
    message = {
        "role": "assistant",
        "content": "三十天。",
        **(message or {"reasoning_content": "她问退款。"}),
    }
    choice = {"index": 0, "message": message, "finish_reason": finish}
    events = [
        {**head, "choices": [{"index": 0, "delta": {"content": None, **delta}}], "usage": None}
        for delta in ({"role": "assistant"}, *deltas, {"content": "三十"}, {"content": "天。"})
    ]
    last = {"index": 0, "delta": {"content": ""}, "finish_reason": finish}
    events += {
        "chunk": [{**head, "choices": [last]}, {**head, "choices": [], "usage": usage}],
        "last": [{**head, "choices": [last], "usage": usage}],
        "choice": [{**head, "choices": [last | {"usage": usage}]}],
    }[usage_in]
    return {"body": {**head, "choices": [choice], "usage": usage}, "events": [*first, *events]}


HOSTS = {
    "deepseek": (host(COUNTS | {"prompt_cache_hit_tokens": 64}, usage_in="last"), 64),
    "qwen": (host(CACHED), 64),
    "kimi": (host(COUNTS | {"cached_tokens": 64}, usage_in="choice"), 64),
    "glm": (host(CACHED, usage_in="last"), 64),
    "vllm": (
        host(
            COUNTS | {"prompt_tokens_details": None},
            [{"content": "<think>她问"}, {"content": "退款。</think>\n\n"}],
            {"content": "<think>她问退款。</think>\n\n三十天。", "tool_calls": []},
        ),
        0,
    ),
    "ollama": (host(COUNTS, [{"reasoning": "她问退款。"}], {"reasoning": "她问退款。"}), 0),
    "together": (host(COUNTS, finish="eos"), 0),
    "azure": (host(CACHED, first=[{"id": "", "model": "", "choices": []}]), 64),
    "xai": (
        host(
            CACHED | {"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 15}}
        ),
        64,
    ),
    "openrouter": (
        host(
            CACHED,
            [
                {"reasoning_details": [piece]}
                for piece in (
                    DETAIL | {"text": "她问"},
                    DETAIL | {"text": "退款。"},
                    DETAIL | {"signature": "signed"},
                    SEALED,
                )
            ],
            {"reasoning_details": [DETAIL | {"text": "她问退款。", "signature": "signed"}, SEALED]},
        ),
        64,
    ),
}


@pytest.fixture
def config():
    return {"backends": {"openai": {"prompt_cache": None}}}


async def test_each_hosts_reply_and_stream_is_stored_and_metered(chat, provider, stats):
    for name, (script, _) in HOSTS.items():
        provider.usual, plain = Script(**script), script["body"]["choices"][0]["message"]
        for stream in (False, True):
            asked = {"model": name, "system": f"Streamed: {stream}"}
            if stream and name == "azure":  # Its first chunk has no choices.
                asked["stream_options"] = {"include_usage": True}
            assert not (await chat.ask(STORED_ZH, stream=stream, **asked)).hit
            same = await chat.ask(STORED_ZH, **asked)
            said = same.content[0]["message"]
            assert same.hit, name
            assert all(said[field] == value for field, value in plain.items() if value), name
            other = await chat.ask(PARAPHRASE_ZH, stream=stream, **asked)
            assert (other.hit, other.text) == (True, "三十天。"), name
            assert not any(word in str(other.content) for word in ("她问", "signed", "sealed")), (
                name
            )
    for name, figures in (await stats())["models"].items():
        spent, read = figures["spent"], figures["saved_by_prompt_cache"]["read_tokens"]
        assert (spent["input_tokens"], spent["output_tokens"], read) == (
            200,
            40,
            2 * HOSTS[name][1],
        )


async def test_a_hit_has_the_fields_that_deepseeks_clients_read(chat, provider):
    provider.usual = Script(**HOSTS["deepseek"][0])
    for text, expected in ((STORED_ZH, None), (STORED_ZH, "她问退款。"), (PARAPHRASE_ZH, "")):
        turns = [{"role": "user", "content": text}]
        stream = await chat.client.chat.completions.create(model="m", messages=turns, stream=True)
        deltas = [chunk.choices[0].delta async for chunk in stream]
        if expected is not None:
            assert "".join(delta.reasoning_content or "" for delta in deltas) == expected
            assert "".join(d.content for d in deltas if not d.reasoning_content) == "三十天。"


@pytest.mark.parametrize(
    ("url", "model", "priced", "takes_fields"),
    [
        ("https://api.openai.com/v1", "gpt-5", True, True),
        ("https://eu.api.openai.com/v1", "gpt-5", True, True),
        ("https://acme.openai.azure.com", "gpt-5", True, False),
        ("https://api.deepseek.com", "deepseek-chat", True, False),
        ("https://api.moonshot.cn/v1", "kimi-k2.6", True, False),
        ("https://open.bigmodel.cn/api/paas/v4", "glm-5", True, False),
        ("https://api.x.ai/v1", "grok-4.3", True, False),
        ("https://api.groq.com/openai/v1", "llama-3.3-70b-versatile", True, False),
        ("https://dashscope.aliyuncs.com/compatible-mode/v1", "qwen-plus", False, False),
        ("http://127.0.0.1:11434/v1", "qwen3:8b", False, False),
    ],
)
def test_what_is_known_of_each_host(clock, url, model, priced, takes_fields):
    """No call is made: only the address is read."""
    backend = Backend("b", BackendSettings(protocol="openai", base_url=url))
    assert bool(Prices({}).cost(Usage(input=100, output=20), backend, model, clock())) is priced
    assert backend.takes_cache_fields is takes_fields


async def test_an_unknown_host_gets_no_prompt_cache_fields(chat, provider):
    for number in range(3):
        await chat.ask(f"Question {number}?", system=LONG_PROMPT, model="gpt-6.2-sol")
    assert all(set(call.body) == {"model", "messages"} for call in provider.calls)
    assert b"prompt_cache" not in provider.calls[-1].raw


@pytest.mark.parametrize("config", [{}])
async def test_a_short_prompt_gets_no_key(chat, provider):
    for system in ("Be brief.", LONG_PROMPT):
        await chat.ask(STORED, system=system)
    assert ["prompt_cache_key" in call.body for call in provider.calls] == [False, True]


async def test_a_host_that_refuses_the_usage_request_is_asked_without_it(chat, provider):
    refused = Script(status=422, body={"error": {"message": "stream_options is not permitted"}})
    provider.scripts += [refused, refused]
    assert (await refusal(chat.ask(STORED, stream=True)))[0] == 422
    provider.choose = lambda call: refused if "stream_options" in call.body else Script()
    for text in (STORED, STORED_ZH):
        assert (await chat.ask(text, stream=True)).text
    asked = ["stream_options" in call.body for call in provider.calls]
    assert asked == [True, False, True, False, False]


async def test_a_search_of_the_web_is_never_stored(chat, provider):
    for more in (
        {"enable_search": True},
        {"search_parameters": {"mode": "auto"}},
        {"plugins": [{"id": "web"}]},
        {"model": "sonar"},
        {"model": "perplexity/sonar-pro"},
        {"model": "openai/gpt-5:online"},
    ):
        assert (await chat.ask(STORED, **more)).status["detail"] == "tools"
    for more in ({"enable_search": False}, {"model": "sonar", "disable_search": True}):
        assert "stored" in (await chat.ask(STORED, **more)).status
    provider.next(body=HOSTS["qwen"][0]["body"] | {"search_results": [{"title": "News"}]})
    assert (await chat.ask(STORED, model="an-alias")).status["detail"] == "tools"


def test_an_advisors_tokens_are_billed_at_its_own_price(clock):
    backend = Backend(
        "b", BackendSettings(protocol="anthropic", base_url="https://api.anthropic.com")
    )
    counts = {"input_tokens": 1_000, "output_tokens": 100}

    def cost(model, *steps):
        reply = {"model": model, "usage": {**counts, "iterations": steps}}
        return Prices({}).cost(APIS["messages"].usage(reply), backend, model, clock())

    own, advice = {"type": "message", **counts}, {"type": "advisor_message", **counts}
    both = cost("claude-sonnet-4-6", own, advice | {"model": "claude-opus-4-6"})
    assert both == cost("claude-sonnet-4-6", own) + cost("claude-opus-4-6")
    assert cost("claude-sonnet-4-6", advice | {"model": "unlisted"}) is None
