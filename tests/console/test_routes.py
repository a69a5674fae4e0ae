"""The routes behind the console."""

import re
from collections import Counter

import pytest

from cache_service.api.routes.console import router
from cache_service.cache.maintenance.sweeper import sweep
from cache_service.console.sample import Sample
from cache_service.core.feedback import REVIEW_LIFETIME
from cache_service.core.reasons import Reason
from tests.console.support import ask, fill_queue, judge_drawn
from tests.storage.samples import put
from tests.storage.servers import RedisServer
from tests.support import NEAR_MISS, PARAPHRASE, STORED, http_clients, post

KEYS = [
    {"key": "staff-key", "roles": ["admin"], "scopes": ["staff"]},
    {"key": "app-key", "roles": ["lookup", "store"]},
]
ROUTES = [route.path.partition("/api/")[2] for route in router.routes if "POST" in route.methods]


@pytest.fixture
def config():
    return {"tenants": {"acme": {"restricted_keys": KEYS}}}


async def test_every_route_needs_an_admin_key(connect):
    nobody, app = connect(), connect("app-key")
    for route in ROUTES:
        await ask(nobody, route, 401)
        await ask(app, route, 403)
    assert (await nobody.get("/console")).status_code == 200
    assert (await nobody.get("/console/absent.js")).status_code == 404


async def test_a_key_sees_its_own_tenant_and_scopes_only(acme, connect):
    ids = {}
    for scope in (["staff"], ["board"], ["board", "staff"], []):
        name = "+".join(scope) or "open"
        fields = {"scope": scope, "documents": {name: "v1"}}
        ids[name] = (await post(acme, "store", query=STORED, answer=name, **fields))["entry_id"]
        assert (await post(acme, "lookup", query=PARAPHRASE, **fields))["hit"]
    await post(acme, "revisions", type="document.created", data={"id": "plan", "version": "1"})
    staff, globex = connect("staff-key"), connect("globex-key")

    for route, field in (("entries", "answer"), ("reviews", "answer"), ("documents", "id")):
        assert {item[field] for item in (await ask(acme, route))["items"]} >= set(ids)
        page = await ask(staff, route)
        assert ([item[field] for item in page["items"]], page["total"]) == (["staff"], 1)
        assert (await ask(globex, route))["total"] == 0
    assert (await ask(staff, "reviews"))["drawn"]["answer"] == "staff"
    await ask(staff, "overview", 403)
    assert (await ask(globex, "overview"))["total"]["lookups"] == 0

    assert (await ask(staff, "try", query=STORED, scope=["staff"]))["answer"] == "staff"
    assert (await ask(staff, "try", query=STORED, beside=ids["staff"]))["answer"] == "staff"
    await ask(staff, "try", 403, query=STORED, scope=["board"])
    await ask(staff, "try", 403, query=STORED)
    for client, seen in ((staff, {ids["staff"]}), (acme, set(ids.values()))):
        found = await ask(client, "elsewhere", query=STORED, scope=["staff"], user="ann")
        assert {item["id"] for item in found} == seen
    board = next(i for i in (await ask(acme, "reviews"))["items"] if i["answer"] == "board")
    for other in (staff, globex):
        await ask(other, "try", 404, query=STORED, beside=ids["board"])
        await ask(other, "elsewhere", 404, query=STORED, beside=ids["board"])
        await ask(other, "entry", 404, id=ids["board"])
        await ask(other, "related", 404, id=ids["board"])
        await ask(other, "teach", 404, id=ids["board"], query=NEAR_MISS)
        await ask(other, "correct", 404, id=ids["board"], answer="mine")
        assert (await ask(other, "entries", search=ids["board"]))["items"] == []
        await ask(other, "verdict", 409, id=board["id"], correct=False)
    assert (await post(acme, "lookup", query=PARAPHRASE, scope=["board"]))["hit"]
    await ask(acme, "verdict", id=board["id"], correct=False)
    assert not (await post(acme, "lookup", query=PARAPHRASE, scope=["board"]))["hit"]


