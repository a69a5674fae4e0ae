"""`/v1/lookup`: hits beside a bare route, and first-time questions beside the libraries."""

import asyncio
import itertools
from collections import Counter

from benchmarks.speed import questions, servers
from benchmarks.speed.load import Sample, drive, json_of, post, serial
from benchmarks.speed.report import Run
from cache_service.matching.models.prepared import DEFAULT_EMBEDDER, DEFAULT_JUDGE

CONNECTIONS = (1, 16)
EXACT, SEMANTIC = b'"reason":"exact"', b'"reason":"semantic"'
ROUNDS = 6
_FIRST_TIME = 300


def lookup(query: str, **more: object) -> bytes:
    """With no `language`, as in the README, so that detecting it is part of the cost."""
    return post("/v1/lookup", {"query": query, **more})


def store(query: str, **more: object) -> bytes:
    """Each question has an answer of its own, or all entries would be witnesses for each other."""
    answer = f"{query} ".encode() * len(questions.ANSWER)
    text = answer[: len(questions.ANSWER)].decode(errors="ignore")
    return post("/v1/store", {"query": query, "answer": text, **more})


async def in_turn(run: Run, connections: int, *loads: tuple) -> list[Sample]:
    """Warm samples of (url, requests, expect), taken in rounds so that drift falls on all alike."""
    samples = [Sample()] * len(loads)
    for _, (at, (url, requests, expect)) in itertools.product(range(ROUNDS), enumerate(loads)):
        samples[at] += await drive(url, requests, connections, expect=expect, seconds=run.seconds)
    return samples


async def hits(run: Run) -> None:
    kept, _ = questions.families()
    stored = questions.distinct(pair.a for pair in kept)
    exact, replies = [lookup(query) for query in stored], {}
    folder = run.scratch / "hits"
    with servers.service(folder, servers.UNGUARDED) as ours:
        await drive(ours.url, map(store, stored), 2, expect=b'"stored":true')
    # A restart, so that nothing is remembered of the stores.
    with servers.service(folder, servers.UNGUARDED) as ours:
        await drive(ours.url, [lookup("Is the language detector loaded?")])
        half = len(exact) // 2
        for connections, part in zip(CONNECTIONS, (exact[:half], exact[half:]), strict=True):
            cold = await drive(ours.url, part, connections, expect=EXACT, replies=replies)
            run.sample("Exact hit, cold", connections, cold)
        body = replies[exact[0]][1].partition(b"\r\n\r\n")[2].decode()
        asked = questions.distinct(pair.b for pair in kept if pair.same)[:_FIRST_TIME]
        await drive(ours.url, map(lookup, asked), 2, replies=replies)
        repeated = [request for request, (_, reply) in replies.items() if SEMANTIC in reply]

        shares = {"Exact hit": [], "Repeated paraphrase": []}
        with servers.stand_in(folder, "bare", BARE_REPLY=body) as bare:
            await drive(bare.url, exact)
            for connections in CONNECTIONS:
                loads = (ours.url, exact, EXACT), (ours.url, repeated, SEMANTIC)
                base, *own = await in_turn(run, connections, (bare.url, exact, EXACT), *loads)
                run.sample("*Bare FastAPI route*", connections, base)
                for name, sample in zip(shares, own, strict=True):
                    run.sample(f"{name}, warm", connections, sample)
                    shares[name].append(sample.rate / base.rate)
        for name, share in shares.items():
            run.target(f"{name}: requests/s against a bare FastAPI route", share, "at least", 0.7)
        await _between_stores(run, ours.url, exact)
        await _saturated(run, ours.url, exact, [pair.b for pair in kept])


async def _between_stores(run: Run, url: str, exact: list[bytes]) -> None:
    async def keep_storing() -> None:
        while True:
            await drive(url, [store("Is parking free?")], expect=b'"stored":true')
            await asyncio.sleep(0.02)

    storing = asyncio.create_task(keep_storing())
    for connections in CONNECTIONS:
        sample = await drive(
            url, exact, connections, expect=EXACT, seconds=ROUNDS * run.seconds / 2
        )
        run.sample("Exact hit, warm, with a store every 20 ms", connections, sample)
    if not storing.cancel():
        storing.result()


