"""Start-up time, beside the time that sentence-transformers takes to load the same models."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cache_service.matching.models.prepared import DEFAULT_EMBEDDER, DEFAULT_JUDGE
from tests.support import serve_process

BASELINE = f"""
from sentence_transformers import CrossEncoder, SentenceTransformer
models = (SentenceTransformer({DEFAULT_EMBEDDER!r}, local_files_only=True),
          CrossEncoder({DEFAULT_JUDGE!r}, local_files_only=True))
print(1, flush=True)
"""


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


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        start_service(folder)
        starts = [(start_service(folder), load_baseline()) for _ in range(3)]
    ours, theirs = (statistics.median(column) for column in zip(*starts, strict=True))
    print(f"ready in {ours:.2f} s; the baseline loads in {theirs:.2f} s; {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
