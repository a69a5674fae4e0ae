"""Feedback and shadow mode."""

import json

import pytest

from cache_service.cache.teaching import give_verdict, verdict_on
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


@pytest.mark.parametrize(("named", "left"), [({"user": "ann"}, 0), ({}, 1)])
async def test_a_purge_erases_the_verdict_on_a_public_answer_if_it_names_the_asker(
    acme, named, left
):
    entry_id = (await post(acme, "store", query=STORED, answer=1))["entry_id"]
    await post(acme, "feedback", entry_id=entry_id, query=PARAPHRASE, correct=False, **named)
    asked = await post(acme, "lookup", query=PARAPHRASE, user="ann", also=[{}])
    assert not asked["hit"]
    await post(acme, "purge", user="ann")
    assert len(await exported(acme, "feedback")) == left


@pytest.mark.parametrize(("named", "taught"), [({"user": "ann"}, False), ({}, True)])
async def test_a_users_question_becomes_no_wording_of_a_public_answer(acme, named, taught):
    entry_id = (await post(acme, "store", query=STORED, answer=1))["entry_id"]
    await post(acme, "feedback", entry_id=entry_id, query=NEAR_MISS, correct=True, **named)
    assert (await post(acme, "lookup", query=NEAR_MISS))["hit"] is taught


@pytest.mark.parametrize(("user", "status"), [("bo", 422), ("ann", 200)])
async def test_a_verdict_on_a_private_answer_is_that_users(acme, user, status):
    entry_id = (await post(acme, "store", query=STORED, answer=1, user="ann"))["entry_id"]
    report = {"entry_id": entry_id, "query": PARAPHRASE, "correct": False, "user": user}
    assert (await acme.post("/v1/feedback", json=report)).status_code == status


@pytest.mark.parametrize("purged", [True, False])
async def test_a_verdict_whose_texts_date_from_before_a_purge_is_not_kept(acme, service, purged):
    entry_id = (await post(acme, "store", query=STORED, answer=1))["entry_id"]
    entry, before = await service.ledger.get("acme", entry_id), await service.ledger.read("acme")
    verdict = verdict_on(service, entry, PARAPHRASE, "ann", correct=False)
    if purged:
        await post(acme, "purge", user="ann")
    assert await give_verdict(service, verdict, entry, since=before) is not purged
    assert len(await exported(acme, "feedback")) == (not purged)


@pytest.mark.parametrize("user", ["ann", None])
async def test_a_purge_that_overtakes_its_users_feedback_stops_it(acme, service, monkeypatch, user):
    entry_id = (await post(acme, "store", query=STORED, answer=1))["entry_id"]
    add = service.ledger.add_feedback

    async def overtaken(*arguments):
        monkeypatch.undo()
        await post(acme, "purge", user="ann")
        return await add(*arguments)

    monkeypatch.setattr(service.ledger, "add_feedback", overtaken)
    report = {"entry_id": entry_id, "query": PARAPHRASE, "correct": False, "user": user}
    assert (await post(acme, "feedback", **report))["recorded"] is (user is None)
    assert len(await exported(acme, "feedback")) == (user is None)
