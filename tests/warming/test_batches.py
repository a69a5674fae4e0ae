import asyncio
import os
from collections import Counter

import pytest

from cache_service.core.lease import LEASE_LIFETIME
from cache_service.warming.runner import batching
from tests.gateway.provider import KEY
from tests.storage.servers import RedisServer, unique
from tests.support import COMMAND, eventually, post
from tests.warming.provider import Batch
from tests.warming.samples import QUESTIONS, cached, request, requests, revise

TRIAL, *BATCHED = QUESTIONS
both = pytest.mark.parametrize("api", ["chat", "messages"])


async def submitted(provider, count=1):
    async def there():
        return len(provider.batches) >= count

    await eventually(there)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_shuffled_results_reach_their_questions_at_half_price(
    warm, provider, sdk_for, stats, api
):
    lines = requests(api, scope=["staff"])
    lines[2]["body"]["stream"] = True
    result = await warm(lines, *warm.batch)
    assert (result.exit_code, result.counts) == (0, {"stored": 6})
    assert len(provider.calls) == 1
    [batch] = provider.batches
    assert batch.questions == BATCHED
    assert [line["custom_id"] for line in batch.results] != list(batch.requests)
    assert not warm.journal.exists()

    # List prices for a million tokens. Each batched call has 1,000 in and 100 out.
    cost_in, cost_out = (3, 15) if api == "messages" else (1.25, 10)
    trial, each = provider.calls[0].counts, 1_000 * cost_in + 100 * cost_out
    paid = trial.input * cost_in + trial.output * cost_out + 5 * each / 2
    assert (await stats())["total"]["spent"]["cost"] == pytest.approx(paid / 1e6)
    sdk = sdk_for(api)
    for number, question in enumerate(BATCHED):
        assert (
            await cached(sdk, question, number % 2 == 1, scope=["staff"]) == f"答\u2028{question}"
        )
    assert await cached(sdk, BATCHED[0]) is None
    saved = (await stats())["total"]["saved_by_response_cache"]["cost"]
    assert saved == pytest.approx(5 * each / 1e6)

    assert (await warm(None, *warm.batch)).counts == {"cached": 6}
    assert (len(provider.calls), len(provider.batches)) == (1, 1)


@both
async def test_only_what_expired_or_may_pass_is_sent_again(warm, provider, api):
    fates = [["expired"], ["overloaded"] * 9, ["invalid"], ["length"], ["canceled"]]
    for question, some in zip(BATCHED, fates, strict=True):
        provider.fates[question] += some
    provider.hiccups = 2
    result = await warm(requests(api), *warm.batch)
    assert [batch.questions for batch in provider.batches] == [BATCHED, BATCHED[:2], BATCHED[1:2]]
    assert (result.exit_code, result.counts) == (1, {"stored": 2, "failed": 3, "incomplete": 1})
    assert [item["where"][-1] for item in result.cold] == ["3", "4", "5", "6"]
    assert "overloaded" in result.cold[0]["detail"]
    assert "It is invalid" in result.cold[1]["detail"]
    assert KEY not in result.output


async def test_a_failed_batch_and_a_missing_result_are_reported(warm, provider):
    provider.creations.append("fails")
    result = await warm(requests("chat"), *warm.batch)
    assert result.counts == {"stored": 1, "failed": 5}
    assert "No batches for this model" in result.cold[0]["detail"]
    provider.fates[BATCHED[2]].append("missing")
    result = await warm(None, *warm.batch)
    assert result.counts == {"cached": 1, "stored": 4, "failed": 1}
    assert len(provider.batches) == 2


async def test_a_templated_reply_does_not_lead_back_to_its_prompt(warm, sdk_for):
    def options(text):
        return {"query": text, "template": "t", "documents": {"a": "1"}}

    lines = [request("responses", text, **options(text)) for text in QUESTIONS[:2]]
    assert (await warm(lines, *warm.batch)).counts == {"stored": 2}
    said = await sdk_for("responses").ask(BATCHED[0], cache=options(BATCHED[0]))
    assert said.hit
    assert said.id.endswith("_templated")


