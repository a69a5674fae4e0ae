"""What is particular to Redis: the ways in which it loses data, or fails to answer."""

import asyncio
import hashlib
from contextlib import AsyncExitStack, suppress

import pytest

from cache_service import Purge, SetupError, UnavailableError
from cache_service.core.documents import DocumentState
from cache_service.core.feedback import Feedback, pair_of
from cache_service.core.policy import TenantRules
from cache_service.storage.backup.transfer import _Target
from cache_service.storage.index.follower import Follower
from cache_service.storage.index.memory import MemoryIndex
from cache_service.storage.redis import link, records
from tests.storage.samples import NOW, holds, put
from tests.storage.servers import (
    TENANTS,
    RedisServer,
    cluster,
    formed,
    free_port,
    redis_ledger,
    wait_for,
)
from tests.support import eventually

HEAD = "test:{t:acme}:head"


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as running:
        yield running


@pytest.fixture
async def connect():
    async with AsyncExitStack() as stack:

        def make(url, **options):
            opened = redis_ledger(url, **options)
            stack.push_async_callback(opened.close)
            return opened

        yield make


async def revise(ledger, version):
    states = {"d": DocumentState(version)}
    return await ledger.revise("acme", states, await ledger.read("acme"), None, NOW)


async def test_an_entrys_key_outlives_its_stale_window(server, connect):
    entry = await put(connect(server.url), rules=TenantRules(stale_if_error=86_400))
    assert server.admin.ttl(f"test:{{t:acme}}:e:{entry.id}") > 600 + 86_400


async def works(ledger, tenant="acme"):
    try:
        return bool(await ledger.read(tenant))
    except UnavailableError:
        return False


@pytest.mark.parametrize("key", ["head", "rows", "labels", "used", "expiry"])
async def test_losing_a_key_that_others_rely_on_starts_a_new_epoch(server, connect, key):
    ledger = connect(server.url)
    entry, other = await put(ledger, user="ann"), await put(ledger, tenant="globex")
    seen, cursor = await ledger.read("acme"), await ledger.cursor()
    assert server.admin.delete(f"test:{{t:acme}}:{key}")

    after = await ledger.read("acme", questions=[entry.key.question])
    assert (after.epoch != seen.epoch, after.entries) == (True, [])
    assert not await holds(ledger, entry)
    assert not await ledger.put(entry, seen, TenantRules())
    assert await ledger.changes(cursor, "embedder", 10) is None
    assert await holds(ledger, other)

    fresh = await put(ledger, "fresh")
    await ledger.purge("acme", Purge(user="ann"), NOW)
    assert server.admin.keys("test:{t:acme}:e:*") == [f"test:{{t:acme}}:e:{fresh.id}".encode()]


async def test_losing_any_other_key_costs_only_what_it_held(server, connect):
    ledger = connect(server.url)
    lost, kept = await put(ledger, "lost"), await put(ledger, "kept")
    await ledger.add_feedback(Feedback(kept.key.audience, "a", "b", False, NOW))
    assert server.admin.delete(*(f"test:{{t:acme}}:{k}" for k in (f"e:{lost.id}", "feedback"))) == 2
    questions, pair = [lost.key.question, kept.key.question], pair_of("a", "b")
    snapshot = await ledger.read("acme", questions=questions, pairs=[pair])
    assert (snapshot.entries, snapshot.reported) == ([kept], {pair})
    assert int(server.admin.hget(HEAD, "bytes")) == kept.size


@pytest.mark.parametrize("lossless", [False, True])
async def test_a_restart_keeps_versions_and_keeps_entries_only_if_told(server, connect, lossless):
    ledger = connect(server.url, lossless=lossless)
    entry = await put(ledger)
    await revise(ledger, "2")
    server.admin.save()
    server.kill()
    server.start()
    await eventually(lambda: works(ledger))
    assert await holds(ledger, entry) == lossless
    assert (await ledger.read("acme", documents=["d"])).states["d"].version == "2"


