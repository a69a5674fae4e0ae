"""Two replicas on one Redis take lookups, stores, revisions, purges and restarts for a while.

Every reply is checked against a model of the rules, and memory and disk are sampled throughout.
"""

import argparse
import asyncio
import itertools
import math
import random
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import httpx2
import psutil

from tests.scale.rig import PLACES, Replica, revised, running
from tests.storage.servers import RedisServer
from tests.support import PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH

WORDINGS = ((STORED, PARAPHRASE), (STORED_ZH, PARAPHRASE_ZH))
TOPICS, DOCUMENTS, CLIENTS, SAMPLES = 40, 8, 4, 40
FLAT = 1.1


@dataclass(frozen=True)
class Subject:
    """What one answer is for. Each has a partition and a question of its own."""

    place: int
    topic: int
    language: int

    @property
    def tenant(self) -> str:
        return PLACES[self.place][0]

    @property
    def document(self) -> tuple[str, str]:
        return self.tenant, f"page-{self.topic % DOCUMENTS}"

    def body(self, wording: int) -> dict:
        query = WORDINGS[self.language][wording]
        return {"query": query, "context": [self.topic, self.language], **PLACES[self.place][1]}


@dataclass
class Call:
    """When it was sent and acknowledged. One with no reply may take effect at any later time."""

    sent: float
    done: float = math.inf


@dataclass
class Stored:
    subject: Subject
    version: int
    lookup: Call
    """The one whose lease it used."""
    store: Call
    accepted: bool | None = None


class Model:
    """What may be served, and what must be, given which calls overlapped."""

    def __init__(self) -> None:
        self.answers: list[Stored] = []
        self.latest: dict[Subject, Stored] = {}
        self.revisions = defaultdict[tuple[str, str], list[Call]](list)
        """The Nth announces version N + 1."""
        self.purges = defaultdict[int, list[Call]](list)
        self.faults: list[str] = []

    def _enders(self, answer: Stored) -> list[Call]:
        """The first revision and the purges that came after its lookup, or may have."""
        subject = answer.subject
        purges = itertools.takewhile(
            lambda purge: purge.done > answer.lookup.sent, reversed(self.purges[subject.place])
        )
        return [*self.revisions[subject.document][answer.version :][:1], *purges]

    def check_lookup(self, subject: Subject, wording: int, call: Call, reply: dict, held) -> None:
        """`held` is the subject's last accepted answer when the lookup was sent."""
        if reply["hit"]:
            answer = self.answers[reply["answer"]]
            revision = self.revisions[subject.document][answer.version :][:1]
            purges = [p for p in self._enders(answer) if p.sent > answer.lookup.done]
            if answer.subject != subject or answer.accepted is False:
                self.faults.append(f"{subject} got {answer}")
            elif any(ender.done < call.sent for ender in (*revision, *purges)):
                self.faults.append(f"{subject} got {answer}, which was revised or purged")
        elif wording == 0 and held and reply["reason"] != "unavailable" and not self._enders(held):
            self.faults.append(f"{subject} missed with {reply['reason']}, though it has {held}")

    def check_store(self, answer: Stored, reply: dict) -> None:
        answer.accepted = reply["stored"]
        if answer.accepted:
            self.latest[answer.subject] = answer
        elif not self._enders(answer):
            # The revision that announced its own version may still have been under way.
            announcing = self.revisions[answer.subject.document][: answer.version][-1:]
            if all(revision.done < answer.lookup.sent for revision in announcing):
                self.faults.append(f"{answer} was refused with {reply['reason']}")