async def test_only_drawn_items_count_towards_the_estimate(acme, service, clock):
    await fill_queue(service, clock, 10)
    page = await ask(acme, "reviews")
    drawn = page["drawn"]
    assert (await ask(acme, "reviews"))["drawn"] == drawn, "asking again must not redraw"

    for item in page["items"]:
        if item["id"] != drawn["id"]:
            forged = {"id": item["id"], "ticket": drawn["ticket"], "correct": False}
            assert not (await ask(acme, "verdict", **forged))["recorded"]
        await ask(acme, "verdict", id=item["id"], correct=False)
    page = await ask(acme, "reviews")
    assert {item["correct"] for item in page["items"]} == {False}
    assert page["estimate"] == {"judged": 0, "wrong": 0, "rate": None, "interval": [0, 1]}

    judged = {(await judge_drawn(acme, correct=n > 0))["id"] for n in range(10)}
    late = await ask(acme, "verdict", id=drawn["id"], ticket=drawn["ticket"], correct=True)
    assert late == {"recorded": False, "standing": False}
    page = await ask(acme, "reviews")
    assert all(item["blocked"] for item in page["items"]), "a blind verdict lifts no block"
    assert (len(judged), page["drawn"], page["estimate"]["rate"]) == (10, None, 0.1)
    # The tabulated Clopper-Pearson interval for 1 in 10.
    assert page["estimate"]["interval"] == pytest.approx([0.0025, 0.4450], abs=1e-4)
    clock.now += REVIEW_LIFETIME
    assert (await ask(acme, "overview"))["estimate"]["judged"] == 0


async def test_a_sample_of_some_scopes_is_not_a_sample_of_the_tenant(acme, connect, service, clock):
    await fill_queue(service, clock, 2, ("staff",))
    staff = connect("staff-key")
    await judge_drawn(staff, correct=False)
    assert (await ask(staff, "reviews"))["estimate"]["wrong"] == 1
    assert (await ask(acme, "reviews"))["estimate"]["judged"] == 0


async def test_a_key_with_scopes_lifts_its_own_verdict_and_not_the_tenants(acme, connect):
    staff, fields = connect("staff-key"), {"query": PARAPHRASE, "scope": ["staff"]}
    await post(acme, "store", query=STORED, answer="30 days", scope=["staff"])
    await post(acme, "lookup", **fields)
    [item] = (await ask(staff, "reviews"))["items"]
    for judge, status in ((staff, 200), (acme, 403)):
        await ask(judge, "verdict", id=item["id"], correct=False)
        await ask(staff, "verdict", status, id=item["id"], correct=None)
        assert (await post(acme, "lookup", **fields))["hit"] == (status == 200)


def test_each_item_is_as_likely_to_be_drawn():
    items = [f"item{n}" for n in range(10)]
    draws = Counter(Sample({}, None, f"secret {n}", 0).draw(items) for n in range(2_000))
    assert all(150 < draws[item] < 250 for item in items)


@pytest.mark.parametrize(
    "config", [{"tenants": {"acme": {"mode": m}}} for m in ("semantic", "shadow")]
)
async def test_a_tried_question_is_not_traffic(acme, config):
    served = config["tenants"]["acme"]["mode"] == "semantic"
    entry = await post(acme, "store", query=STORED, answer="30 days", context={"model": "m"})
    tried = await ask(acme, "try", query=PARAPHRASE, beside=entry["entry_id"])
    assert (tried["hit"], tried["candidates"][0]["query"]) == (served, STORED)
    assert not (await ask(acme, "try", query=NEAR_MISS, context={"model": "m"}))["hit"]
    assert (await ask(acme, "try", query=STORED, context={"model": "m"}))["hit"]
    assert (await ask(acme, "try", query=STORED))["reason"] == "no_candidate"
    assert (await ask(acme, "reviews"))["total"] == 0
    assert (await ask(acme, "overview"))["total"]["lookups"] == 0

    await post(acme, "lookup", query=PARAPHRASE, context={"model": "m"})
    assert [item["served"] for item in (await ask(acme, "reviews"))["items"]] == [served]
    assert (await ask(acme, "overview"))["total"]["lookups"] == 1


