"""Real replicas, and a load that knows which answers would be wrong."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from tests.storage.servers import free_port, unique
from tests.support import PARAPHRASE, SECRET, STORED, eventually, serve_process

ACME = {"Authorization": "Bearer acme-key"}
PLACES = [
    ("acme", {}),
    ("globex", {}),
    ("acme", {"scope": ["staff"]}),
    ("acme", {"user": "ann"}),
    ("acme", {"language": "fr"}),
]


class Replica:
    """One `cache-service serve` process, which keeps its address across restarts."""

    def __init__(self, folder, storage, extra=""):
        self.folder, self.port, self.stack = folder, free_port(), ExitStack()
        self.url = f"http://127.0.0.1:{self.port}"
        folder.mkdir()
        table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in storage.items())
        (folder / "cache.toml").write_text(
            f'[storage]\nsweep_interval = 1\n{table}[tenants.globex]\napi_keys = ["globex-key"]\n'
            f'[tenants.acme]\napi_keys = ["acme-key"]\nwebhook_secret = "{SECRET}"\n{extra}'
        )

    def start(self):
        flags = ("--config", "cache.toml", "--port", str(self.port))
        self.process = self.stack.enter_context(serve_process(self.folder, *flags))

    def kill(self):
        self.process.popen.kill()
        self.stack.close()

    async def get(self, path):
        return await asyncio.to_thread(self.process.client.get, path, headers=ACME)

    async def post(self, route, status=200, **body):
        send = self.process.client.post
        response = await asyncio.to_thread(send, f"/v1/{route}", json=body, headers=ACME)
        assert response.status_code == status, response.text
        return response.json()

    async def is_ready(self):
        return (await self.get("/readyz")).status_code == 200

    async def reports(self, component):
        """Wait until /readyz and the metrics show a fault, and give its text."""
        while (fault := (await self.get("/readyz")).json()["components"][component]) == "ok":  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return fault

    async def metric(self, name, **labels):
        families = text_string_to_metric_families((await self.get("/metrics")).text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"cache_service_{name}" and labels.items() <= sample.labels.items()
        )


@contextmanager
def running(folder, storage, extra="", count=2):
    replicas = [Replica(folder / f"replica-{n}", storage, extra) for n in range(count)]
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(Replica.start, replicas))
        yield replicas
    finally:
        for replica in replicas:
            replica.stack.close()


def revised(document, version):
    return {"type": "document.revised", "data": {"id": document, "version": str(version)}}


class Load:
    """An application that reads, answers and revises through all replicas at once.

    An answer names its partition and the version that it was made from. A hit is wrong if it is
    from another partition, or older than a revision acknowledged before the lookup was sent.
    """

    def __init__(self, clients, lookups):
        self.clients, self.lookups, self.name = clients, lookups, unique()
        self.version = dict.fromkeys(("acme", "globex"), 1)
        self.acknowledged = dict.fromkeys(self.version, 0)
        self.outcomes, self.wrong = Counter(), []
        self.random = random.Random(5)

    async def send(self, replica, tenant, route, body):
        """None if the replica is down, or asks for the call to be repeated."""
        headers = {"Authorization": f"Bearer {tenant}-key"}
        with suppress(httpx2.TransportError):
            response = await self.clients[replica].post(f"/v1/{route}", json=body, headers=headers)
            # A 502 is nginx's, for a request that was in a replica when it died.
            assert response.status_code in (200, 502, 503), response.text
            if response.status_code == 200:
                return response.json()
        self.outcomes[replica, "refused"] += 1
        await asyncio.sleep(0.02)
        return None

    def any_replica(self):
        return self.random.randrange(len(self.clients))

    async def revise(self):
        for tenant in itertools.cycle(self.version):
            self.version[tenant] += 1
            event = revised(self.name, self.version[tenant])
            while not await self.send(self.any_replica(), tenant, "revisions", event):
                pass
            self.acknowledged[tenant] = self.version[tenant]
            self.outcomes[None, "revised"] += 1
            # Paced by lookups, so that answers get time to be served on a machine of any speed.
            until = self.lookups - 40
            while self.lookups > until:  # noqa: ASYNC110
                await asyncio.sleep(0.005)

    async def ask(self):
        while self.lookups > 0:
            self.lookups -= 1
            place, replica = self.random.randrange(len(PLACES)), self.any_replica()
            tenant, fields = PLACES[place]
            query = self.random.choice([STORED, PARAPHRASE])
            body, floor = (
                {"query": query, "context": self.name, **fields},
                self.acknowledged[tenant],
            )
            if not (reply := await self.send(replica, tenant, "lookup", body)):
                continue
            self.outcomes[replica, reply["reason"]] += 1
            if reply["hit"]:
                if reply["answer"]["place"] != place or reply["answer"]["version"] < floor:
                    self.wrong.append((place, floor, reply))
            elif query == STORED:
                version = self.version[tenant]
                body |= {"documents": {self.name: str(version)}, "lease": reply["lease"]}
                body["answer"] = {"place": place, "version": version}
                await self.send(self.any_replica(), tenant, "store", body)

    async def sees(self, *reasons, on=None):
        """Wait for a few more outcomes of each kind from each replica."""
        wanted = list(itertools.product(on or range(len(self.clients)), reasons))
        before = self.outcomes.copy()

        async def seen():
            assert not self.wrong
            return all(self.outcomes[key] >= before[key] + 3 for key in wanted)

        await eventually(seen)

    async def hits(self, on=None):
        await self.sees("exact", "semantic", on=on)


@asynccontextmanager
async def under_load(replicas, *, lookups=30_000, seconds=240, finish=False):
    async with AsyncExitStack() as stack, asyncio.timeout(seconds):
        clients = [httpx2.AsyncClient(base_url=r.url, timeout=60, verify=False) for r in replicas]
        load = Load([await stack.enter_async_context(client) for client in clients], lookups)
        async with asyncio.TaskGroup() as group:
            reviser = group.create_task(load.revise())
            askers = [group.create_task(load.ask()) for _ in range(4)]
            yield load
            load.lookups = load.lookups if finish else 0
            await asyncio.wait(askers)
            reviser.cancel()
    assert not load.wrong


class Canary:
    """An answer and a lease that a revision kills, and that no later revision kills again."""

    async def plant(self, replicas):
        self.replicas, self.name = replicas, unique()
        self.asked = {"query": STORED, "context": self.name}
        self.store = {**self.asked, "documents": {self.name: "1"}, "answer": "old"}
        self.lease = (await replicas[0].post("lookup", **self.asked))["lease"]
        assert (await replicas[0].post("store", **self.store, lease=self.lease))["stored"]
        assert (await replicas[-1].post("lookup", **self.asked))["hit"]
        return self

    async def kill(self):
        assert (await self.replicas[0].post("revisions", **revised(self.name, 2)))["applied"]
        return self

    async def stays_dead(self):
        for replica in self.replicas:
            await eventually(replica.is_ready)
            assert (await replica.post("store", **self.store, lease=self.lease))[
                "reason"
            ] == "stale"
            for query in (STORED, PARAPHRASE):
                assert not (await replica.post("lookup", **self.asked | {"query": query}))["hit"]


async def time_until_hit(replica, **body):
    start = time.perf_counter()

    async def hit():
        return (await replica.post("lookup", **body))["hit"]

    await eventually(hit)
    return time.perf_counter() - start
