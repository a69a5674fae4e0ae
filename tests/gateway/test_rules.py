"""The miss path's rules, with no service: the queue, waits, the breaker, checks and estimates."""

import asyncio
import json
from datetime import UTC, datetime
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from pydantic import ValidationError

from cache_service.gateway.limits.allowances import ASSUMED_OUTPUT, budgets_of, estimate
from cache_service.gateway.limits.fair_queue import FairQueue, QueueFullError
from cache_service.gateway.protocols import APIS
from cache_service.gateway.requests.call import Options, Reply
from cache_service.gateway.upstream.checks import Checks
from cache_service.gateway.upstream.retries import Breaker, pause_after
from cache_service.settings.limits import BreakerSettings, RetrySettings, TenantLimits, validator_of
from cache_service.settings.root import Settings


async def settled():
    for _ in range(20):
        await asyncio.sleep(0)


class Crowd:
    """Visitors to a gate, named by their tenant's letter and a number."""

    def __init__(self, gate):
        self.gate, self.entered, self.refused, self.tasks = gate, [], [], {}

    async def _visit(self, name, patience, toll):
        try:
            async with self.gate.place(name[0], patience, toll):
                self.entered.append(name)
                await asyncio.Event().wait()
        except QueueFullError:
            self.refused.append(name)

    async def come(self, names, patience=600, toll=None):
        for name in names.split():
            self.tasks[name] = asyncio.create_task(self._visit(name, patience, toll))
        await settled()

    async def go(self, names):
        for name in names.split():
            self.tasks[name].cancel()
            await settled()


async def test_a_free_place_goes_to_the_tenant_that_holds_fewest():
    crowd = Crowd(FairQueue(2, 10))
    await crowd.come("a1 a2 a3 a4 a5")
    await crowd.come("b1 b2")
    await crowd.go("a1 b1 a2")
    assert crowd.entered == ["a1", "a2", "b1", "b2", "a3"]


async def test_a_full_queue_sheds_the_longest_line():
    crowd = Crowd(FairQueue(1, 3))
    await crowd.come("a1 a2 a3 a4 a5")
    await crowd.come("b1 b2")
    assert (crowd.entered, sorted(crowd.refused)) == (["a1"], ["a4", "a5", "b2"])


async def test_with_no_queue_every_place_can_still_be_taken_at_once():
    crowd = Crowd(FairQueue(3, 0))
    await crowd.come("a1 a2 a3 a4", toll=lambda: asyncio.sleep(0))
    assert (crowd.entered, crowd.refused) == (["a1", "a2", "a3"], ["a4"])


async def test_no_place_is_lost_to_those_who_give_up():
    crowd = Crowd(FairQueue(1, 10))
    await crowd.come("a1 a2 a3")
    await crowd.come("a4", toll=asyncio.Event().wait)
    await crowd.come("a5")
    await crowd.come("a6", patience=0.001)
    await crowd.tasks["a6"]
    await crowd.go("a2")
    for name in ("a1", "a3"):
        crowd.tasks[name].cancel()
    await settled()
    await crowd.go("a4")
    assert (crowd.entered, crowd.refused) == (["a1", "a5"], ["a6"])


async def test_what_the_toll_waits_for_goes_round_the_tenants():
    crowd, tickets = Crowd(FairQueue(None, 10)), asyncio.Semaphore(0)
    await crowd.come("a1 a2 a3 b1", toll=tickets.acquire)
    for _ in range(2):
        tickets.release()
        await settled()
    assert crowd.entered == ["a1", "b1"]


@pytest.mark.parametrize(
    ("status", "headers", "error", "least", "most"),
    [
        (529, {}, {}, 1, 2),
        (408, {}, {}, 1, 2),
        (429, {"retry-after": "7"}, {}, 7, 8),
        (429, {"retry-after": "7", "retry-after-ms": "250"}, {}, 0.25, 1.25),
        (503, {"retry-after": formatdate(1_005, usegmt=True)}, {}, 5, 6),
        (429, {}, {"details": [{"x": 1}, {"retryDelay": "3.5s"}]}, 3.5, 4.5),
        (503, {"retry-after": "nan"}, {"details": 7}, 1, 2),
        (400, {"x-should-retry": "true"}, {}, 1, 2),
        (429, {"retry-after": "11"}, {}, None, None),
        (503, {"x-should-retry": "false"}, {}, None, None),
        (429, {}, {"type": "insufficient_quota"}, None, None),
        (429, {}, {"details": {"error_code": "enforced_spend_limit_reached"}}, None, None),
        (400, {}, {}, None, None),
        (401, {}, {}, None, None),
    ],
)
def test_the_pause_before_a_third_try(status, headers, error, least, most):
    reply = Reply(status, list(headers.items()), json.dumps({"error": error}).encode())
    settings = RetrySettings(times=2, wait=1)
    pauses = [pause_after(reply, 1, settings, now=1_000, chance=chance) for chance in (0, 1)]
    assert pauses == [least, most]
    assert pause_after(reply, 2, settings, now=1_000, chance=0) is None