@pytest.fixture
def no_info_in_scripts(monkeypatch):
    """As on Redis Cloud. In place of INFO, the script gets a command that any Redis refuses it."""
    script = link._SCRIPT.replace(b"'INFO',", b"'CLIENT', 'LIST', 'TYPE',")
    assert script != link._SCRIPT
    monkeypatch.setattr(link, "_SCRIPT", script)
    monkeypatch.setattr(link, "_SHA", hashlib.sha1(script, usedforsecurity=False).hexdigest())


@pytest.mark.usefixtures("no_info_in_scripts")
async def test_where_scripts_may_not_call_info_a_restart_is_still_noticed(
    server, cluster_url, connect
):
    assert await revise(connect(cluster_url), "2")
    ledger = connect(server.url)
    entry = await put(ledger, user="ann")
    assert await holds(connect(server.url), entry)
    server.admin.save()
    await ledger.purge("acme", Purge(user="ann"), NOW)
    server.kill()
    server.start()
    assert server.admin.exists(f"test:{{t:acme}}:e:{entry.id}")
    for _ in range(3):
        with suppress(UnavailableError):
            assert not await holds(ledger, entry)
    assert not await holds(ledger, entry)
    assert await holds(ledger, await put(ledger))


async def test_a_refusal_by_the_acl_names_its_cause(server, connect):
    server.admin.execute_command("ACL", "SETUSER", "default", "-info")
    with pytest.raises(UnavailableError, match=r"refused INFO.*permissions.*redis_lossless"):
        await connect(server.url).read("acme")
    ledger = connect(server.url, lossless=True)
    assert await holds(ledger, await put(ledger))
    server.admin.execute_command("ACL", "SETUSER", "default", "-touch")
    with pytest.raises(UnavailableError, match=r"(can't run this command.*|'touch' command)$"):
        await ledger.read("acme")


def test_an_error_loses_only_its_place_in_the_script():
    cause = "ACL failure in script: User u has no permissions to run the 'touch' command"
    assert link._PLACE_IN_SCRIPT.sub("", f"{cause} script: {'a' * 40}, on @user_script:4.") == cause


async def test_a_failover_to_a_lagging_replica_revives_nothing(server, connect, tmp_path):
    ledger = connect(server.url)
    entry = await put(ledger, user="ann")
    with RedisServer(tmp_path) as standby:
        standby.follow(server)
        standby.admin.replicaof("NO", "ONE")
        assert await ledger.purge("acme", Purge(user="ann"), NOW) == 1
        assert standby.admin.exists(f"test:{{t:acme}}:e:{entry.id}")
        assert not await holds(connect(standby.url), entry)


async def test_with_wait_a_revision_needs_a_replica_to_confirm_it(server, connect, tmp_path):
    with RedisServer(tmp_path) as standby:
        standby.follow(server)
        assert await revise(connect(server.url, wait_replicas=1), "2")
        assert standby.admin.hget(HEAD, "d:d").startswith(b'["2"')
        with standby.paused(), pytest.raises(UnavailableError, match="0 of 1 Redis replicas"):
            await revise(connect(server.url, wait_replicas=1, timeout=1), "3")


async def test_wait_reaches_the_tenants_own_node_of_a_cluster(cluster_url, connect):
    ledger = connect(cluster_url, wait_replicas=1, timeout=1)
    with pytest.raises(UnavailableError, match="0 of 1 Redis replicas"):
        await revise(ledger, "2")
    assert (await ledger.read("acme", documents=["d"])).states["d"].version == "2"


async def test_a_full_redis_refuses_entries_and_takes_revisions_and_purges(server, connect):
    ledger = connect(server.url)
    await put(ledger)
    server.admin.config_set("maxmemory", 1)
    for refused in (put(ledger, "more"), ledger.check()):
        with pytest.raises(UnavailableError, match="maxmemory"):
            await refused
    assert await revise(ledger, "2")
    assert await ledger.purge("acme", Purge(all=True), NOW) == 1


async def test_after_a_time_out_only_one_call_at_a_time_waits(server, connect):
    ledger = connect(server.url, timeout=0.5)
    await eventually(lambda: works(ledger))
    with server.paused():
        assert not await works(ledger)
        calls = [asyncio.create_task(works(ledger)) for _ in range(20)]
        await asyncio.sleep(0)
        assert sum(call.done() for call in calls) == 19
        assert not any(await asyncio.gather(*calls))
    await eventually(lambda: works(ledger))


