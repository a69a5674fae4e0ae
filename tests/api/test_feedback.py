"""Feedback and shadow mode."""

import json

import pytest

from tests.support import NEAR_MISS, PARAPHRASE, STORED, post


async def exported(client, route):
    return [json.loads(line) for line in (await client.get(f"/v1/{route}")).content.splitlines()]


async def test_a_pair_reported_wrong_is_never_served_again(acme, connect):
    entry_id = (await post(acme, "store", query=STORED, answer=1))["entry_id"]
    await post(acme, "feedback", entry_id=entry_id, query=PARAPHRASE, correct=True)
    assert (await post(acme, "lookup", query=PARAPHRASE))["hit"]

    report = {"entry_id": entry_id, "query": PARAPHRASE, "correct": False}
    assert (await connect("globex-key").post("/v1/feedback", json=report)).status_code == 404
    await post(acme, "feedback", **report)
    await post(acme, "store", query=STORED, answer=2)
    assert (await post(acme, "lookup", query=PARAPHRASE))["reason"] == "reported_wrong"
    assert (await post(acme, "lookup", query=STORED))["answer"] == 2

    assert await exported(acme, "feedback") == [
        {"a": STORED, "b": PARAPHRASE, "lang": "en", "same": False, "kind": "feedback"}
    ]
    assert await exported(connect("globex-key"), "feedback") == []


async def test_an_answer_that_is_wrong_for_its_own_question_is_removed(acme):
    entry_id = (await post(acme, "store", query=STORED, answer="wrong"))["entry_id"]
    await post(acme, "feedback", entry_id=entry_id, query=STORED, correct=False)
    assert not (await post(acme, "lookup", query=STORED))["hit"]
    await post(acme, "store", query=STORED, answer="right")
    assert (await post(acme, "lookup", query=STORED))["answer"] == "right"


@pytest.mark.parametrize("config", [{"tenants": {"acme": {"mode": "shadow"}}}])
async def test_shadow_mode_records_what_would_have_hit(acme):
    await post(acme, "store", query=STORED, answer=1, user="ann")
    miss = await post(acme, "lookup", query=PARAPHRASE, user="ann")
    assert (miss["hit"], miss["reason"], "answer" in miss) == (False, "shadow", False)
    await post(acme, "lookup", query=NEAR_MISS, user="ann")
    assert (await post(acme, "lookup", query=STORED, user="ann"))["hit"]

    assert [(row["a"], row["b"]) for row in await exported(acme, "shadow")] == [
        (STORED, PARAPHRASE)
    ]
    await post(acme, "purge", user="ann")
    assert await exported(acme, "shadow") == []
