"""First-time semantic hits a second, and the first start's peak memory, beside another checkout.

Both services run at once and take turns, so a busy machine slows them alike.
"""

import argparse
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import product
from pathlib import Path
from random import Random

import psutil

from benchmarks.support import call
from cache_service.tuning.files.inputs import read_pairs
from cache_service.tuning.files.pairs import Pair
from tests.support import Process, serve_process

SETS = {"Tidy": "builtin:test", "Messy": "builtin:topics-test"}
CONNECTIONS, ROUNDS = (1, 4), 2
Env = dict[str, str | None]


def run(service: Process, pairs: list[Pair], user: str, connections: int) -> tuple[list, float]:
    """Which pairs hit, and the seconds that all took. Nothing is remembered of a new user."""
    fields = [{"context": [at], "user": user} for at in range(len(pairs))]
    for pair, own in zip(pairs, fields, strict=True):
        call(service.client, "store", query=pair.a, answer="An answer.", ttl=3_600, **own)

    def hits(pair: Pair, own: dict) -> bool:
        return call(service.client, "lookup", query=pair.b, **own)["reason"] == "semantic"

    with ThreadPoolExecutor(connections) as pool:
        start = time.perf_counter()
        return list(pool.map(hits, pairs, fields)), time.perf_counter() - start


def speed(setups: list[Env], count: int) -> None:
    with ExitStack() as stack:
        services = []
        for env in setups:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            services.append(stack.enter_context(serve_process(folder, env=env)))
        for name, source in SETS.items():
            pairs = Random(0).sample([pair for pair in read_pairs([source]) if pair.same], count)
            served = [run(service, pairs, name, 2)[0] for service in services]
            both = [pair for pair, *hits in zip(pairs, *served, strict=True) if all(hits)]
            for connections in CONNECTIONS:
                seconds = [0.0, 0.0]
                for turn, side in product(range(ROUNDS), range(2)):
                    user = f"{name} {connections} {turn}"
                    seconds[side] += run(services[side], both[turn::ROUNDS], user, connections)[1]
                ours, theirs = (len(both) / spent for spent in seconds)
                print(
                    f"{name}, the {len(both)} that both serve, {connections} at a time: "
                    f"{ours:.1f} hits/s against {theirs:.1f}; {ours / theirs:.2f}x",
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
    parser.add_argument("--pairs", type=int, default=200, help="from each set")
    parser.add_argument("--memory", action="store_true", help="measure the first start instead")
    options = parser.parse_args()
    if not (options.baseline / "cache_service").is_dir():
        parser.error(f"{options.baseline} is not a checkout of cache-service")
    chosen = {"CACHE_SERVICE_MODELS__ADAPTER": options.adapter}
    unknown = {"CACHE_SERVICE_PROXY__LOOKUP_BUDGET": None}  # The first release refuses it.
    ours, theirs = _importing(Path(__file__).parents[1]), _importing(options.baseline)
    setups = [ours | chosen, theirs | unknown]
    if options.memory:
        peak, before = map(first_start_peak, setups)
        print(f"First start: {peak:.1f} GiB at peak, against {before:.1f}; {peak / before:.2f}x")
    else:
        speed(setups, options.pairs)


if __name__ == "__main__":
    main()