async def test_a_purge_erases_served_matches_even_before_they_are_written(acme):
    for written in (True, False):
        await post(acme, "store", query=STORED, answer=1, user="ann")
        assert (await post(acme, "lookup", query=PARAPHRASE, user="ann"))["hit"]
        if written:
            assert (await ask(acme, "reviews"))["total"] == 1
        await post(acme, "purge", user="ann")
        assert (await ask(acme, "reviews"))["total"] == 0


async def test_entries_are_searched_and_paged_with_their_state(acme, clock):
    for n in range(27):
        clock.now += 1
        answer, documents = f"Within {n} DAYS 退款", {f"doc-{n % 2}": "v1"}
        await post(acme, "store", query=STORED, answer=answer, user=f"u{n}", documents=documents)
    await post(acme, "revisions", type="document.revised", data={"id": "doc-0", "version": "v2"})

    first = await ask(acme, "entries")
    second = await ask(acme, "entries", before=first["next"])
    assert (first["held"], second["next"]) == (27, None)
    listed = first["items"] + second["items"]
    assert [e["audience"]["user"] for e in listed] == [f"u{n}" for n in reversed(range(27))]
    assert [e["state"] for e in listed[:2]] == ["stale", "live"]
    for search, total in {"days 退款": None, "doc-1": 13, "u26 Refund": 1, "%": 0}.items():
        assert (await ask(acme, "entries", search=search))["total"] == total
    documents = (await ask(acme, "documents"))["items"]
    assert [(d["id"], d["version"], d["current"], d["ended"]) for d in documents] == [
        ("doc-0", "v2", 0, 14),
        ("doc-1", None, 13, 0),
    ]


async def test_a_search_finds_the_text_that_is_shown(acme):
    answers = {
        "link": 'Click "Forgot password".',
        "path": "Look in C:\\mail",
        "json": {"folder": "C:\\mail"},
        "chinese": "退款的期限是三十天",
        "straight": "What's new",
        "curly": "What’s old",
        "apart": "A password that you forgot, 退货期间",
    }
    for user, answer in answers.items():
        await post(acme, "store", query="Help", answer=answer, user=user)
    for search, users in {
        '"Forgot password"': {"link"},
        "“forgot  password”": {"link"},
        "forgot password": {"link", "apart"},
        "C:\\mail": {"path", "json"},
        "退款期限": {"chinese"},
        "退款期间": set(),
        "What's": {"straight", "curly"},
        "What’s": {"straight", "curly"},
        "ＣＬＩＣＫ": {"link"},
    }.items():
        found = (await ask(acme, "entries", search=search))["items"]
        assert {entry["audience"]["user"] for entry in found} == users, search


async def test_a_page_of_entries_reads_only_that_page(acme, service, monkeypatch):
    for n in range(80):
        await put(service.ledger, f"q{n}")
    read, newest = [], service.ledger.newest

    async def counting(*args):
        read.extend(batch := await newest(*args))
        return batch

    monkeypatch.setattr(service.ledger, "newest", counting)
    page = await ask(acme, "entries", before=(await ask(acme, "entries"))["next"])
    assert (page["items"][0]["query"], page["held"], len(read)) == ("q54", 80, 52)


async def test_a_document_counts_only_what_is_served_and_keeps_what_it_ended(acme, service, clock):
    async def documents():
        items = (await ask(acme, "documents"))["items"]
        return {d["id"]: (d["current"], [q["query"] for q in d["questions"]]) for d in items}

    await post(acme, "store", query=STORED, answer=1, documents={"a": "1"})
    await post(acme, "store", query="Expired?", answer=1, documents={"a": "1", "b": "1"}, ttl=5)
    await post(acme, "store", query="Ended?", answer=1, documents={"a": "1", "b": "1"})
    clock.now += 10
    await post(acme, "revisions", type="document.revised", data={"id": "b", "version": "2"})
    assert await documents() == {"a": (1, []), "b": (0, ["Ended?"])}
    await sweep(service)
    assert await documents() == {"a": (1, []), "b": (0, ["Ended?"])}
    assert [q["answered"] for q in (await ask(acme, "ended", id="b"))["items"]] == [False]
    await post(acme, "store", query="Ended?", answer=2, documents={"b": "2"})
    assert [q["answered"] for q in (await ask(acme, "ended", id="b"))["items"]] == [True]


