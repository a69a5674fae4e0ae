"""What every ledger must do for the list of misses, and for listing entries."""

from dataclasses import replace

from redis import Redis

from cache_service import Question
from cache_service.core.misses import MAX_MISSES, Miss
from cache_service.core.purge import Purge
from cache_service.core.question import key_of
from tests.storage.samples import NOW, put
from tests.storage.servers import redis_ledger, unique


def miss(query, count=1, user=None):
    key = key_of(Question(query, tenant="acme", scope=["a b"], user=user), "zh")
    return Miss(key, query, "stale", NOW, "id", 0.5, None, {"d": None}, ("c",), True, count)


async def add(ledger, *misses, costs=None):
    assert await ledger.add_misses("acme", misses, costs or {}, await ledger.read("acme"))


async def test_counts_and_costs_add_up(ledger):
    asked, cost = miss("退款 \\ \n?"), 3 * 10**12
    await add(ledger, asked, costs={asked.key.question: cost, "absent": 1})
    await add(ledger, later := replace(asked, reason="expired", count=2))
    await add(ledger, costs={asked.key.question: 7})
    assert await ledger.misses("acme") == [replace(later, count=3, cost=cost + 7)]
    assert await ledger.misses("globex") == []
    await ledger.drop_misses("acme", [asked.key.question])
    assert await ledger.misses("acme") == []


async def test_a_full_list_keeps_the_frequent_and_lets_in_one_that_becomes_so(ledger):
    await add(ledger, miss("frequent", 50), *(miss(f"old {n}", 2) for n in range(MAX_MISSES)))
    for n in range(5):
        await add(ledger, miss("rising"), miss(f"rare {n}"))
    held = {item.query: item.count for item in await ledger.misses("acme")}
    assert (len(held), held["frequent"], held["rising"]) == (MAX_MISSES, 50, 5)


async def test_no_miss_from_before_a_purge_outlives_it(ledger):
    before = await ledger.read("acme")
    await add(ledger, miss("q", user="ann"), kept := miss("q", user="bo"))
    await ledger.purge("acme", Purge(user="ann"), NOW)
    assert not await ledger.add_misses("acme", [miss("late", user="ann")], {}, before)
    assert await ledger.misses("acme") == [kept]


async def newest(ledger):
    found, before = [], None
    while page := await ledger.newest("acme", before, 2):
        found, before = found + [entry for _, entry in page], page[-1][0]
    return found


async def test_entries_are_listed_from_the_newest_with_their_hits(ledger):
    entries = [await put(ledger, f"q{n}", changes={"expires": NOW + 99 - n}) for n in range(5)]
    await put(ledger, tenant="globex")
    await ledger.delete("acme", entries.pop(2).id)
    await ledger.record_hits("acme", {entries[0].id: 3}, NOW)
    assert await newest(ledger) == entries[::-1]
    assert await ledger.usage("acme", [entry.id for entry in entries]) == (4, {entries[0].id: 3})
    assert await ledger.usage("globex", [entries[0].id]) == (1, {})
    assert await ledger.usage("acme", []) == (4, {})


async def test_redis_lists_entries_that_were_stored_with_no_order(redis_url):
    namespace = unique()
    ledger = redis_ledger(redis_url, namespace)
    entries = [await put(ledger, f"q{n}") for n in range(3)]
    with Redis.from_url(redis_url) as redis:
        assert redis.delete(f"{namespace}:{{t:acme}}:order")
    entries.append(await put(ledger, "later"))
    assert await newest(ledger) == entries[::-1]
    await ledger.close()
