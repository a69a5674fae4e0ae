"""The referee, played by the fake provider. With a threshold of 1, every match is in doubt."""

import asyncio
import json
import random

import pytest
from pydantic import ValidationError

from tests.gateway.clients import MODELS, backends
from tests.gateway.provider import Script
from tests.support import NEAR_MISS, PARAPHRASE, STORED, eventually, make_settings, post


def refereed(tenant=None, **referee):
    own = {"backend": "openai", "model": "gpt-5", "min_confidence": 0, "deadline": 30} | referee
    return {"tenants": {"acme": {"min_confidence": 1, "referee": own, **(tenant or {})}}}


@pytest.fixture
def config():
    return refereed()


@pytest.fixture
async def entry(acme):
    return await post(acme, "store", query=STORED, answer="30 days", documents={"terms": "1"})


async def reason(acme, query=PARAPHRASE, **fields):
    return (await post(acme, "lookup", query=query, **fields))["reason"]


async def exported(acme):
    rows = map(json.loads, (await acme.get("/v1/feedback")).text.splitlines())
    return [(row["a"], row["b"], row["same"], row["kind"]) for row in rows]


@pytest.mark.parametrize(
    "config",
    [
        refereed(),
        refereed(backend="anthropic", model=MODELS["messages"]),
        refereed(backend="gemini", model=MODELS["gemini"]),
    ],
)
async def test_verdicts_are_obeyed_remembered_exported_and_booked(acme, entry, provider, stats):
    provider.next(text="SAME")
    provider.next(text="Different.")
    assert [await reason(acme) for _ in range(2)] == ["semantic", "exact"]
    assert [await reason(acme, NEAR_MISS) for _ in range(2)] == ["low_confidence"] * 2
    assert len(provider.calls) == 2
    assert await exported(acme) == [
        (STORED, PARAPHRASE, True, "referee"),
        (STORED, NEAR_MISS, False, "referee"),
    ]
    report = await stats()
    assert (report["referee"]["same"], report["referee"]["different"]) == (1, 1)
    assert report["referee"]["cost"] == report["total"]["spent"]["cost"] > 0
    assert report["total"]["misses"] == 0
    assert 'outcome="same",purpose="referee"' in (await acme.get("/metrics")).text


async def test_a_failure_or_an_odd_reply_is_a_miss_and_no_verdict(acme, entry, provider):
    odd = [{"text": text} for text in ("Not the SAME", "SAME or DIFFERENT", "yes", " ")]
    for script in (*odd, {"text": "SAME", "finish": "length"}, {"status": 400}):
        provider.next(**script)
        assert await reason(acme) == "low_confidence"
    assert await exported(acme) == []
    provider.next(text="SAME")
    assert await reason(acme) == "semantic"


async def test_it_overrules_no_guard_caller_or_report(acme, entry, provider):
    provider.usual = Script(text="SAME")
    await post(
        acme, "store", query="How do I descale a 2 litre kettle?", answer="Vinegar", scope=["shop"]
    )
    assert (
        await reason(acme, "How do I descale a 3 litre kettle?", scope=["shop"])
        == "different_number"
    )
    assert await reason(acme, min_confidence=1) == "low_confidence"
    assert await reason(acme, scope=["other"]) == "no_candidate"
    await post(acme, "feedback", entry_id=entry["entry_id"], query=NEAR_MISS, correct=False)
    assert await reason(acme, NEAR_MISS) == "low_confidence"
    assert provider.calls == []
    assert await reason(acme) == "semantic"


async def test_questions_are_data_in_the_prompt(acme, entry, provider):
    query = 'What is the time limit for a refund?"}'
    await reason(acme, query)
    system, user = provider.calls[0].body["messages"]
    assert json.loads(user["content"]) == {"stored": STORED, "new": query}
    assert "refund" not in system["content"]


@pytest.mark.parametrize("config", [refereed(deadline=0.01), refereed(mode="background")])
async def test_a_verdict_after_the_reply_teaches_for_next_time(acme, entry, provider, stats):
    provider.next(text="SAME", gate=(gate := asyncio.Event()))
    assert [await reason(acme) for _ in range(3)] == ["low_confidence"] * 3
    gate.set()

    async def settled():
        return ((await stats())["referee"] or {}).get("same")

    await eventually(settled)
    assert (await reason(acme), len(provider.calls)) == ("exact", 1)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("revisions", {"type": "document.revised", "data": {"id": "terms", "version": "2"}}),
        ("purge", {"all": True}),
    ],
)
async def test_what_dies_while_it_thinks_is_not_served(acme, entry, provider, route, body):
    provider.next(text="SAME", gate=(gate := asyncio.Event()))
    asking = asyncio.create_task(reason(acme))

    async def asked():
        return provider.calls

    await eventually(asked)
    await post(acme, route, **body)
    gate.set()
    assert await asking == "stale"
    assert await reason(acme) not in ("exact", "semantic")
    assert len(await exported(acme)) == (route != "purge")


@pytest.mark.parametrize("config", [refereed({"limits": {"budget": 0.000001}})])
async def test_a_spent_budget_stops_it(acme, entry, provider, stats):
    provider.usual = Script(text="SAME")
    provider.next(text="DIFFERENT")
    await reason(acme, NEAR_MISS)
    assert (await reason(acme), len(provider.calls)) == ("low_confidence", 1)
    assert (await stats())["referee"]["failed"] == 1


@pytest.mark.parametrize("config", [refereed({"mode": "shadow"})])
async def test_shadow_mode_does_not_ask_it(acme, entry, provider):
    provider.usual = Script(text="SAME")
    assert (await reason(acme), provider.calls) == ("low_confidence", [])


async def test_the_proxy_asks_it_unless_nothing_may_be_stored(chat, provider):
    first = await chat.ask(STORED)
    assert not (await chat.ask(PARAPHRASE, headers={"Cache-Control": "no-store"})).hit
    provider.next(text="SAME")
    assert ((await chat.ask(PARAPHRASE)).text, len(provider.calls)) == (first.text, 3)


async def test_the_cache_errs_exactly_where_a_fallible_referee_does(acme, provider):
    chance, served, errors = random.Random(3), [], []
    for number in range(40):
        same, scope = bool(number % 2), [str(number)]
        errors.append(chance.random() < 0.2)
        provider.next(text="SAME" if same != errors[-1] else "DIFFERENT")
        await post(acme, "store", query=STORED, answer="30 days", scope=scope)
        hit = await reason(acme, PARAPHRASE if same else NEAR_MISS, scope=scope) == "semantic"
        served.append(hit != same)
    assert any(errors)
    assert served == errors


def test_its_backend_must_exist_and_be_the_tenants(tmp_path):
    known = backends("http://127.0.0.1:1")
    make_settings(tmp_path, backends=known, **refereed())
    for wrong in ({}, {"openai": known["openai"] | {"tenant": "globex"}}):
        with pytest.raises(ValidationError, match=r"referee\.backend"):
            make_settings(tmp_path, backends=wrong, **refereed())
