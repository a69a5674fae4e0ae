"""The referee and audits on two replicas. With a threshold of 1, every match is in doubt."""

from functools import partial

import pytest

from tests.gateway.clients import Sdk, backends
from tests.gateway.test_audits import ANSWER, OTHER, audited
from tests.gateway.test_referee import exported, reason, refereed
from tests.storage.servers import RedisServer
from tests.support import NEAR_MISS, PARAPHRASE, STORED, http_clients, post


@pytest.fixture
def config():
    return refereed({"audits": {"share": 1}})


@pytest.fixture
async def replicas(start, provider, tmp_path):
    with RedisServer(tmp_path) as redis:
        storage = {"redis_url": redis.url, "timeout": 60}
        own = {"storage": storage, "backends": backends(provider.url)}
        async with (
            start(**own) as one,
            start(**own) as two,
            http_clients(one) as connect_one,
            http_clients(two) as connect_two,
        ):
            clients = connect_one("acme-key"), connect_two("acme-key")
            chats = [Sdk("chat", str(c.base_url).rstrip("/"), "acme-key") for c in clients]
            yield *clients, *chats, two
            for chat in chats:
                await chat.close()


async def stats_of(client):
    return (await client.get("/v1/stats")).raise_for_status().json()


async def test_what_one_replica_is_told_holds_on_the_other(replicas, provider):
    first, second, first_chat, second_chat, two = replicas

    # The referee's verdicts, either way, are paid for once.
    await post(first, "store", query=STORED, answer=ANSWER, scope=["shop"])
    await two.follower.repair()  # Its index reads the feed now, and not a moment later.
    for text in ("SAME", "DIFFERENT"):
        provider.next(text=text)
    for client, outcome in ((first, "semantic"), (second, "exact")):
        assert await reason(client, PARAPHRASE, scope=["shop"]) == outcome
        assert await reason(client, NEAR_MISS, scope=["shop"]) == "low_confidence"
        assert len(provider.calls) == 2
    verdicts = [(STORED, PARAPHRASE, True, "referee"), (STORED, NEAR_MISS, False, "referee")]
    assert sorted(await exported(second)) == sorted(verdicts)

    # The referee accepts a match through the proxy, and its audit then overturns that.
    for text in (ANSWER, "SAME", OTHER, OTHER):
        provider.next(text=text)
    await first_chat.ask(STORED)
    served = await first_chat.ask(PARAPHRASE)
    assert (served.text, served.status["detail"]) == (ANSWER, "semantic")
    report = await audited(partial(stats_of, first), "different")
    own = await second_chat.ask(PARAPHRASE)
    assert (own.text, own.status["detail"], len(provider.calls)) == (OTHER, "exact", 6)

    seen = await stats_of(second)
    assert (seen["referee"]["same"], seen["false_hits"]["differed"]) == (2, 1)
    assert all(seen[name] == report[name] for name in ("referee", "audits", "false_hits"))
    [review] = [
        item
        for item in (await second.post("/console/api/reviews")).json()["items"]
        if not item["audience"]["scope"]
    ]
    assert review["query"] == PARAPHRASE

    # Without the audit's answer, the wording that the referee taught does not bring the old back.
    entry_id = own.status["key"].strip('"')
    (await second.delete(f"/v1/entries/{entry_id}")).raise_for_status()
    stored = await second_chat.ask(STORED)
    assert stored.text == ANSWER
    provider.next(text="A new answer.")
    assert (await second_chat.ask(PARAPHRASE)).text == "A new answer."
    related = await second.post(
        "/console/api/related", json={"id": stored.status["key"].strip('"')}
    )
    assert related.json()["wordings"] == []