ROUTE = {"models": ["gpt-5-mini", "gpt-5"], "forbidden": ["rule 3"]}


@pytest.mark.parametrize("config", [{"routes": {"support": ROUTE}}])
async def test_a_route_is_batched_with_its_first_model_and_its_checks(warm, provider, chat):
    lines = requests("chat")
    for line in lines:
        line["body"]["model"] = "support"
    assert (await warm(lines, *warm.batch)).counts == {"stored": 5, "check_failed": 1}
    assert {body["model"] for body in provider.batches[0].requests.values()} == {"gpt-5-mini"}
    assert (await chat.ask(QUESTIONS[1], model="support")).hit
    provider.next(text="See rule 3.")
    assert (await warm(None)).counts == {"cached": 5, "stored": 1}
    assert provider.calls[-1].body["model"] == "gpt-5"


async def test_batches_are_split_by_model_and_size(warm, provider, monkeypatch):
    monkeypatch.setattr(batching, "MAX_REQUESTS", 3)
    other = requests("chat")[:2]
    for line in other:
        line["body"]["model"] = "gpt-5-mini"
    assert (await warm([*requests("chat"), *other], *warm.batch)).counts == {"stored": 8}
    assert sorted(len(batch.requests) for batch in provider.batches) == [1, 2, 3]
    assert len(provider.calls) == 2


async def test_a_failed_trial_stops_the_batch(warm, provider):
    provider.next(status=400, body={"error": {"message": "Unknown parameter"}})
    result = await warm(requests("chat"), *warm.batch)
    assert result.exit_code == 2
    assert "line 1) ended as failed: 400, Unknown parameter" in result.stderr
    assert not provider.seen
    assert not warm.journal.exists()


@both
async def test_a_lost_reply_to_the_submission_is_not_paid_for_twice(warm, provider, api):
    provider.creations += [429, 500, "502"]
    result = await warm(requests(api), *warm.batch)
    assert result.counts == {"stored": 6}
    assert provider.billed == Counter(BATCHED)
    assert "Found batch_0" in result.stderr


async def test_a_submission_gets_time_to_appear(warm, provider, monkeypatch):
    monkeypatch.setattr(batching, "SETTLING", 600)
    provider.creations.append(500)
    running = asyncio.create_task(warm(requests("chat"), *warm.batch))

    async def looked_often():
        return sum(call[:2] == ("GET", "/v1/batches") for call in provider.seen) > 5

    await eventually(looked_often)
    assert not provider.batches
    monkeypatch.setattr(batching, "SETTLING", 0)
    assert (await running).counts == {"stored": 6}


@both
async def test_a_kill_between_submitting_and_recording(warm, provider, sdk_for, api):
    warm.write(requests(api))
    gate, provider.holding, provider.page = asyncio.Event(), True, 1
    provider.creations.append(gate)
    words = [COMMAND, "warm", warm.file, *warm.reach, *warm.batch]
    process = await asyncio.create_subprocess_exec(*words, env=os.environ)
    try:
        await submitted(provider)
        rival = await warm(None, *warm.batch)
    finally:
        process.kill()
        await process.wait()
        gate.set()
    assert rival.exit_code == 2
    assert "Another `cache-service warm`" in rival.stderr
    stranger = await warm(None, *warm.batch, "--key", "globex-key")
    assert "a run of the tenant 'acme'" in stranger.stderr

    # Someone else's batch of the same size comes after it.
    ours, theirs = provider.batches[0], {f"x{n}": request(api, "x")["body"] for n in range(5)}
    provider.batches.append(Batch("batch_other", ours.url, theirs, {}))
    calls = len(provider.seen)
    resumed = asyncio.create_task(warm(None, *warm.batch))

    async def waited():
        return len(provider.seen) > calls + 8

    await eventually(waited)
    provider.holding = False
    assert (await resumed).counts == {"stored": 6}
    assert (len(provider.calls), len(provider.batches)) == (1, 2)
    assert await cached(sdk_for(api), BATCHED[0]) == f"答\u2028{BATCHED[0]}"