async def test_a_call_can_be_cancelled_at_any_step(server, connect):
    ledger = connect(server.url)
    for steps in range(20):
        await ledger.read("acme")
        call = asyncio.create_task(ledger.read("acme"))
        for _ in range(steps):
            await asyncio.sleep(0)
        asked = call.cancel()
        await asyncio.wait([call])
        assert call.cancelled() == asked


async def test_counts_whose_reply_never_came_are_added_once(server, connect):
    ledger = connect(server.url, timeout=0.5)
    await eventually(lambda: works(ledger))
    with server.paused():
        await ledger.add_counts("acme", {"hits": 5})
        with pytest.raises(UnavailableError):
            await ledger.add_counts("acme", {"hits": 100})
    wait_for(lambda: server.admin.hget("test:{t:acme}:counts", "hits") == b"5")
    await eventually(lambda: works(ledger))
    await ledger.add_counts("acme", {"hits": 1})
    assert await ledger.counts("acme") == {"hits": 6}


async def test_a_dead_node_of_a_cluster_takes_only_its_own_tenants(tmp_path, connect):
    with cluster(tmp_path) as nodes:
        ledger = connect(nodes[0].url)
        cursor = await ledger.cursor()
        home = {t: next(n for n in nodes if n.admin.keys(f"test:{{t:{t}}}:head")) for t in TENANTS}
        spared = next(tenant for tenant in TENANTS if home[tenant] is not home["acme"])
        home["acme"].kill()
        assert not await works(ledger)
        entry = await put(ledger, tenant=spared)
        changes = await ledger.changes(cursor, "embedder", 10)
        assert [point.question for point in changes.points] == [entry.key.question]
        assert await ledger.sweep(NOW + 601, 10) == 1
        with pytest.raises(UnavailableError):
            await ledger.sweep(NOW + 601, 10)
        home["acme"].start()
        await eventually(lambda: works(ledger))


async def test_a_cluster_failover_is_followed_and_starts_a_new_epoch(tmp_path, connect):
    flags = ("--cluster-enabled", "yes", "--cluster-port", bus := free_port())
    with cluster(tmp_path) as nodes, RedisServer(tmp_path, *flags) as standby:
        ledger = connect(nodes[0].url)
        entry = await put(ledger)
        await revise(ledger, "2")
        primary = next(node for node in nodes if node.admin.keys(HEAD))
        for node in nodes:
            node.admin.execute_command("CLUSTER", "MEET", "127.0.0.1", standby.port, bus)
        wait_for(lambda: formed(standby))
        name = primary.admin.execute_command("CLUSTER", "MYID")
        wait_for(lambda: standby.admin.execute_command("CLUSTER", "REPLICATE", name))
        wait_for(lambda: standby.admin.keys(HEAD))
        primary.kill()
        standby.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        await eventually(lambda: works(ledger))
        assert not await holds(ledger, entry)
        assert (await ledger.read("acme", documents=["d"])).states["d"].version == "2"


async def test_a_reader_behind_the_feed_is_told_to_rebuild(server, connect):
    ledger = connect(server.url)
    behind = await ledger.cursor()
    await put(ledger, "1")
    current = await ledger.cursor()
    server.admin.xtrim("test:{t:acme}:feed", 1, approximate=False)
    assert await ledger.changes(behind, "embedder", 10) is None
    assert await ledger.changes(current, "embedder", 10) is not None


async def test_an_exact_read_is_one_command(server, connect):
    ledger = connect(server.url)
    entry = await put(ledger, documents={"d": "1"})
    await revise(ledger, "1")
    server.admin.config_resetstat()
    snapshot = await ledger.read("acme", questions=[entry.key.question])
    assert (snapshot.entries, list(snapshot.states)) == ([entry], ["d"])
    assert server.admin.info("commandstats")["cmdstat_evalsha"]["calls"] == 1


