"""The miss path's figures, against the tests' fake provider: a stampede, a flood and escalation."""

import asyncio
import itertools
import json
import logging
import random
import statistics
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
from pydantic.v1.utils import deep_update

from benchmarks.proxy import CHAT, PAIRS, topics
from benchmarks.support import read_rows
from cache_service.settings.models import ModelSettings
from cache_service.wiring import Models, load_models, open_service
from tests.gateway.clients import backends
from tests.gateway.provider import Provider, Script
from tests.support import http_clients, make_settings, post, serving

CLIENTS, QUESTIONS, PLACES, BACKEND_SECONDS = 500, 20, 8, 0.5
FLOODERS, QUIET_REQUESTS, QUIET_GAP = 64, 30, 0.2
TASKS, PASS_RATES = 200, {"gpt-5-mini": 0.7, "gpt-5": 0.95}
CAPPED = {"backends": {"openai": {"limits": {"*": {"concurrency": PLACES, "queue": 32}}}}}


@asynccontextmanager
async def proxy(models: Models, **settings: object):
    provider = Provider()
    provider.usual.delay = BACKEND_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        async with serving(provider.app) as provider.url:
            chosen = deep_update({"backends": backends(provider.url)}, settings)
            opened = open_service(make_settings(Path(folder), **chosen), models=models)
            async with opened as service, http_clients(service) as connect:
                yield connect("acme-key"), provider


async def ask(url: httpx2.URL, tenant: str, text: str, model: str = "gpt-5", **cache) -> int:
    """A bare connection for each request, since a pooled client would cost more than the proxy."""
    turns = [{"role": "user", "content": text}]
    body = json.dumps({"model": model, "messages": turns, "cache": cache})
    head = f"Authorization: Bearer {tenant}-key\r\nHost: {url.host}\r\nConnection: close"
    reader, writer = await asyncio.open_connection(url.host, url.port)
    try:
        writer.write(f"POST {CHAT} HTTP/1.1\r\n{head}\r\n".encode())
        writer.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        return int((await reader.read()).split()[1])
    finally:
        writer.close()


async def stampede(models: Models) -> None:
    print(f"Stampede: {CLIENTS} clients ask {QUESTIONS} questions just after a revision")
    questions = [topic["question"] for topic in topics(QUESTIONS, seed=4)]
    unguarded = {"acme": {"personal_guard": False}}
    async with proxy(models, tenants=unguarded, **CAPPED) as (client, provider):
        for version, count in (("1", QUESTIONS), ("2", CLIENTS)):
            data = {"id": "policy", "version": version}
            await post(client, "revisions", type="document.revised", data=data)
            provider.calls, provider.peak = [], 0
            asked, cited = (questions * CLIENTS)[:count], {"policy": version}
            requests = (ask(client.base_url, "acme", text, documents=cited) for text in asked)
            answered = (await asyncio.gather(*requests)).count(200)
    calls, peak = len(provider.calls), provider.peak
    print(f"  {calls} backend calls, peak concurrency {peak} of {PLACES}, {answered} answered")


async def quiet_p95(
    models: Models, settings: dict, flooders: int, judged: bool
) -> tuple[float, str]:
    """Every question is new. Those that are `judged` have candidates, and the others have none."""
    texts = sorted({row["a"] for row in read_rows(PAIRS)})
    random.Random(5).shuffle(texts)
    flood, outcomes = itertools.cycle(texts[QUIET_REQUESTS:]), Counter()
    async with proxy(models, **settings) as (client, _):

        async def flooder() -> None:
            while True:
                text = next(flood)
                status = await ask(client.base_url, "globex", text, context=judged or text)
                outcomes[status] += 1
                if status != 200:
                    await asyncio.sleep(1)

        async def quiet(number: int) -> tuple[float, int]:
            await asyncio.sleep(bool(flooders) + number * QUIET_GAP)
            start = time.perf_counter()
            status = await ask(client.base_url, "acme", texts[number], context=number)
            return time.perf_counter() - start, status

        tasks = [asyncio.create_task(flooder()) for _ in range(flooders)]
        times, statuses = zip(
            *await asyncio.gather(*map(quiet, range(QUIET_REQUESTS))), strict=True
        )
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    note = f"{statuses.count(200)}/{QUIET_REQUESTS} answered; the flood got {dict(outcomes)}"
    return statistics.quantiles(times, n=20, method="inclusive")[-1], note


async def fairness(models: Models) -> None:
    print(f"A quiet tenant's p95, beside {FLOODERS} clients of another; {PLACES} places")
    alone = None
    for name, *scenario in (
        ("alone", CAPPED, 0, False),
        ("flood of the backend", CAPPED, FLOODERS, False),
        ("flood of the judge", CAPPED, FLOODERS, True),
    ):
        p95, note = await quiet_p95(models, *scenario)
        alone = alone or p95
        print(f"  {name:22} {p95 * 1_000:5.0f} ms  {p95 / alone:4.2f}x  {note}")


def simulated_answer(call) -> Script:
    """A task has one difficulty, so what the strong model fails, the cheap one fails too."""
    difficulty = random.Random(call.body["messages"][0]["content"]).random()
    days = 30 if difficulty < PASS_RATES[call.model] else 14
    return Script(text=f"Within {days} days. " + "word " * 200)


async def escalation(models: Models) -> None:
    print(f"Cost per passing task: {TASKS} tasks at list prices, assuming pass rates {PASS_RATES}")
    cheap, strong = PASS_RATES
    ladders = {"strong only": [strong], "cheap only": [cheap], "escalation": [cheap, strong]}
    routes = {name: {"models": ladder, "required": ["30 days"]} for name, ladder in ladders.items()}
    async with proxy(models, routes=routes) as (client, provider):
        provider.choose = simulated_answer
        for name, number in itertools.product(routes, range(TASKS)):
            # Marked as using tools, so that no task is served from the cache.
            await ask(client.base_url, "acme", f"Task {number}. " + "word " * 400, name, tools=True)
        figures = (await client.get("/v1/stats")).json()["routes"]
    base = figures["strong only"]["cost_per_passing_task"]
    for name in routes:
        each, passed = figures[name]["cost_per_passing_task"], figures[name]["passed"]
        print(f"  {name:20} ${each:.5f}  {each / base:4.0%}  {passed}/{TASKS} passed")


async def main() -> None:
    # The floods are refused on purpose, and each refusal would be logged.
    logging.disable(logging.WARNING)
    start, models = time.perf_counter(), load_models(ModelSettings())
    for measure in (stampede, fairness, escalation):
        await measure(models)
    print(f"Took {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
