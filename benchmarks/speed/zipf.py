"""Traffic as it comes: thousands of questions by Zipf's law, and one write in twenty."""

import asyncio
import itertools
import random
from collections.abc import Callable, Iterator
from time import perf_counter

from benchmarks.speed import questions, servers
from benchmarks.speed.load import KEY, Sample, drive, serial
from benchmarks.speed.lookups import CONNECTIONS, EXACT, lookup, store
from benchmarks.speed.proxy import chat
from benchmarks.speed.report import Run
from cache_service import Client, Question
from tests.storage.servers import RedisServer

KEYS, WRITES, ROUNDS = 2_000, 0.05, 3
_FORMS = ("What does error code {} mean?", "错误代码{}是什么意思？")
TEXTS = [_FORMS[n % 2].format(1_000 + n) for n in range(KEYS)]
_PEER_KEYS = 150
"""LiteLLM's memory cache holds 200 answers, so it is asked only the most popular questions."""


def traffic(read: Callable, write: Callable, keys: int = KEYS) -> Iterator:
    """A write stores a new answer to a question that is drawn as a read's is."""
    chance = random.Random(0)
    ranks = chance.choices(range(keys), [1 / (1 + rank) for rank in range(keys)], k=50_000)
    made = [(read(text), write(text)) for text in TEXTS[:keys]]
    return itertools.cycle([made[rank][chance.random() < WRITES] for rank in ranks])


async def _in_turn(run: Run, connections: int, *loads: tuple) -> list[Sample]:
    """Each round goes on where the last one stopped."""
    samples = [Sample()] * len(loads)
    for _, (at, (url, requests, expect)) in itertools.product(range(ROUNDS), enumerate(loads)):
        samples[at] += await drive(url, requests, connections, expect=expect, seconds=run.seconds)
    return samples


async def on_sqlite(run: Run) -> None:
    await _beside_a_bare_route(run, "SQLite", "", 0.7)


async def on_redis(run: Run) -> None:
    with RedisServer(run.scratch) as redis:
        settings = f'[storage]\nredis_url = "{redis.url}"\ntimeout = 20'
        await _beside_a_bare_route(run, "Redis", settings, 0.35)


async def _beside_a_bare_route(run: Run, name: str, settings: str, target: float) -> None:
    folder, replies, shares = run.scratch / name, {}, []
    with servers.service(folder, settings) as ours:
        await drive(ours.url, map(store, TEXTS), 4, expect=b'"stored":true')
        # `Client` reads the explanation too.
        await drive(ours.url, [lookup(TEXTS[0], explain=True)], expect=EXACT, replies=replies)
        body = replies.popitem()[1][1].partition(b"\r\n\r\n")[2].decode()
        with servers.stand_in(folder, "bare", BARE_REPLY=body) as bare:
            loads = (
                (ours.url, traffic(lookup, store), b":true"),
                (bare.url, traffic(lookup, lookup), EXACT),
            )
            for connections in CONNECTIONS:
                own, base = await _in_turn(run, connections, *loads)
                run.sample(f"Zipf traffic, {name}", connections, own)
                run.sample("*Bare FastAPI route*", connections, base)
                shares.append(own.rate / base.rate)
            own = await asyncio.to_thread(_through_the_client, run, ours.url, writes=True)
            base = await asyncio.to_thread(_through_the_client, run, bare.url, writes=False)
    run.sample(f"Zipf traffic, {name}, through `Client`", 1, own)
    run.sample("*Bare FastAPI route, through `Client`*", 1, base)
    figure = f"Exact hits among writes, {name}{{}}: requests/s against a bare route"
    run.target(figure.format(""), shares, "at least", target)
    run.target(figure.format(", `Client`"), [own.rate / base.rate], "at least", target)


def _through_the_client(run: Run, url: str, *, writes: bool) -> Sample:
    latencies = []
    with Client(url, key=KEY, timeout=60) as client:

        def read(text: str) -> Callable:
            return lambda: client.lookup(Question(text)).hit

        def write(text: str) -> Callable:
            return lambda: client.store(Question(text), questions.ANSWER).stored

        calls = traffic(read, write if writes else read)
        end = perf_counter() + run.seconds
        while (began := perf_counter()) < end:
            if not next(calls)():
                raise RuntimeError("A call failed, so the figures would be wrong.")
            latencies.append(perf_counter() - began)
    return serial(latencies)


async def through_the_proxy(run: Run) -> None:
    def anew(text: str) -> bytes:
        return chat(text, cache={"no-cache": True})

    folder, ratios = run.scratch / "zipf-proxy", []
    with servers.stand_in(folder, "backend") as backend:
        settings = f'[backends.main]\nprotocol = "openai"\nbase_url = "{backend.url}/v1"'
        with (
            servers.service(folder, settings) as ours,
            servers.litellm(folder, run.peers, backend.url) as peer,
        ):
            await drive(ours.url, map(anew, TEXTS), 4, expect=b"; stored")
            await drive(peer.url, map(chat, TEXTS[:_PEER_KEYS]), 4)
            # Only a reply that was served from the cache, or stored in it, has a key.
            loads = (
                (ours.url, traffic(chat, anew), b'; key="'),
                (peer.url, traffic(chat, anew, _PEER_KEYS), b""),
            )
            for connections in CONNECTIONS:
                own, base = await _in_turn(run, connections, *loads)
                run.sample("Zipf traffic, proxy", connections, own)
                run.sample("*Zipf traffic, LiteLLM*", connections, base)
                ratios.append(own.rate / base.rate)
    run.target("Exact hits among writes, proxy: requests/s against LiteLLM", ratios, "at least", 10)
