"""Latency over HTTP, memory and start-up time, each beside a baseline from the same run."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.support import call
from cache_service.matching.prepared import DEFAULT_EMBEDDER, DEFAULT_JUDGE
from cache_service.tuning.pairs import shipped_pairs
from tests.support import serve_process

BASELINE = f"""
import psutil
from sentence_transformers import CrossEncoder, SentenceTransformer
models = (SentenceTransformer({DEFAULT_EMBEDDER!r}, local_files_only=True),
          CrossEncoder({DEFAULT_JUDGE!r}, local_files_only=True))
print(psutil.Process().memory_info().rss, flush=True)
"""


def timed(action) -> tuple[float, object]:
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def load_baseline() -> float:
    start = time.perf_counter()
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", BASELINE], **quiet) as child:
        int(child.stdout.readline())
        return time.perf_counter() - start


def start_service(folder: Path) -> float:
    start = time.perf_counter()
    with serve_process(folder) as process:
        process.client.get("/readyz").raise_for_status()
        return time.perf_counter() - start


def measure_lookups(client) -> dict[str, list[float]]:
    pairs = shipped_pairs("test")
    questions = sorted({(pair.a, pair.lang) for pair in pairs})
    times = defaultdict(list)

    def lookup(query: str, language: str, label: str | None = None) -> str:
        fields = {"query": query, "language": language, "user": "one"}
        seconds, reply = timed(lambda: call(client, "lookup", **fields))
        kind = {"semantic": "semantic hit, first time", "no_candidate": "miss, no candidate"}
        times[label or kind.get(reply["reason"], "miss, judged")].append(seconds)
        return reply["reason"]

    for query, language in questions:
        call(
            client, "store", query=query, language=language, user="one", answer="x" * 500, ttl=3_600
        )
    for query, language in questions[:500]:
        times["/healthz (baseline)"].append(timed(lambda: client.get("/healthz"))[0])
        lookup(query, language, "exact hit")
    sample = random.Random(0).sample(pairs, 400)
    for pair in sample[:300]:
        if lookup(pair.b, pair.lang) == "semantic":
            lookup(pair.b, pair.lang, "semantic hit, repeated")
        lookup(f"{pair.b} ", "nl", "miss, no candidate")
    with ThreadPoolExecutor(4) as pool:
        load = [pool.submit(lookup, pair.b, pair.lang, "load") for pair in sample[300:]]
        while not load[-1].done():
            lookup(*questions[0], "exact hit, models busy")
    del times["load"]
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with serve_process(folder) as process:
            times = measure_lookups(process.client)
            resident = psutil.Process(process.popen.pid).memory_info().rss
        base = statistics.median(times["/healthz (baseline)"])
        for label, seconds in times.items():
            p50, p95 = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
            print(
                f"{label:<26} n={len(seconds):<5} p50 {p50 * 1e3:7.2f} ms  p95 {p95 * 1e3:7.2f} ms"
                f"  {p50 / base:6.1f}x baseline"
            )
        print(f"resident memory {resident / 1e9:.2f} GB")
        starts = [(start_service(folder), load_baseline()) for _ in range(3)]
    ours, theirs = (statistics.median(column) for column in zip(*starts, strict=True))
    print(f"ready in {ours:.2f} s; the baseline loads in {theirs:.2f} s; {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