async def test_a_correction_keeps_the_citations_and_revives_nothing(acme):
    fields = {"query": STORED, "documents": {"policy": None}, "context": {"model": "m"}}
    lease = (await post(acme, "lookup", **fields))["lease"]
    old = await post(acme, "store", answer="20", lease=lease, collections=["plans"], **fields)
    new = await ask(acme, "correct", id=old["entry_id"], answer={"days": 30})
    assert (await post(acme, "lookup", **fields))["answer"] == {"days": 30}
    await ask(acme, "entry", 404, id=old["entry_id"])

    plan = {"id": "plan", "version": "1", "collection": "plans"}
    await post(acme, "revisions", type="document.created", data=plan)
    assert (await ask(acme, "correct", id=new["entry_id"], answer="40"))["reason"] == "stale"
    assert (await post(acme, "lookup", **fields))["reason"] == "stale"


async def test_bad_input_is_refused_by_name(acme):
    for route, field, body in (
        ("reviews", "offset", {"offset": -1}),
        ("entries", "before", {"before": 0}),
        ("documents", "search", {"search": "x" * 201}),
        ("overview", "window", {"window": "year"}),
        ("try", "query", {"query": " "}),
        ("try", "scopes", {"query": STORED, "scopes": []}),
        ("try", "beside", {"query": STORED, "beside": "\0"}),
    ):
        assert (await ask(acme, route, 422, **body))["field"] == field


async def test_history_outlasts_a_restart_and_then_lapses(start, clock):
    async with start() as service, http_clients(service) as connect:
        acme = connect("acme-key")
        await post(acme, "store", query=STORED, answer=1)
        for query in (STORED, STORED, PARAPHRASE):
            await post(acme, "lookup", query=query)
    clock.now += 120
    async with start() as service, http_clients(service) as connect:
        acme = connect("acme-key")
        await post(acme, "lookup", query=STORED, tools=True)
        hour = await ask(acme, "overview")
        total = hour["total"]
        assert [period["lookups"] for period in hour["periods"]] == [0] * 57 + [3, 0, 1]
        assert (total["exact"], total["semantic"], total["misses"]) == (2, 1, {"tools": 1})
        assert 0 < total["median"] <= total["p95"]

        clock.now += 3_600
        assert (await ask(acme, "overview"))["total"]["lookups"] == 0
        assert (await ask(acme, "overview", window="day"))["total"]["lookups"] == 4
        old = set(await service.ledger.counts("acme"))
        clock.now += 31 * 86_400
        await post(acme, "lookup", query=STORED)
        assert (await ask(acme, "overview", window="month"))["total"]["lookups"] == 1
        assert old
        assert not old & set(await service.ledger.counts("acme"))


async def test_replicas_share_their_history_queue_and_sample(start, tmp_path):
    with RedisServer(tmp_path) as redis:
        storage = {"redis_url": redis.url, "timeout": 60}
        async with start(storage=storage) as one, http_clients(one) as connect_one:
            first = connect_one("acme-key")
            async with start(storage=storage) as two, http_clients(two) as connect_two:
                second = connect_two("acme-key")
                await post(second, "store", query=STORED, answer="30 days")
                assert (await post(second, "lookup", query=PARAPHRASE))["hit"]
                drawn = (await ask(second, "reviews"))["drawn"]
            await post(first, "lookup", query=STORED)
            await ask(first, "verdict", id=drawn["id"], ticket=drawn["ticket"], correct=True)
            overview = await ask(first, "overview")
            assert (overview["total"]["exact"], overview["total"]["semantic"]) == (1, 1)
            assert overview["estimate"]["judged"] == 1
            assert (await ask(first, "entries"))["items"][0]["answer"] == "30 days"


async def test_every_reason_of_a_lookup_or_a_proxied_request_is_put_in_words(connect):
    script = (await connect().get("/console/reasons.js")).text
    reasons = list(Reason)
    before_stores_and_revisions = reasons[: reasons.index(Reason.STORED)]
    assert set(re.findall(r"^  (\w+):", script, re.MULTILINE)) == set(before_stores_and_revisions)