async def test_a_run_stopped_while_collecting_resumes_and_books_each_result_once(
    warm, provider, stats, monkeypatch
):
    finish = batching.Journal.finish

    def stop_at_the_third(journal, line, outcome, done=[]):  # noqa: B006
        done.append(line)
        if len(done) == 3:
            raise batching.SetupError("stopped")
        finish(journal, line, outcome)

    monkeypatch.setattr(batching.Journal, "finish", stop_at_the_third)
    stopped = await warm(requests("chat"), *warm.batch, "--concurrency", "1")
    assert "resumes it" in stopped.stderr
    assert QUESTIONS[1].encode() not in warm.journal.read_bytes()
    assert (await warm(None, *warm.batch)).counts == {"stored": 6}
    assert len(provider.batches) == 1
    assert (await stats())["total"]["misses"] == 6


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


class TestOnEachLedger:
    @pytest.fixture(params=["embedded", "redis"])
    def config(self, request):
        if request.param == "embedded":
            return {}
        url = request.getfixturevalue("redis").url
        return {"storage": {"redis_url": url, "namespace": unique(), "timeout": 60}}

    async def test_what_a_revision_or_a_purge_overtakes_is_dropped(
        self, warm, provider, acme, chat, clock
    ):
        options = [
            {},
            {"documents": {"a": "1"}},
            {"documents": {"a": None}},
            {"documents": {"a": None}},
            {"user": "ann"},
            {"documents": {"b": None}, "user": "bob"},
        ]
        for document in "ab":
            await revise(acme, document, "1")
        provider.holding = True
        provider.fates[QUESTIONS[3]].append("expired")
        lines = [request("chat", q, **cache) for q, cache in zip(QUESTIONS, options, strict=True)]
        running = asyncio.create_task(warm(lines, *warm.batch))
        await submitted(provider)
        await revise(acme, "a", "2")
        await post(acme, "purge", user="ann")
        clock.now += LEASE_LIFETIME - 1
        provider.holding = False
        assert (await running).counts == {"stored": 2, "stale": 4}
        assert len(provider.batches) == 1
        assert await cached(chat, QUESTIONS[2], **options[2]) is None
        assert await cached(chat, QUESTIONS[5], **options[5])


async def test_results_are_dropped_after_three_days(warm, provider, clock):
    provider.holding = True
    running = asyncio.create_task(warm(requests("messages"), *warm.batch))
    await submitted(provider)
    clock.now += LEASE_LIFETIME
    provider.holding = False
    assert (await running).counts == {"stored": 1, "stale": 5}


async def test_what_batches_lack_is_said_and_no_key_is_shown(warm, provider):
    assert "--config" in (await warm(requests("chat"), "--batch")).stderr
    assert "without --batch" in (await warm(requests("gemini"), *warm.batch)).stderr
    assert not provider.calls
    warm.config.write_text(warm.config.read_text().replace(KEY, "sk-mistyped-secret"))
    result = await warm(requests("chat"), *warm.batch)
    assert result.exit_code == 2
    assert "401, bad key Bearer [redacted]" in result.stderr


def budget(dollars):
    return {"tenants": {"acme": {"limits": {"budget": dollars}}}}


@pytest.mark.parametrize(("config", "sizes"), [(budget(100), [5]), (budget(0.05), [3, 2])])
async def test_a_batch_takes_only_the_lines_that_the_budget_has_room_for(warm, provider, sizes):
    """Each is estimated at two cents and costs a tenth of one, so room comes back."""
    assert (await warm(requests("chat"), *warm.batch)).counts == {"stored": 6}
    assert [len(batch.questions) for batch in provider.batches] == sizes


@pytest.mark.parametrize("config", [budget(0.003)])
async def test_a_run_stops_when_the_budget_is_spent_and_no_other_begins(warm, provider, stats):
    assert "The budget is spent, with" in (await warm(requests("chat"), *warm.batch)).output
    assert 0.003 <= (await stats())["total"]["spent"]["cost"] < 0.003 + 0.001125
    sent = len(provider.batches)
    warm.journal.unlink()
    assert "budget is spent" in (await warm(requests("chat", scope=["staff"]), *warm.batch)).output
    assert len(provider.batches) == sent