class Soak:
    def __init__(
        self, replicas: list[Replica], clients: list, redis: RedisServer, rate: float
    ) -> None:
        self.replicas, self.clients, self.redis = replicas, clients, redis
        self.model, self.counts, self.random = Model(), Counter(), random.Random(0)
        self.samples = defaultdict[str, list[float]](list)
        self.going, self.pause = True, CLIENTS / rate

    async def send(self, tenant: str, route: str, body: dict, call: Call) -> dict | None:
        """None if the replica is down."""
        headers = {"Authorization": f"Bearer {tenant}-key"}
        with suppress(httpx2.TransportError):
            client = self.random.choice(self.clients)
            response = await client.post(f"/v1/{route}", json=body, headers=headers)
            call.done = time.monotonic()
            self.counts[route] += 1
            return response.raise_for_status().json()
        self.counts["sent to a replica that was down"] += 1
        await asyncio.sleep(0.01)
        return None

    async def until_done(self, tenant: str, route: str, body: dict, calls: list[Call]) -> None:
        calls.append(call := Call(time.monotonic()))
        while await self.send(tenant, route, body, call) is None:
            pass

    async def ask(self) -> None:
        model, choose = self.model, self.random.randrange
        while self.going:
            await asyncio.sleep(self.random.uniform(0, 2 * self.pause))
            subject = Subject(choose(len(PLACES)), min(choose(TOPICS), choose(TOPICS)), choose(2))
            wording, held, lookup = choose(2), model.latest.get(subject), Call(time.monotonic())
            body = subject.body(wording)
            if (reply := await self.send(subject.tenant, "lookup", body, lookup)) is None:
                continue
            self.counts[f"lookup: {reply['reason']}"] += 1
            model.check_lookup(subject, wording, lookup, reply, held)
            if reply["hit"] or wording or reply["reason"] == "unavailable":
                continue
            version = len(model.revisions[subject.document])
            model.answers.append(answer := Stored(subject, version, lookup, Call(time.monotonic())))
            body |= {"answer": len(model.answers) - 1, "lease": reply["lease"]}
            body["documents"] = {subject.document[1]: str(version)}
            if reply := await self.send(subject.tenant, "store", body, answer.store):
                model.check_store(answer, reply)

    async def revise(self) -> None:
        while self.going:
            await asyncio.sleep(0.5)
            subject = Subject(self.random.randrange(len(PLACES)), self.random.randrange(TOPICS), 0)
            calls = self.model.revisions[subject.document]
            event = revised(subject.document[1], len(calls) + 1)
            await self.until_done(subject.tenant, "revisions", event, calls)

    async def purge(self) -> None:
        for place in itertools.cycle(range(1, len(PLACES))):
            await asyncio.sleep(3)
            if not self.going:
                return
            tenant, filters = PLACES[place]
            await self.until_done(
                tenant, "purge", filters or {"all": True}, self.model.purges[place]
            )

    async def restart(self, every: float) -> None:
        """Only the second, by a kill and a clean stop in turn, so the first shows any leak."""
        replica = self.replicas[1]
        for stop in itertools.cycle((replica.kill, replica.stack.close)):
            await asyncio.sleep(every)
            if not self.going:
                return
            await asyncio.to_thread(stop)
            await asyncio.to_thread(replica.start)
            self.counts["restarts"] += 1

    async def sample(self, seconds: float) -> None:
        process = psutil.Process(self.replicas[0].process.popen.pid)
        for _ in range(SAMPLES):
            await asyncio.sleep(seconds / SAMPLES)
            files = (path for path in self.replicas[0].folder.rglob("*") if path.is_file())
            self.samples["A replica's memory"].append(process.memory_info().rss)
            self.samples["Its disk"].append(sum(path.stat().st_size for path in files))
            admin = self.redis.admin
            # A change feed grows until it is 100,000 long, which light traffic takes days to do.
            feeds = sum(admin.memory_usage(key, samples=0) for key in admin.scan_iter("*:feed"))
            self.samples["Redis's change feeds"].append(feeds)
            self.samples["The rest of Redis"].append(admin.info("memory")["used_memory"] - feeds)
        self.going = False


async def soak(replicas: list[Replica], redis: RedisServer, seconds: float, rate: float) -> Soak:
    async with AsyncExitStack() as stack:
        clients = [httpx2.AsyncClient(base_url=replica.url, timeout=60) for replica in replicas]
        run = Soak(replicas, [await stack.enter_async_context(c) for c in clients], redis, rate)
        jobs = (run.revise(), run.purge(), run.restart(min(180, seconds / 4)), run.sample(seconds))
        await asyncio.gather(*jobs, *(run.ask() for _ in range(CLIENTS)))
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3_600)
    parser.add_argument("--rate", type=float, default=math.inf, help="most lookups a second")
    seconds, rate = attrgetter("seconds", "rate")(parser.parse_args())
    with (
        tempfile.TemporaryDirectory() as scratch,
        RedisServer(scratch) as redis,
        running(Path(scratch), {"redis_url": redis.url, "timeout": 20}) as replicas,
    ):
        run = asyncio.run(soak(replicas, redis, seconds, rate))
    print(
        f"In {seconds:g} s:",
        *(f"  {n:8,} {name}" for name, n in sorted(run.counts.items())),
        sep="\n",
    )
    print("The peak in each quarter of the run, and the last against the third:")
    for name, values in run.samples.items():
        peaks = [max(values[at : at + SAMPLES // 4]) for at in range(0, SAMPLES, SAMPLES // 4)]
        growth = peaks[3] / peaks[2]
        verdict = "flat" if growth < FLAT else "GROWING"
        print(f"  {name:20}", *(f"{peak:14,}" for peak in peaks), f"{growth:5.2f} {verdict}")
    print(
        f"Replies that broke the rules: {len(run.model.faults)}", *run.model.faults[:20], sep="\n"
    )
    sys.exit(bool(run.model.faults) or not run.counts["lookup: exact"])


if __name__ == "__main__":
    main()
