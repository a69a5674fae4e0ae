"""The list of missed questions."""

import tomllib

import pytest

from cache_service.core.misses import MISS_LIFETIME
from tests.console.support import ask
from tests.support import (
    NEAR_MISS,
    PARAPHRASE,
    PARAPHRASE_ZH,
    STORED,
    STORED_ZH,
    http_clients,
    post,
)

SHIPPING = "Do you ship to Canada?"


@pytest.fixture
def config():
    keys = [
        {"key": "staff-key", "roles": ["admin"], "scopes": ["staff"]},
        {"key": "app-key", "roles": ["lookup", "store"]},
    ]
    return {"tenants": {"acme": {"restricted_keys": keys}}}


async def listed(client, **params):
    return (await client.get("/v1/stats/misses", params=params)).raise_for_status().json()["misses"]


async def counts(client):
    return [(missed["query"], missed["count"]) for missed in await listed(client)]


async def test_wordings_of_one_question_count_together_and_others_apart(acme):
    asked = {STORED: 3, PARAPHRASE: 2, SHIPPING: 4, STORED_ZH: 2, PARAPHRASE_ZH: 1, NEAR_MISS: 1}
    for query, times in asked.items():
        for _ in range(times):
            await post(acme, "lookup", query=query)
    assert await counts(acme) == [(STORED, 5), (SHIPPING, 4), (STORED_ZH, 3), (NEAR_MISS, 1)]
    [first] = await listed(acme, limit=1)
    assert [wording["query"] for wording in first["wordings"]] == [STORED, PARAPHRASE]
    assert (first["reason"], first["cost"], first["nearest"]) == ("no_candidate", None, None)
    assert (await acme.get("/v1/stats/misses?limit=0")).status_code == 422


async def test_a_miss_has_its_nearest_entry_for_as_long_as_that_is_kept(acme):
    entry = await post(acme, "store", query=STORED, answer="30 days")
    for query in (STORED, PARAPHRASE, NEAR_MISS):
        await post(acme, "lookup", query=query)
    await ask(acme, "try", query=SHIPPING)
    [missed] = await listed(acme)
    assert (missed["query"], missed["reason"]) == (NEAR_MISS, "low_confidence")
    assert (missed["nearest"]["query"], missed["nearest"]["answer"]) == (STORED, "30 days")
    assert not missed["wordings"][0]["answered"]

    await acme.delete(f"/v1/entries/{entry['entry_id']}")
    await post(acme, "store", query=NEAR_MISS, answer="14 days")
    [missed] = await listed(acme)
    assert (missed["nearest"], missed["wordings"][0]["answered"]) == (None, True)


async def test_a_key_sees_the_misses_of_its_own_tenant_and_scopes(acme, connect):
    for scope in (["staff"], ["board"], ["board", "staff"], []):
        await post(acme, "lookup", query=STORED, scope=scope)
    staff = connect("staff-key")
    assert (await counts(acme), await counts(staff)) == ([(STORED, 1)] * 4, [(STORED, 1)])
    assert await counts(connect("globex-key")) == []
    assert (await connect("app-key").get("/v1/stats/misses")).status_code == 403
    for missed in await listed(acme):
        [wording] = missed["wordings"]
        status = 200 if wording["scope"] == ["staff"] else 404
        await ask(staff, "answer", status, id=wording["id"], answer="30 days")
    assert (await post(acme, "lookup", query=STORED, scope=["staff"]))["hit"]
    assert not (await post(acme, "lookup", query=STORED))["hit"]


@pytest.mark.parametrize("tenant", [{}, {"personal_guard": False}, {"mode": "exact"}])
async def test_personal_questions_are_left_out(start, tenant):
    async with start(tenants={"acme": tenant}) as service, http_clients(service) as connect:
        acme = connect("acme-key")
        for query in ("Where is my order?", "我的订单到哪了", SHIPPING):
            for user in (None, "ann"):
                await post(acme, "lookup", query=query, user=user)
        await post(acme, "lookup", query=STORED, tools=True)
        assert await counts(acme) == [(SHIPPING, 2)]
        assert {miss.query for miss in await service.ledger.misses("acme")} == {SHIPPING}


@pytest.mark.parametrize("written", [True, False])
async def test_a_purge_erases_the_misses_that_it_covers(acme, service, written):
    await post(acme, "lookup", query=STORED, user="ann")
    await post(acme, "lookup", query=NEAR_MISS, documents={"policy": "v7"})
    await post(acme, "lookup", query=SHIPPING, user="bo")
    await post(acme, "caches/c/entries/search", prompt=STORED_ZH)
    if written:
        assert len(await counts(acme)) == 4
    await post(acme, "purge", user="ann")
    await post(acme, "purge", document="policy")
    await acme.post("/v1/caches/c/flush")
    assert await counts(acme) == [(SHIPPING, 1)]
    files = service.settings.storage.data_dir.glob("ledger*")
    assert not any(STORED.encode() in file.read_bytes() for file in files)
    await post(acme, "purge", all=True)
    assert await counts(acme) == []


async def test_the_list_outlasts_a_restart_until_it_is_old_or_switched_off(start, clock):
    async def run(query, **tenant):
        async with start(tenants={"acme": tenant}) as service, http_clients(service) as connect:
            await post(connect("acme-key"), "lookup", query=query)
            shown = dict(await counts(connect("acme-key")))
            await service.misses.forget_old(service.tenants)
            assert {miss.query for miss in await service.ledger.misses("acme")} == set(shown)
            return shown

    await run(STORED)
    assert await run(STORED) == {STORED: 2}
    clock.now += MISS_LIFETIME + 1
    assert await run(SHIPPING) == {SHIPPING: 1}
    assert await run(SHIPPING, list_misses=False) == {}


@pytest.mark.parametrize(
    ("tenant", "query", "wait"),
    [
        ({"mode": "shadow"}, PARAPHRASE, 0),
        ({"mode": "exact"}, PARAPHRASE, 0),
        ({"min_confidence": 1}, PARAPHRASE, 0),
        ({"ttl": 60}, STORED, 61),
        ({}, "What time is it in Tokyo?", 0),
    ],
)
async def test_the_setting_that_is_shown_makes_it_hit(start, clock, tenant, query, wait):
    async def run(tenant):
        async with start(tenants={"acme": tenant}) as service, http_clients(service) as connect:
            acme = connect("acme-key")
            await post(acme, "store", query=STORED if query == PARAPHRASE else query, answer="30")
            clock.now += wait
            return (await post(acme, "lookup", query=query))["hit"], await listed(acme)

    hit, [missed] = await run(tenant)
    [advice] = missed["advice"]
    assert not hit
    assert (await run(tomllib.loads(advice["setting"])["tenants"]["acme"]))[0]


async def test_a_written_answer_cites_what_the_lookup_listed(acme):
    documents = {"policy": "v7", "terms": "v1"}
    await post(acme, "lookup", query=STORED, documents=documents, context="bot")
    body = {"id": (await listed(acme))[0]["wordings"][0]["id"], "answer": "30 days"}
    for cited in ([], ["other"]):
        assert (await ask(acme, "answer", 422, documents=cited, **body))["field"] == "documents"
    await ask(acme, "answer", documents=["policy"], **body)
    assert await listed(acme) == []
    assert (await post(acme, "lookup", query=STORED, documents=documents, context="bot"))["hit"]
    await post(acme, "revisions", type="document.revised", data={"id": "policy", "version": "v8"})
    assert not (await post(acme, "lookup", query=STORED, context="bot"))["hit"]