async def _saturated(run: Run, url: str, exact: list[bytes], texts: list[str]) -> None:
    # Trailing spaces make a question new to the models, however often the list goes round.
    fresh = (lookup(text + " " * n) for n in itertools.count(1) for text in texts)
    ratios = []
    for connections in CONNECTIONS:
        idle, busy, behind = Sample(), Sample(), Sample()
        for _ in range(ROUNDS):
            idle += await drive(url, exact, connections, expect=EXACT, seconds=run.seconds)
            flood = asyncio.create_task(drive(url, fresh, 8, seconds=run.seconds + 0.5))
            await drive(url, exact, connections, expect=EXACT, seconds=0.5)
            busy += await drive(url, exact, connections, expect=EXACT, seconds=run.seconds)
            behind += await flood
        run.sample("*Exact hit, models idle*", connections, idle)
        run.sample("Exact hit, models saturated", connections, busy)
        run.sample("The new questions that saturate them", 8, behind)
        ratios.append(busy.p99 / idle.p99)
    run.target("Exact hit: p99 with the models saturated, against idle", ratios, "under", 3)


async def first_time(run: Run) -> None:
    kept, absent = questions.families()
    stored = questions.distinct(pair.a for pair in kept)
    paraphrases = questions.distinct(pair.b for pair in kept if pair.same)
    unrelated = questions.distinct(pair.b for pair in absent)
    folder = run.scratch / "first-time"
    with servers.service(folder, servers.UNGUARDED) as ours:
        await drive(ours.url, map(store, stored), 2, expect=b'"stored":true')
        hit = await _cold(run, ours.url, "Paraphrase", paraphrases)
        miss = await _cold(run, ours.url, "Question on another subject", unrelated)

    served = {query: got for query, got in hit.items() if got[1]["reason"] == "semantic"}
    pairs = [(reply["match"]["query"], query) for query, (_, reply) in served.items()]
    models = {"embedder": DEFAULT_EMBEDDER, "judge": DEFAULT_JUDGE}
    base = serial(servers.library(folder, run.peers, "verified_hits", **models, pairs=pairs))
    own = run.sample("First-time semantic hit", 1, serial(took for took, _ in served.values()))
    run.sample("*The same through sentence-transformers*", "in process", base)
    name = "First-time semantic hit: times faster than sentence-transformers, p50"
    run.target(name, [base.p50 / own.p50], "at least", 3)

    asked = {"embedder": DEFAULT_EMBEDDER, "stored": stored, "asked": list(miss)}
    peer = servers.library(folder, run.peers, "gptcache_misses", **asked)
    # GPTCache says which have no close candidate, so that our own floor does not choose the cases.
    cases = [
        (theirs, *miss[query])
        for query, theirs, missed in zip(miss, peer["latencies"], peer["missed"], strict=True)
        if missed and not miss[query][1]["hit"]
    ]
    own = run.sample("Miss with no close candidate", 1, serial(case[1] for case in cases))
    base = run.sample("*The same in GPTCache*", "in process", serial(case[0] for case in cases))
    name = "Miss with no close candidate: times faster than GPTCache, p50"
    run.target(name, [base.p50 / own.p50], "at least", 2)
    reasons = Counter(case[2]["reason"] for case in cases).most_common()
    run.note(
        f"Of {len(miss)} questions on other subjects GPTCache served "
        f"{peer['missed'].count(False)}, and the service {sum(r['hit'] for _, r in miss.values())}"
        f". Its reasons on those timed: {', '.join(f'{n} `{why}`' for why, n in reasons)}."
    )


async def _cold(run: Run, url: str, name: str, texts: list[str]) -> dict[str, tuple[float, dict]]:
    """Ask each text once. Returns the latencies and replies of those asked on one connection."""
    alone, together, replies = texts[:_FIRST_TIME], texts[_FIRST_TIME : 2 * _FIRST_TIME], {}
    for connections, part in zip(CONNECTIONS, (alone, together), strict=True):
        sample = await drive(url, map(lookup, part), connections, replies=replies)
        run.sample(f"{name}, cold, hit or miss", connections, sample)
    found = {text: replies[lookup(text)] for text in alone}
    return {text: (took, json_of(reply)) for text, (took, reply) in found.items()}