def test_a_breaker_needs_a_run_of_failures_and_then_lets_one_call_through():
    breaker = Breaker(BreakerSettings(failures=2, cooldown=30))
    for failed in (True, False, True):
        breaker.note_outcome(0, failed=failed)
    assert breaker.wait(0) == 0
    breaker.note_outcome(0, failed=True)
    assert (breaker.wait(10), breaker.wait(30)) == (20, 0)
    breaker.note_call(30)
    assert breaker.wait(31)
    breaker.note_outcome(32, failed=False)
    assert breaker.wait(32) == 0


@pytest.mark.parametrize(
    ("phrase", "says", "does_not"),
    [
        ("30 days", "Within 30\n DAYS.", "Within 130 days."),
        ("30天", "期限是３０天。", "期限是2.30天。"),
        ("$30", "It costs $30.", "It costs $30,000."),
        ("AI", "作为AI助手", "She said so."),
        ("I can't", "I can’t say.", "I can say."),
        ("三十天", json.dumps({"期限": "三十天"}), json.dumps({"期限": "十天"})),
    ],
)
def test_phrases(phrase, says, does_not):
    required, forbidden = Checks(required=(phrase,)), Checks(forbidden=(phrase,))
    assert [required.failure_of(text) for text in (says, does_not)] == [None, "required"]
    assert [forbidden.failure_of(text) for text in (says, does_not)] == ["forbidden", None]


def test_a_schema():
    schema = {"type": "object", "required": ["n"], "properties": {"n": {"type": "number"}}}
    checks = Checks(schema=schema, validator=validator_of(schema))
    assert checks.failure_of(' {"n": 30}\n') is None
    for text in ('{"n": "30"}', '{"n": NaN}', "{}", '```json\n{"n": 30}\n```', "[" * 100_000):
        assert checks.failure_of(text) == "json_schema"


@pytest.mark.parametrize(
    ("route", "complaint"),
    [
        ({"json_schema": {"type": "objekt"}}, "is not a JSON schema"),
        ({"json_schema": {"$ref": "urn:example:other"}}, "is not a JSON schema"),
        ({"fallback": [{"backend": "spare"}]}, "falls back on 'spare'"),
        ({"required": [" "]}, "at least 1 character"),
    ],
)
def test_a_bad_route_is_refused_at_the_start(route, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Settings(routes={"smart": route})


def test_estimates():
    def guess(**body):
        return estimate(SimpleNamespace(body=body))

    assert guess().output == guess(max_tokens="many").output == ASSUMED_OUTPUT
    assert guess(max_tokens=50, n=3).output == 150
    assert guess(generationConfig={"maxOutputTokens": 70}).output == 70
    assert guess(max_tokens=10**30).output > ASSUMED_OUTPUT
    assert 3_000 <= guess(input="退" * 3_000).input < 3_010
    assert guess(input="data:image/png;base64," + "QUJD" * 500_000).input < 2_000


@pytest.mark.parametrize(
    ("period", "now", "end"),
    [
        ("month", (2026, 12, 31, 23), (2027, 1, 1)),
        ("month", (2027, 2, 1), (2027, 3, 1)),
        ("day", (2027, 2, 28, 5), (2027, 3, 1)),
    ],
)
def test_a_period_ends_by_the_calendar(period, now, end):
    call = SimpleNamespace(options=Options(), api=APIS["chat"], body={})
    limits = TenantLimits(budget=1, period=period)
    [budget] = budgets_of(call, limits, datetime(*now, tzinfo=UTC).timestamp())
    assert budget.expires == datetime(*end, tzinfo=UTC).timestamp()
