"""How long one tenant's large jobs and large requests hold up another's small ones."""

import asyncio
import shutil
import sqlite3
from collections.abc import Awaitable
from contextlib import closing
from pathlib import Path
from time import perf_counter

from benchmarks.speed import servers, size
from benchmarks.speed.load import Connection, Sample, drive, post
from benchmarks.speed.lookups import EXACT
from benchmarks.speed.proxy import chat
from benchmarks.speed.report import Run

_OTHER = '[tenants.other]\napi_keys = ["other"]\n'
_ASKED = {"query": "Do you ship to Canada?"}
_WRITE = post("/v1/store", {**_ASKED, "answer": "Yes."}, "other")
"""Its embedding is remembered, so this times the ledger and the index and no model."""
_READ = post("/v1/lookup", _ASKED, "other")
_LIMIT = 100


async def _during(job: Awaitable, url: str, request: bytes, expect: bytes) -> Sample:
    task, connection = asyncio.ensure_future(job), await Connection.open(url)
    latencies, began = [], perf_counter()
    while not task.done():
        latencies.append((await connection.ask(request, expect))[0])
        await asyncio.sleep(0.005)
    connection.transport.close()
    await task
    return Sample(latencies, perf_counter() - began)


async def _down_to(ledger: Path, count: int) -> None:
    while True:
        with closing(sqlite3.connect(ledger)) as db:
            if (
                db.execute("SELECT entries FROM tenants WHERE tenant = 'bench'").fetchone()[0]
                <= count
            ):
                return
        await asyncio.sleep(0.1)


async def jobs(run: Run) -> None:
    """The sweep takes half of the entries, the trim a quarter, and the purge the rest."""
    folder, count = run.scratch / "jobs", run.entries
    ledger, during = folder / "ledger.sqlite3", {}
    await size.fill(folder, count, 1)
    full = ledger.stat().st_size
    revision = post("/v1/revisions", {"type": "document.deleted", "data": {"id": "popular"}})
    rest = f"[storage]\nsweep_interval = 1\n{_OTHER}"

    async def sweep(url: str) -> None:
        await drive(url, [revision])
        await _down_to(ledger, count // 2)

    with servers.service(folder, f"max_entries = {count}\n{rest}") as ours:
        await drive(ours.url, [_WRITE])
        quiet = await _during(asyncio.sleep(1), ours.url, _WRITE, b":true")
        during["sweep"] = await _during(sweep(ours.url), ours.url, _WRITE, b":true")
    with servers.service(folder, f"max_entries = {count // 4}\n{rest}") as ours:
        await drive(ours.url, [_WRITE])
        during["trim"] = await _during(_down_to(ledger, count // 4), ours.url, _WRITE, b":true")
        purge = drive(ours.url, [post("/v1/purge", {"all": True})])
        during["purge"] = await _during(purge, ours.url, _WRITE, b":true")
        left = ledger.stat().st_size
    run.sample("*Another tenant's store, quiet*", 1, quiet)
    for name, sample in during.items():
        run.sample(f"The same during a {name} of {sample.seconds:.0f} s", 1, sample)
    waits = [max(sample.latencies) / quiet.p50 for sample in during.values()]
    run.target(
        "The longest store during a sweep / trim / purge, in quiet ones", waits, "under", _LIMIT
    )
    run.note(f"The ledger of {count:,} entries went from {full / 1e6:.0f} to {left / 1e6:.0f} MB.")
    shutil.rmtree(folder)


async def large_requests(run: Run) -> None:
    picture = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + "A" * (99 << 20)},
    }
    turn = {"role": "user", "content": [picture, {"type": "text", "text": "What is this?"}]}
    cited = [{f"{v}-{n}": "1" for n in range(100)} for v in range(256)]
    large = {
        "A store of 4 MiB of numbers": post("/v1/store", {**_ASKED, "answer": [0] * 1_390_000}),
        "A lookup with 4 MiB of objects": post(
            "/v1/lookup", {**_ASKED, "context": [{}] * 1_040_000}
        ),
        "A proxied 4 MiB of numbers": chat("What is this?", numbers=[0] * 1_390_000),
        "A proxied picture of 99 MiB": chat("", messages=[turn]),
        "A lookup among 256 variants of 100 citations": post("/v1/lookup", {"query": "Variants?"}),
    }
    folder = run.scratch / "large"
    with servers.stand_in(folder, "backend") as backend:
        settings = f'{_OTHER}[backends.main]\nprotocol = "openai"\nbase_url = "{backend.url}/v1"'
        with servers.service(folder, settings) as ours:
            stores = ({"query": "Variants?", "answer": 1, "documents": names} for names in cited)
            await drive(ours.url, [_WRITE, *(post("/v1/store", body) for body in stores)])
            quiet = await _during(asyncio.sleep(1), ours.url, _READ, EXACT)
            run.sample("*Exact hit, quiet*", 1, quiet)
            for name, request in large.items():
                sample = await _during(drive(ours.url, [request]), ours.url, _READ, EXACT)
                longest = max(sample.latencies)
                figure = f"{name}: the longest exact hit ({longest * 1e3:.0f} ms), in quiet ones"
                run.target(figure, [longest / quiet.p50], "under", _LIMIT)
