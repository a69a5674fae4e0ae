"""Where markers go, and what is said when a prefix is not read."""

import json

import pytest
from typer.testing import CliRunner

from cache_service.cli.main import app
from tests.gateway.clients import LONG_PROMPT

FIVE_MINUTES, ONE_HOUR = {"type": "ephemeral"}, {"type": "ephemeral", "ttl": "1h"}


@pytest.fixture
def config():
    return {"tenants": {"acme": {"mode": "exact"}}}


@pytest.fixture
def traffic(provider, clock):
    """Sends a new question after each gap, and returns the backend's record of those calls."""

    async def send(sdk, gaps, system=LONG_PROMPT, **more):
        for gap in gaps:
            clock.now += gap
            await sdk.ask(f"Question {len(provider.calls)}?", system=system, **more)
        return provider.calls[-len(gaps) :]

    return send


@pytest.fixture
def prompt_stats(stats):
    async def read():
        [figures] = (await stats())["models"].values()
        return figures["saved_by_prompt_cache"]

    return read


def marker(call):
    system = call.body["system"]
    return None if isinstance(system, str) else system[-1].get("cache_control")


@pytest.mark.parametrize(
    ("gap", "markers", "outcomes"),
    [
        (60, [None, *[FIVE_MINUTES] * 3], {"written": 1, "read": 2}),
        (1_200, [None, None, ONE_HOUR, ONE_HOUR], {"too_rare": 1, "written": 1, "read": 1}),
        (7_200, [None] * 4, {"too_rare": 3}),
    ],
)
async def test_the_gaps_choose_the_lifetime(claude, traffic, prompt_stats, gap, markers, outcomes):
    calls = await traffic(claude, [gap] * 4)
    assert [marker(call) for call in calls] == markers
    assert "cache_control" not in str([call.body["messages"] for call in calls])
    assert (await prompt_stats())["outcomes"] == {"first_use": 1, **outcomes}


async def test_a_short_prefix_is_not_marked(claude, traffic, prompt_stats):
    assert not any(map(marker, await traffic(claude, [1] * 3, system="Be brief.")))
    assert (await prompt_stats())["last_miss"].startswith("too_short")


async def test_expiry_is_named(claude, traffic, prompt_stats):
    await traffic(claude, [1, 1, 1, 4_000])
    assert (await prompt_stats())["last_miss"] == "expired: the prefix was last used 4000 s before"


async def test_a_timestamp_is_named_and_never_paid_for(claude, traffic, prompt_stats):
    for minute in range(3):
        [call] = await traffic(claude, [60], system=f"It is 09:0{minute}. {LONG_PROMPT}")
        assert marker(call) is None
    said = (await prompt_stats())["last_miss"]
    assert "at system, character 10: a timestamp changes" in said


async def test_the_marker_goes_before_a_block_that_changes(claude, traffic):
    for minute in range(3):
        system = [{"type": "text", "text": text} for text in (LONG_PROMPT, f"It is 09:0{minute}.")]
        [call] = await traffic(claude, [60], system=system)
    assert ["cache_control" in block for block in call.body["system"]] == [True, False]
    assert call.counts.read > 2_000


async def test_a_conversation_with_tools_reads_its_history(claude, provider):
    turns, tools = [], [{"name": "get_stock", "input_schema": {"type": "object"}}]
    for turn in range(4):
        turns.append({"role": "user", "content": f"Turn {turn}. " * 200})
        await claude.ask("", system=LONG_PROMPT, messages=turns, tools=tools)
        turns.append({"role": "assistant", "content": "Noted."})
    reads = [call.counts.read for call in provider.calls]
    assert 0 == reads[1] < reads[2] < reads[3]


@pytest.mark.parametrize(("clear_at", "marked"), [("next_user_message", False), ("never", True)])
async def test_a_system_message_for_one_turn_is_not_marked(claude, provider, clear_at, marked):
    note = {"role": "system", "content": "Answer in one line.", "clear_at": clear_at}
    opening = [{"role": "user", "content": "Hello."}, note]
    for number in range(3):
        turns = [*opening, {"role": "user", "content": f"Question {number}?"}]
        await claude.ask("", system=LONG_PROMPT, messages=turns)
    assert ("cache_control" in str(provider.calls[-1].body["messages"][1])) is marked
    assert marker(provider.calls[-1]) == FIVE_MINUTES


async def test_the_callers_markers_and_no_transform_are_respected(claude, traffic):
    own = [{"type": "text", "text": LONG_PROMPT, "cache_control": ONE_HOUR}] * 4
    assert all(call.body["system"] == own for call in await traffic(claude, [1] * 3, system=own))
    for more in ({"cache_control": ONE_HOUR}, {"headers": {"Cache-Control": "no-transform"}}):
        assert not any(map(marker, await traffic(claude, [1] * 3, **more)))


async def test_openai_gets_a_key_for_each_tenant_and_prefix(chat, sdk_for, traffic):
    calls = [
        *await traffic(chat, [1, 1]),
        *await traffic(chat, [1], system=f"Hello. {LONG_PROMPT}"),
        *await traffic(sdk_for("chat", "globex-key"), [1]),
        *await traffic(chat, [1], prompt_cache_key="mine"),
    ]
    keys = [call.body["prompt_cache_key"] for call in calls]
    assert keys[0] == keys[1]
    assert (len(set(keys)), keys[-1]) == (4, "mine")
    assert calls[1].counts.read > 2_000


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_newer_openai_models_write_once_and_then_read(sdk_for, traffic, api):
    calls = await traffic(sdk_for(api), [1] * 4, model="gpt-6.2-sol")
    assert [call.counts.written > 0 for call in calls] == [False, True, False, False]
    assert calls[-1].counts.read > 2_000


async def test_gemini_is_left_alone_and_its_reads_are_counted(sdk_for, traffic, prompt_stats):
    calls = await traffic(sdk_for("gemini"), [1, 1])
    assert (await prompt_stats())["read_tokens"] == calls[1].counts.read > 0


def request(system=LONG_PROMPT, question="Why?", **more):
    turns = [{"role": "user", "content": question}]
    return {"model": "claude-sonnet-4-6", "system": system, "messages": turns, **more}


def tools(*schemas):
    return request(tools=[{"name": "f", "input_schema": schema} for schema in schemas])


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        (request(), request(question="How?"), "Cacheable"),
        (request("Hi"), request("Hi"), "Too short"),
        (request("今天是2026年3月1日"), request("今天是2026年3月2日"), "character 10: a timestamp"),
        (tools({"a": 1, "b": 2}), tools({"b": 2, "a": 1}), "input_schema: the keys are reordered"),
        (tools({"a": 1}, {}), tools({}, {"a": 1}), "tools[0]: the same items are in another order"),
        (request(), request(model="claude-opus-5"), "at model"),
        (request(), tools({}), "at tools[0]"),
        (request(), {"hello": 1}, "is not a messages request"),
        (request(), [], "must hold one JSON object"),
    ],
)
def test_diagnose(tmp_path, first, second, said):
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for path, body in zip(paths, (first, second), strict=True):
        path.write_text(json.dumps(body), encoding="utf-8-sig")
    assert said in CliRunner().invoke(app, ["diagnose", *map(str, paths)]).output
