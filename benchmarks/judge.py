"""First-time semantic hits a second, and the first start's peak memory, beside another checkout.

Both services run at once and take each pair in turn, so a busy machine slows them alike.
"""

import argparse
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from random import Random

import psutil

from benchmarks.support import call
from cache_service.tuning.files.inputs import read_pairs
from tests.support import Process, serve_process

SETS = {"Tidy": "builtin:test", "Messy": "builtin:topics-test"}
Env = dict[str, str]


def hit_seconds(service: Process, a: str, b: str, scope: str) -> float | None:
    """How long `b` takes to hit `a`, or None if it does not hit semantically."""
    common = {"scope": [scope], "user": "bench"}
    call(service.client, "store", query=a, answer="An answer.", ttl=3_600, **common)
    start = time.perf_counter()
    reply = call(service.client, "lookup", query=b, **common)
    return time.perf_counter() - start if reply["reason"] == "semantic" else None


def speed(setups: list[Env], count: int) -> None:
    with ExitStack() as stack:
        services = []
        for env in setups:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            services.append(stack.enter_context(serve_process(folder, env=env)))
            hit_seconds(services[-1], "Is the detector loaded?", "Has the detector loaded?", "warm")
        for name, source in SETS.items():
            pairs = Random(0).sample([pair for pair in read_pairs([source]) if pair.same], count)
            times = [
                [hit_seconds(service, pair.a, pair.b, f"{name}{at}") for service in services]
                for at, pair in enumerate(pairs)
            ]
            _report(f"{name}, pairs that both serve", [row for row in times if all(row)])
            _report(f"{name}, all that each serves", times)


def _report(name: str, times: list[list[float | None]]) -> None:
    ours, theirs = (list(filter(None, column)) for column in zip(*times, strict=True))
    rate, base = len(ours) / sum(ours), len(theirs) / sum(theirs)
    print(
        f"{name}: {rate:.1f} hits/s on {len(ours)}, against {base:.1f} on {len(theirs)}; "
        f"{rate / base:.2f}x",
        flush=True,
    )


def first_start_peak(env: Env) -> float:
    """GiB resident in the service and its export together, with no model prepared yet."""
    peak, ready = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not ready.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process().children(recursive=True)
                peak = max(peak, sum(child.memory_info().rss for child in children))

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        env = env | {"CACHE_SERVICE_MODELS__CACHE_DIR": f"{folder}/models"}
        with serve_process(Path(folder), env=env):
            ready.set()
    return peak / 2**30


def _importing(tree: Path) -> Env:
    return {"PYTHONPATH": str(tree.resolve())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout to compare with")
    parser.add_argument("--adapter", default="builtin:judge-2", help="for this checkout")
    parser.add_argument("--pairs", type=int, default=400, help="from each set")
    parser.add_argument("--memory", action="store_true", help="measure the first start instead")
    options = parser.parse_args()
    if not (options.baseline / "cache_service").is_dir():
        parser.error(f"{options.baseline} is not a checkout of cache-service")
    chosen = {"CACHE_SERVICE_MODELS__ADAPTER": options.adapter}
    setups = [_importing(Path(__file__).parents[1]) | chosen, _importing(options.baseline)]
    if options.memory:
        ours, theirs = map(first_start_peak, setups)
        print(f"First start: {ours:.1f} GiB at peak, against {theirs:.1f}; {ours / theirs:.2f}x")
    else:
        speed(setups, options.pairs)


if __name__ == "__main__":
    main()
