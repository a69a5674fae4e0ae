"""The routes' replies, as the API reference gives them."""

import json

import pytest

from cache_service import Question
from tests.support import NEAR_MISS, PARAPHRASE, STORED, post


async def test_a_miss_a_store_and_both_kinds_of_hit(acme, clock):
    miss = await post(acme, "lookup", query=STORED, language="EN-us")
    lease = miss.pop("lease")
    assert miss == {"hit": False, "reason": "no_candidate", "language": "en"}

    stored = await post(acme, "store", query=STORED, answer={"days": 30}, lease=lease)
    assert stored == {"stored": True, "reason": "stored", "entry_id": stored["entry_id"]}
    clock.now += 7
    assert await post(acme, "lookup", query=STORED) == {
        "hit": True,
        "reason": "exact",
        "language": "en",
        "answer": {"days": 30},
        "entry_id": stored["entry_id"],
        "age": 7,
        "match": {"kind": "exact", "query": STORED, "similarity": 1, "confidence": 1},
    }
    hit = await post(acme, "lookup", query=PARAPHRASE)
    assert (hit["match"]["kind"], hit["match"]["query"]) == ("semantic", STORED)


async def test_python_and_http_agree_on_scores_and_decisions(acme, cache):
    await post(acme, "store", query=STORED, answer=1)
    for query in (PARAPHRASE, NEAR_MISS):
        reply = await post(acme, "lookup", query=query, explain=True)
        result = await cache.lookup(Question(query, tenant="acme"))
        assert (reply["reason"], reply["threshold"]) == (result.reason, result.threshold)
        assert reply["candidates"][0]["confidence"] == result.candidates[0].confidence


@pytest.mark.parametrize(
    "answer", [None, False, 0, "", [], 2**70, 0.1, '三十天\u2028"}', {"b": 1, "a": 2}]
)
async def test_any_json_answer_comes_back_unchanged(acme, answer):
    await post(acme, "store", query=STORED, answer=answer)
    hit = await post(acme, "lookup", query=STORED)
    assert hit["hit"]
    assert json.dumps(hit["answer"]) == json.dumps(answer)


@pytest.mark.parametrize(
    ("tools", "hit"), [(True, False), ([{}], False), ([], True), (False, True)]
)
async def test_tools_skip_the_cache(acme, tools, hit):
    await post(acme, "store", query=STORED, answer=1)
    assert (await post(acme, "lookup", query=STORED, tools=tools))["hit"] is hit


async def test_explain_shows_only_what_the_caller_may_see(acme):
    await post(acme, "store", query=STORED, answer=1, documents={"open": "1"})
    await post(acme, "store", query=PARAPHRASE, answer=2, documents={"secret": "1"})
    await post(acme, "store", query="Can a refund deadline be extended?", answer=3, scope=["board"])
    reply = await post(acme, "lookup", query=NEAR_MISS, documents={"open": "1"}, explain=True)
    candidates = {candidate["reason"]: candidate for candidate in reply["candidates"]}
    assert {reason: c["query"] for reason, c in candidates.items()} == {
        "low_confidence": STORED,
        "documents": None,
    }
    assert len(reply["candidates"]) == 2
    assert candidates["low_confidence"]["confidence"] < reply["threshold"]
    assert "candidates" not in await post(acme, "lookup", query=NEAR_MISS)


async def test_delete_and_purge(acme, connect):
    first = await post(acme, "store", query=STORED, answer=1)
    await post(acme, "store", query=STORED, answer=2, user="ann")
    path = f"/v1/entries/{first['entry_id']}"
    assert (await connect("globex-key").delete(path)).status_code == 404
    assert await post(connect("globex-key"), "purge", all=True) == {"purged": 0}
    assert [(await acme.delete(path)).status_code for _ in range(2)] == [204, 404]
    assert await post(acme, "purge", user="ann") == {"purged": 1}
    assert not (await post(acme, "lookup", query=STORED, user="ann"))["hit"]


async def test_health_needs_no_key(connect):
    assert (await connect().get("/healthz")).status_code == 200
    readiness = await connect().get("/readyz")
    assert (readiness.status_code, readiness.json()["warnings"]) == (200, [])


async def test_every_openapi_example_is_accepted(acme):
    paths = (await acme.get("/openapi.json")).json()["paths"]
    for route in ("lookup", "store", "revisions", "purge"):
        content = paths[f"/v1/{route}"]["post"]["requestBody"]["content"]
        await post(acme, route, **content["application/json"]["example"])
