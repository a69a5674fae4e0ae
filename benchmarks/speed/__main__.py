"""Runs the parts named, or all of them, and prints the tables."""

import argparse
import gc
import platform
import tempfile
from pathlib import Path

import psutil
import uvloop

from benchmarks.speed import jobs, lookups, overload, proxy, quality, size, zipf
from benchmarks.speed.report import Run
from cache_service.matching.models.runtime import usable_cores

PARTS = {
    "hits": lookups.hits,
    "first-time": lookups.first_time,
    "proxy": proxy.proxy,
    "zipf": zipf.on_sqlite,
    "zipf-redis": zipf.on_redis,
    "zipf-proxy": zipf.through_the_proxy,
    "overload": overload.overload,
    "jobs": jobs.jobs,
    "large": jobs.large_requests,
    "size": size.size,
    "churn": size.churn,
    "quality": quality.quality,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--peers", type=Path, default=Path("build/peers"), help="environments")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="tables and plot")
    parser.add_argument("--seconds", type=float, default=1.5, help="of each warm round")
    parser.add_argument("--entries", type=int, default=100_000, help="in the large cache")
    parser.add_argument("--churn", type=int, default=5_000, help="the size limit to churn")
    options = vars(parser.parse_args())
    parts = options.pop("parts") or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    # A collection in the client would be charged to the server.
    gc.disable()
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(scratch=Path(scratch), **options)
        run.out.mkdir(parents=True, exist_ok=True)
        before = psutil.cpu_times()
        for part in parts:
            uvloop.run(PARTS[part](run))
        after = psutil.cpu_times()
        stolen = getattr(after, "steal", 0) - getattr(before, "steal", 0)
        run.note(
            f"{usable_cores()} {platform.machine()} cores, Python {platform.python_version()}. "
            f"The host took {stolen / (sum(after) - sum(before)):.1%} of their time for others."
        )
    (run.out / "results.md").write_text(run.markdown() + "\n")
    print(f"\n{run.markdown()}\n\nThis is also in {run.out / 'results.md'}.")


main()
