"""A large cache: lookups, recall, a revision and its sweep, and memory."""

import asyncio
import itertools
import sqlite3
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benchmarks.speed import questions, servers
from benchmarks.speed.load import Sample, drive, post, serial
from benchmarks.speed.lookups import CONNECTIONS, EXACT, lookup, store
from benchmarks.speed.report import Run
from cache_service.cache.search import MIN_SIMILARITY
from cache_service.core.documents import cite
from cache_service.core.entries import Entry
from cache_service.core.policy import TenantRules
from cache_service.core.question import Question, key_of
from cache_service.settings.models import ModelSettings
from cache_service.storage.index.partition import Partition
from cache_service.storage.sqlite.ledger import SqliteLedger
from cache_service.wiring import load_models, prepare_models

_TENANT = f"{servers.UNGUARDED}\nmax_entries = 100000000\nmax_bytes = 1000000000000\n"
_NO_SWEEP = f"{_TENANT}[storage]\nsweep_interval = 86400"
_FIELDS = {"language": "en", "scope": ["0"]}
_REAL, _COLD = 60, 192
_REVISIONS = 30
_STALL_MS = 50


def _filler(number: int, partitions: int) -> Question:
    """Every second one cites the popular document, and the others a document each."""
    document = "popular" if number % 2 else f"page-{number}"
    scope = [str(number // 2 % partitions)]
    return Question(f"Filler {number}", tenant="bench", scope=scope, documents={document: "1"})


def _units(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype("<f4")


async def fill(folder: Path, count: int, partitions: int) -> None:
    """Random vectors are near no question, so no time in the judge hides the index's."""
    embedder = prepare_models(ModelSettings())[0].manifest
    ledger, chance = SqliteLedger(folder / "ledger.sqlite3"), np.random.default_rng(0)
    seen, now = await ledger.read("bench"), time.time()
    rules = TenantRules(max_entries=count, max_bytes=1 << 50)

    def entry(number: int) -> Entry:
        question = _filler(number, partitions)
        return Entry(
            id=uuid.uuid4().hex,
            key=key_of(question, "en"),
            query=question.query,
            answer=f'"{questions.ANSWER}"'.encode(),
            citations=cite(question.documents, (), {}),
            epoch=seen.epoch,
            created=now,
            expires=now + 86_400,
            embedder=embedder.identity,
            vector=_units(chance.standard_normal(embedder.width)).tobytes(),
        )

    for start in range(0, count, 500):
        numbers = range(start, min(count, start + 500))
        await asyncio.gather(*(ledger.put(entry(number), seen, rules) for number in numbers))
    await ledger.close()


def _exact(count: int, partitions: int) -> list[bytes]:
    """Spread over the whole cache, and none of them citing the popular document."""
    chosen = np.random.default_rng(0).permutation(count // 2)[:20_000].tolist()
    fillers = (_filler(2 * number, partitions) for number in chosen)
    return [lookup(filler.query, language="en", scope=filler.scope) for filler in fillers]


async def size(run: Run) -> None:
    for partitions in (1, 1_000):
        counts = (run.entries // 10, run.entries)
        folders = [run.scratch / f"size-{count}-{partitions}" for count in counts]
        for folder, count in zip(folders, counts, strict=True):
            await fill(folder, count, partitions)
        with ExitStack() as stack:
            both = [stack.enter_context(servers.service(folder, _NO_SWEEP)) for folder in folders]
            await _lookups(run, [server.url for server in both], counts, partitions)
            name = f"Resident memory at {run.entries:,} entries in {partitions:,}, GB"
            run.target(name, [both[1].resident / 1e9], "under", 2)
            if partitions == 1:
                await _revise(run, both[1].url)
        if partitions == 1:
            await _sweep(run, folders[1])
    await _recall(run)


async def _lookups(run: Run, urls: list[str], counts: tuple[int, int], partitions: int) -> None:
    ratios = {}

    def record(kind: str, connections: int, samples: list[Sample]) -> None:
        for count, sample in zip(counts, samples, strict=True):
            run.sample(f"{kind}, {count:,} entries in {partitions:,}", connections, sample)
        ratios.setdefault(kind, []).append(samples[1].p50 / samples[0].p50)

    async def cold(kind: str, asked: list[list[bytes]], expect: bytes = b"") -> None:
        """Each request goes once, to one cache and then the other in short turns."""
        for at, connections in enumerate(CONNECTIONS):
            samples, parts = [Sample(), Sample()], [requests[at::2] for requests in asked]
            turn = max(32, len(parts[0]) // 10)
            for start, which in itertools.product(range(0, len(parts[0]), turn), (0, 1)):
                requests = parts[which][start : start + turn]
                samples[which] += await drive(urls[which], requests, connections, expect=expect)
            record(kind, connections, samples)

    def to_both(texts) -> list[list[bytes]]:
        return [[lookup(text, **_FIELDS) for text in questions.distinct(texts)[:_COLD]]] * 2

    await cold("Exact hit", [_exact(n, partitions)[: counts[0] // 2] for n in counts], EXACT)
    english = [pair for pair in questions.pairs() if pair.lang == "en"]
    await cold("Miss", to_both(pair.b for pair in english if not pair.same))
    real = questions.distinct(pair.a for pair in english)[:_REAL]
    for url in urls:
        await drive(url, (store(query, **_FIELDS) for query in real), 2, expect=b'"stored":true')
    await cold("Paraphrase", to_both(pair.b for pair in english if pair.same and pair.a in real))
    for kind, values in ratios.items():
        name = f"{kind}: p50 at {counts[1]:,} entries against {counts[0]:,}, in {partitions:,}"
        run.target(name, values, "under", 1.5)


async def _revise(run: Run, url: str) -> None:
    """No sweep runs meanwhile, so each revision finds all the citing entries still there."""

    async def revise(document: str, version: int) -> float:
        event = {"type": "document.revised", "data": {"id": document, "version": str(version)}}
        return (await drive(url, [post("/v1/revisions", event)], expect=b'"applied":true')).p50

    await revise("cited by none", 1)
    times = [
        (await revise(f"page-{2 * version}", version), await revise("popular", version))
        for version in range(2, 2 + _REVISIONS)
    ]
    one, many = (serial(column) for column in zip(*times, strict=True))
    run.sample("*Revising a document that 1 entry cites*", 1, one)
    run.sample(f"Revising one that {run.entries // 2:,} cite", 1, many)
    name = f"Revising a document that {run.entries // 2:,} entries cite, against 1: p50 / the first"
    run.target(name, [many.p50 / one.p50, many.latencies[0] / one.p50], "under", 2)


async def _sweep(run: Run, folder: Path) -> None:
    def entries() -> int:
        with closing(sqlite3.connect(folder / "ledger.sqlite3")) as db:
            return db.execute("SELECT entries FROM tenants").fetchone()[0]

    revised = {lookup(f"Filler {2 * n}", **_FIELDS) for n in range(2 + _REVISIONS)}
    exact = [request for request in _exact(run.entries, 1) if request not in revised]
    with servers.service(folder, f"{_TENANT}[storage]\nsweep_interval = 10") as ours:
        before, during = entries(), Sample()
        while entries() == before:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        while entries() > before - run.entries // 2:
            during += await drive(ours.url, exact, expect=EXACT, seconds=0.5)
        await asyncio.sleep(1)
        after = await drive(ours.url, exact, expect=EXACT, seconds=run.seconds)
    run.sample(f"Exact hit during the sweep of {during.seconds:.0f} s", 1, during)
    run.sample("*Exact hit after it*", 1, after)
    name = "The longest lookup during that sweep, ms"
    run.target(name, [max(during.latencies) * 1e3], "under", _STALL_MS)


async def _recall(run: Run) -> None:
    """Real questions among vectors of the same mean and covariance, which do crowd them."""
    embed = load_models(ModelSettings()).embedder.embed
    pairs = [pair for pair in questions.pairs() if pair.same][:500]
    stored = questions.distinct(pair.a for pair in questions.pairs())
    real = np.array([embed(text) for text in stored])
    made = np.random.default_rng(0).multivariate_normal(
        real.mean(0), np.cov(real.T), run.entries - len(real), method="eigh"
    )
    vectors, partition = np.vstack([real, _units(made)]), Partition("")
    for row, vector in enumerate(vectors):
        partition.add(str(row), vector.tobytes())
    own, others = [], []
    for pair in pairs:
        asked = embed(pair.b)
        found = await partition.nearest(asked.tobytes(), 8, MIN_SIMILARITY)
        for row in np.argpartition(-(vectors @ asked), 8)[:8]:
            (own if row == stored.index(pair.a) else others).append(str(row) in found)
    run.note(
        f"Among {run.entries:,} vectors in one partition, the index found a paraphrase's own "
        f"question {sum(own)} times of the {len(own)} that a full scan did, and "
        f"{np.mean(others):.1%} of the rest of the nearest 8."
    )


async def churn(run: Run) -> None:
    texts = itertools.cycle(questions.distinct(pair.a for pair in questions.pairs()))
    stores = (store(f"{text} {n}", user=str(n // 2)) for n, text in enumerate(texts))
    settings, resident = f"{servers.UNGUARDED}\nmax_entries = {run.churn}", []
    with servers.service(run.scratch / "churn", settings) as ours:
        sample = Sample()
        for _ in range(11):
            batch = itertools.islice(stores, run.churn)
            sample += await drive(ours.url, batch, 16, expect=b'"stored":true')
            resident.append(ours.resident / 1e6)
    run.sample("Store that evicts, cold", 16, sample)
    run.note(
        f"Resident MB when a cache of {run.churn:,} is first full, and after each turnover: "
        f"{', '.join(f'{megabytes:,.0f}' for megabytes in resident)}."
    )
    name = f"Resident memory after ten turnovers of {run.churn:,} entries, against first full"
    run.target(name, [resident[-1] / resident[0]], "under", 1.05)
