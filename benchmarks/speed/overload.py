"""New questions at four times what the models can take, each on a connection of its own."""

import asyncio
import itertools
import re
from collections.abc import Iterable
from time import perf_counter

from benchmarks.speed import questions, servers
from benchmarks.speed.load import Connection, Sample, drive, post
from benchmarks.speed.lookups import SEMANTIC
from benchmarks.speed.proxy import chat
from benchmarks.speed.report import Run

_STORED, _QUIET, _PARAPHRASES, _SECONDS = 150, 60, 30, 10
_OPENINGS = ("", "Hi. ", "Hello, ", "Quick question: ", "Sorry, ", "One more thing: ", "Hey, ")
_TENANTS = ("flood", "calm", "beside")
_PROBE, _METRICS = (b"GET /%b HTTP/1.1\r\nHost: x\r\n\r\n" % p for p in (b"readyz", b"metrics"))


async def _alone(url: str, request: bytes) -> tuple[float, bytes]:
    """With the time to connect. Any reply but a 200 ends the run."""
    began = perf_counter()
    connection = await Connection.open(url)
    try:
        _, reply = await connection.ask(request)
    finally:
        connection.transport.close()
    return perf_counter() - began, reply


async def _paced(url: str, requests: Iterable[bytes], rate: float) -> list[tuple[float, bytes]]:
    """For `_SECONDS`, whether or not earlier ones have been answered."""
    began, sent = perf_counter(), []
    for number, request in enumerate(itertools.islice(requests, round(rate * _SECONDS))):
        await asyncio.sleep(began + number / rate - perf_counter())
        sent.append(asyncio.create_task(_alone(url, request)))
    return await asyncio.gather(*sent)


def _timed(replies: list[tuple[float, bytes]], holding: bytes = b"") -> Sample:
    return Sample([seconds for seconds, reply in replies if holding in reply])


async def _metric(url: str, name: str, labels: str = "") -> int:
    text = (await _alone(url, _METRICS))[1].decode()
    found = re.findall(rf'^cache_service_{name}{{{labels}tenant="flood"}} (\S+)', text, re.M)
    return round(sum(map(float, found)))


async def overload(run: Run) -> None:
    folder, pairs = run.scratch / "overload", questions.pairs()
    with servers.stand_in(folder, "backend") as backend:
        settings = f'[backends.main]\nprotocol = "openai"\nbase_url = "{backend.url}/v1"\n'
        settings += "".join(f'[tenants.{name}]\napi_keys = ["{name}"]\n' for name in _TENANTS)
        with servers.service(folder, settings) as ours:
            await _measure(run, ours.url, pairs)


async def _measure(run: Run, url: str, pairs: list) -> None:
    stored = questions.distinct(pair.a for pair in pairs)[:_STORED]
    near = questions.distinct(pair.b for pair in pairs if pair.a in stored)
    new = (f"{a}{b}{text}" for a, b in itertools.product(_OPENINGS, _OPENINGS) for text in near)
    new, fresh, replies = iter(questions.distinct(new)), {"cache": {"no-cache": True}}, {}
    await drive(url, [chat(text, **fresh) for text in stored], 2)
    await drive(url, [chat(text, "flood", **fresh) for text in stored], 2, replies=replies)
    kept = (text for text in stored if b"; stored" in replies[chat(text, "flood", **fresh)][1])
    exact = chat(next(kept), "flood")
    same = [pair for pair in pairs if pair.same][:_PARAPHRASES]
    for tenant in ("calm", "beside"):
        await drive(
            url, [post("/v1/store", {"query": p.a, "answer": p.a}, tenant) for p in same], 2
        )

    def paraphrases(tenant: str) -> list[bytes]:
        return [post("/v1/lookup", {"query": pair.b}, tenant) for pair in same]

    capacity = (await drive(url, map(chat, near[:100]), 6)).rate
    quiet = [await _alone(url, chat(next(new), "flood")) for _ in range(_QUIET)]
    calm = [await _alone(url, request) for request in paraphrases("calm")]
    flood, hits, probes, beside = await asyncio.gather(
        _paced(url, (chat(text, "flood") for text in new), 4 * capacity),
        _paced(url, itertools.repeat(exact), 10),
        _paced(url, itertools.repeat(_PROBE), 10),
        _paced(url, paraphrases("beside"), _PARAPHRASES / _SECONDS),
    )
    ended = perf_counter()
    while await _metric(url, "stores_waiting"):  # noqa: ASYNC110
        await asyncio.sleep(0.1)

    base = run.sample("*Proxied miss, quiet*", "new", _timed(quiet, b"fwd=miss")).percentile(95)
    for name, sample, limit in (
        ("Proxied miss", _timed(flood, b"fwd=miss"), 8),
        ("Exact hit", _timed(hits, b"; hit"), 3),
        ("`/readyz`", _timed(probes), 3),
    ):
        p95 = run.sample(f"{name}, overloaded", "new", sample).percentile(95)
        run.target(f"{name}, overloaded: p95 against a quiet miss's", [p95 / base], "under", limit)
    served, usual = (len(_timed(side, SEMANTIC).latencies) for side in (beside, calm))
    run.target(
        "Another tenant's paraphrases against its quiet hits", [served / usual], "at least", 0.9
    )
    skipped = await _metric(url, "lookups_total", 'reason="busy",')
    run.note(
        f"The models took {capacity:.0f} new questions a second, and got {4 * capacity:.0f}. All "
        f"{len(flood)} were answered, {skipped} without the models. "
        f"{await _metric(url, 'stores_deferred_total')} stores were deferred, and the last ended "
        f"{perf_counter() - ended:.1f} s after the flood. "
        f"Another tenant got {served} of {usual} hits."
    )
