"""The proxy's figures, against the tests' fake provider: delay, collapsing, RAG hits and cost.

Questions come from the held-out test set, on which nothing was fitted.
"""

import asyncio
import functools
import random
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import numpy as np

from benchmarks.support import read_rows
from cache_service.settings.models import ModelSettings
from cache_service.wiring import Models, load_models, open_service
from tests.gateway.clients import LONG_PROMPT, MODELS, backends
from tests.gateway.provider import KEY, Provider
from tests.support import Clock, http_clients, make_settings, serving

PAIRS = Path(__file__).parents[1] / "evalsets" / "test.jsonl"
CHAT = "/v1/chat/completions"
TIMED, RAG_TOPICS, DAY_TOPICS, DAY_REQUESTS = 30, 30, 30, 400
RAG_MODES = (
    "no options",
    "no options, passages on",
    "query",
    "template, citing chunks",
    "template, citing pages",
    "bare question (ceiling)",
)


def topics(count: int, seed: int) -> list[dict]:
    """Questions from different families, half of them Chinese, with paraphrases and near misses."""
    grouped = defaultdict(lambda: {True: [], False: []})
    for row in read_rows(PAIRS):
        grouped[row["lang"], row["family"], row["a"]][row["same"]].append(row["b"])
    chosen = []
    for language in ("en", "zh"):
        families = {
            family: {"lang": lang, "question": a, "same": others[True], "near": others[False]}
            for (lang, family, a), others in grouped.items()
            if lang == language and others[True] and others[False]
        }
        chosen += random.Random(seed).sample(list(families.values()), count // 2)
    return chosen


@asynccontextmanager
async def proxy(models: Models, **reading: object):
    """A fresh service and provider, on a clock that moves only when told to."""
    provider = Provider(Clock())
    with tempfile.TemporaryDirectory() as folder:
        async with serving(provider.app) as provider.url:
            settings = make_settings(Path(folder), backends=backends(provider.url), proxy=reading)
            opened = open_service(settings, models=models, clock=provider.clock)
            async with opened as service, http_clients(service) as connect:
                yield connect("acme-key"), provider


def chat(text: str, **more: object) -> dict:
    turns = [{"role": "system", "content": LONG_PROMPT}, {"role": "user", "content": text}]
    return {"model": MODELS["chat"], "messages": turns, **more}


async def first_token(client: httpx2.AsyncClient, body: dict) -> tuple[float, str]:
    start, took = time.perf_counter(), None
    async with client.stream("POST", CHAT, json=body | {"stream": True}) as response:
        async for line in response.aiter_lines():
            if took is None and "Answer" in line:
                took = time.perf_counter() - start
    return took, response.headers.get("cache-status", "")


async def delay(models: Models) -> None:
    times = defaultdict(list)
    async with proxy(models) as (client, provider):
        keyed = {"Authorization": f"Bearer {KEY}"}
        async with httpx2.AsyncClient(base_url=provider.url, headers=keyed) as direct:
            for number, topic in enumerate(topics(TIMED, seed=1)):
                own = {"cache": {"context": number}}
                for name, through, body, expected in [
                    ("direct", direct, chat("Hello"), ""),
                    ("bypass", client, chat("Hello", tools=[{"type": "function"}]), "=bypass"),
                    ("miss, no candidate", client, chat(topic["question"], **own), "no_candidate"),
                    ("miss, one judged", client, chat(topic["near"][0], **own), "low_confidence"),
                ]:
                    took, status = await first_token(through, body)
                    if expected in status:
                        times[name].append(took * 1_000)
    base = statistics.median(times["direct"])
    print("Time to first token, median, from a backend that answers at once")
    for name, taken in times.items():
        ms = statistics.median(taken)
        print(f"  {name:20} {ms:6.1f} ms  {ms - base:+6.1f} ms  {ms / base:5.1f}x  n={len(taken)}")


async def collapsing(models: Models) -> None:
    async with proxy(models) as (client, provider):
        provider.usual.gate = asyncio.Event()
        asyncio.get_running_loop().call_later(2, provider.usual.gate.set)
        body = chat("What is the deadline for a refund?")
        replies = await asyncio.gather(*(client.post(CHAT, json=body) for _ in range(100)))
    answered = sum(reply.is_success for reply in replies)
    print(f"100 identical misses at once: {len(provider.calls)} backend call, {answered} answered")


class Retriever:
    """A help centre with a page for each topic, and a chunk for it and for each near miss."""

    def __init__(self, known: list[dict], models: Models) -> None:
        self._embed = functools.cache(models.embedder.embed)
        self._chunks = [
            (f"page-{number}", f"On the question {text!r}: see our policy.")
            for number, topic in enumerate(known)
            for text in (topic["question"], *topic["near"])
        ]
        self._vectors = np.stack([self._embed(text) for _, text in self._chunks])

    def __call__(self, query: str, least: float = -1) -> list[tuple[str, str]]:
        cosines = self._vectors @ self._embed(query)
        return [self._chunks[i] for i in np.argsort(-cosines)[:3] if cosines[i] >= least]


def rag_request(mode: str, query: str, chunks: list[tuple[str, str]]) -> dict:
    if mode == "bare question (ceiling)":
        return chat(query)
    options = {} if mode.startswith("no options") else {"query": query}
    if mode.startswith("template"):
        ids = [page if mode.endswith("pages") else f"{page}#{text}" for page, text in chunks]
        options |= {"template": "faq", "documents": dict.fromkeys(ids, "1")}
    context = "\n".join(text for _, text in chunks)
    return chat(f"{context}\n\nQuestion: {query}", cache=options)


async def rag(models: Models) -> None:
    known = topics(RAG_TOPICS, seed=2)
    retrieve = Retriever(known, models)
    asked = [(t, t["lang"], query) for t in known for query in t["same"][:2]]
    varied = sum(retrieve(query) != retrieve(t["question"]) for t, _, query in asked)
    print(f"RAG bot: {varied} of {len(asked)} paraphrases retrieve other chunks, or another order")
    asked += [(t, "near", t["near"][0]) for t in known]
    for mode in RAG_MODES:
        async with proxy(models, passages=mode.endswith("passages on")) as (client, _):
            served = defaultdict(list)
            for topic in known:
                first = topic["question"]
                await _is_hit(client, rag_request(mode, first, retrieve(first)), store=True)
            for _, kind, query in asked:
                body = rag_request(mode, query, retrieve(query))
                served[kind].append(await _is_hit(client, body, store=False))
            print(f"  {mode:26}{_shares(served)}")


def further_passages(models: Models) -> None:
    """How often a paraphrase retrieves all that the first question did, and more besides."""
    known = topics(RAG_TOPICS, seed=2)
    retrieve = Retriever(known, models)
    for name, least in (("the 3 nearest", -1), ("up to 3, at a cosine of 0.5", 0.5)):
        found = [
            ({*retrieve(topic["question"], least)}, {*retrieve(query, least)})
            for topic in known
            for query in topic["same"][:2]
        ]
        same, more = sum(a == b for a, b in found), sum(bool(a) and a < b for a, b in found)
        print(
            f"Retrieving {name}: of {len(found)}, {same} get the same chunks, {more} those and more"
        )


async def _is_hit(client: httpx2.AsyncClient, body: dict, *, store: bool) -> bool:
    response = await client.post(
        CHAT, json=body, headers={} if store else {"Cache-Control": "no-store"}
    )
    return "; hit" in response.raise_for_status().headers["cache-status"]


def _shares(served: dict[str, list[bool]]) -> str:
    kinds = ("en", "zh", "near")
    return "  ".join(f"{kind} {sum(served[kind])}/{len(served[kind])}" for kind in kinds)


def one_day() -> list[tuple[float, str, bool]]:
    """Seconds, question, and whether it is unique. Topics follow Zipf's law, and peak at 14:00."""
    chance, known = random.Random(3), topics(DAY_TOPICS, seed=3)
    chance.shuffle(known)
    weights = [1 / rank for rank in range(1, len(known) + 1)]
    day = []
    for _ in range(DAY_REQUESTS):
        [topic] = chance.choices(known, weights)
        wording = chance.choice([topic["question"], *topic["same"]])
        day.append((chance.gauss(14, 4) % 24 * 3_600, wording, chance.random() < 0.5))
    return sorted(day)


async def cost(models: Models) -> None:
    """Unique requests stand for follow-ups and tool calls, which no response cache can serve."""
    print(f"One day: {DAY_REQUESTS} requests to {MODELS['messages']}, half of them uncacheable")
    base = None
    for name, cached, headers in [
        ("no cache", False, {"Cache-Control": "no-transform"}),
        ("prompt cache only", False, {}),
        ("both", True, {}),
    ]:
        async with proxy(models) as (client, provider):
            provider.usual.text, midnight = "word " * 200, provider.clock.now
            for second, question, unique in one_day():
                provider.clock.now = midnight + second
                body = {
                    "model": MODELS["messages"],
                    "system": LONG_PROMPT,
                    "messages": [{"role": "user", "content": question}],
                    "cache": {"tools": unique or not cached},
                }
                (await client.post("/v1/messages", json=body, headers=headers)).raise_for_status()
            total = (await client.get("/v1/stats")).json()["total"]
        spent = total["spent"]["cost"]
        base = base or spent
        print(f"  {name:20} ${spent:.2f}  {spent / base:4.0%}  {total['hits']} hits")


async def main() -> None:
    start, models = time.perf_counter(), load_models(ModelSettings())
    for measure in (delay, collapsing, rag, cost):
        await measure(models)
    further_passages(models)
    print(f"Took {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
