"""Two replicas on Redis: staleness under a race, round trips, delay, and bytes per entry."""

import asyncio
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.scale.rig import running, time_until_hit, under_load
from tests.storage.samples import NOW, put
from tests.storage.servers import RedisServer, redis_ledger, unique
from tests.support import PARAPHRASE, STORED

LOOKUPS = 10_000
REPEATS = 200
ENTRIES = 5_000
ANSWER_BYTES = 1_000
DIMENSIONS = 384


async def race(replicas) -> None:
    async with under_load(replicas, lookups=LOOKUPS, seconds=900, finish=True) as load:
        pass

    def total(outcome: str) -> int:
        return sum(count for (_, name), count in load.outcomes.items() if name == outcome)

    print(
        f"{LOOKUPS} lookups against {total('revised')} revisions: {len(load.wrong)} stale or "
        f"foreign; {total('exact')} exact hits, {total('semantic')} semantic hits, "
        f"{total('unavailable') + total('refused')} unavailable"
    )


async def round_trips(replicas, server: RedisServer) -> None:
    """Counted from MONITOR. Background work names no question, which tells it apart."""
    context = unique()
    await replicas[0].post("store", query=STORED, context=context, answer=1)
    await time_until_hit(replicas[1], query=PARAPHRASE, context=context)
    for kind, query in (("exact", STORED), ("semantic", PARAPHRASE), ("repeated", PARAPHRASE)):
        with server.admin.monitor() as monitor:
            for _ in range(REPEATS):
                # An explanation takes the whole search, as a first time does.
                fields = {"query": query, "context": context, "explain": kind == "semantic"}
                assert (await replicas[1].post("lookup", **fields))["hit"]
            server.admin.echo("end")
            sent = []
            while (seen := monitor.next_command())["command"] != "ECHO end":
                if seen["client_type"] != "lua":
                    sent.append(seen["command"])
        own = sum(' ["q' in command for command in sent)
        print(f"Round trips per {kind} hit: {own / REPEATS:.2f} ({len(sent) - own} in background)")


async def delay(replicas) -> None:
    delays = []
    for _ in range(30):
        context = unique()
        await replicas[0].post("store", query=STORED, context=context, answer=1)
        delays.append(await time_until_hit(replicas[1], query=PARAPHRASE, context=context))
    print(
        f"From a store to a semantic hit on the other replica: median "
        f"{statistics.median(delays):.2f} s, longest {max(delays):.2f} s"
    )


async def size(server: RedisServer) -> None:
    chance = random.Random(5)
    for cited in (0, 3):
        server.admin.flushall()
        ledger = redis_ledger(server.url)
        await ledger.check()
        before, content = server.admin.info("memory")["used_memory"], 0
        for number in range(ENTRIES):
            changes = {
                "answer": chance.randbytes(ANSWER_BYTES // 2).hex().encode(),
                "vector": np.ones(DIMENSIONS, "<f4").tobytes(),
                "embedder": "e" * 32,
                "expires": NOW + 86_400,
            }
            documents = {f"docs/{n}.md": "v1" for n in chance.sample(range(1_000), cited)}
            entry = await put(ledger, f"{STORED} {number}", documents=documents, changes=changes)
            content += entry.size
        used = server.admin.info("memory")["used_memory"] - before
        print(
            f"Bytes per entry citing {cited} documents: {used / ENTRIES:.0f}, "
            f"{used / content:.2f} times its content of {content / ENTRIES:.0f}"
        )
        await ledger.close()


async def main() -> None:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        with running(Path(folder), {"redis_url": server.url}) as replicas:
            await race(replicas)
            await round_trips(replicas, server)
            await delay(replicas)
        await size(server)
    print(f"Took {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