async def test_a_ledger_from_a_later_release_is_left_alone(server, connect):
    server.admin.hset(HEAD, "format", 999)
    with pytest.raises(UnavailableError, match="format 999; upgrade"):
        await connect(server.url).read("acme")
    assert server.admin.hgetall(HEAD) == {b"format": b"999"}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda url: url.partition("?")[0], "CERTIFICATE_VERIFY_FAILED"),
        (lambda url: url.replace("p%40ss", "hunter2"), "password"),
    ],
)
async def test_tls_checks_the_certificate_and_errors_keep_secrets(tls_url, connect, spoil, cause):
    with pytest.raises(UnavailableError, match=cause) as raised:
        await connect(spoil(tls_url)).read("acme")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["127.0.0.1:1", "redis://:hunter2/x@127.0.0.1", "redis://h?nope=1"])
def test_a_bad_url_stops_the_start_and_is_not_echoed(url):
    with pytest.raises(SetupError, match=r"storage\.redis_url") as raised:
        redis_ledger(url)
    assert "hunter2" not in str(raised.value)


async def test_a_repeated_event_waits_for_the_replicas_too(server, connect):
    ledger = connect(server.url, wait_replicas=1, timeout=0.4)
    seen = await ledger.read("acme")
    for call in (ledger.revise("acme", {}, seen, "event", NOW), ledger.has_event("acme", "event")):
        with pytest.raises(UnavailableError, match="0 of 1 Redis replicas"):
            await call
    assert not await ledger.has_event("acme", "another")
    assert await connect(server.url).has_event("acme", "event")


async def test_a_purge_finds_entries_that_are_embedded_anew_meanwhile(server, connect, monkeypatch):
    monkeypatch.setattr("cache_service.storage.redis.ledger._BATCH", 2)
    ledger, other = connect(server.url), connect(server.url)
    earlier, later = sorted(("one", "two"), key=records.embedder_label)
    entries = [await put(ledger, f"q{n}", changes={"embedder": later}) for n in range(6)]
    remove = ledger._remove

    async def embedding_anew(*arguments):
        for entry in entries:
            await other.set_vector(entry, earlier, entry.vector)
        return await remove(*arguments)

    monkeypatch.setattr(ledger, "_remove", embedding_anew)
    assert await ledger.purge("acme", Purge(all=True), NOW) == 6


async def test_a_cluster_is_sought_again_at_the_address_in_the_settings(cluster_url, connect):
    """The nodes' own addresses may all have changed by then, as when their pods are replaced."""
    ledger = connect(cluster_url)
    await put(ledger)
    nodes = ledger._link._client.nodes_manager
    assert len(nodes.nodes_cache) == 3
    assert [f"redis://{name}/0" for name in nodes.startup_nodes] == [cluster_url]


async def test_a_rebuild_keeps_up_with_a_feed_that_is_trimmed(
    server, connect, tmp_path, monkeypatch
):
    monkeypatch.setattr("cache_service.storage.redis.ledger._BATCH", 1)
    ledger, index = connect(server.url), MemoryIndex(tmp_path / "index", "embedder", 4)
    added, scan = [await put(ledger, f"q{n}") for n in range(4)], ledger.points

    async def points(embedder):
        async for batch in scan(embedder):
            if len(added) < 8:
                added.append(await put(ledger, f"q{len(added)}"))
                server.admin.xtrim("test:{t:acme}:feed", 2, approximate=False)
            yield batch

    monkeypatch.setattr(ledger, "points", points)
    await Follower(ledger, index, "embedder", lambda: None).repair()
    assert await ledger.changes(index.cursor, "embedder", 10) is not None
    assert len(await index.search(added[0].key.partition, added[0].vector, 20, 0)) == 8


async def test_an_import_awaits_documents_again_in_a_new_epoch(server, connect):
    ledger = connect(server.url)
    old = [await put(ledger, query, documents={"d": "1"}) for query in ("a", "b")]
    target = _Target(ledger, "acme", TenantRules(), NOW, False, "elsewhere", 0, [], set())
    for entry in old:
        server.admin.flushall()
        assert await target.add_entry(entry, False) == "waiting"
        assert not (await ledger.read("acme", questions=[entry.key.question])).entries
    await revise(ledger, "1")
    assert (await ledger.read("acme", questions=[old[1].key.question])).entries
