"""Real customers' questions over HTTP: store 1,000 from Banking77, then look up 500 others.

Usage: python -m benchmarks.banking77 FILE, where each line has `text`, `intent` and `split`.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.support import call, read_rows
from cache_service.matching.models.encoders import Embedder
from cache_service.settings.models import ModelSettings
from cache_service.wiring import prepare_models
from tests.support import serve_process

COSINE = 0.90


def report(label: str, outcomes: list[bool], lookups: int) -> None:
    print(
        f"{label}: {len(outcomes)} hits ({len(outcomes) / lookups:.1%}), "
        f"{sum(outcomes)} with the right intent ({sum(outcomes) / max(len(outcomes), 1):.1%})"
    )


def main(path: Path) -> None:
    rows, draw = read_rows(path), random.Random(0)
    stored = draw.sample([row for row in rows if row["split"] == "train"], 1_000)
    asked = draw.sample([row for row in rows if row["split"] == "test"], 500)

    # Many are about the asker's own card or transfer, which the personal guard refuses to share.
    callers = {"no user": {}, "with user and ttl": {"user": "one"}}
    with tempfile.TemporaryDirectory() as folder, serve_process(Path(folder)) as process:
        for label, fields in callers.items():
            kept = sum(
                call(
                    process.client,
                    "store",
                    query=r["text"],
                    answer=r["intent"],
                    ttl=3_600,
                    **fields,
                )["stored"]
                for r in stored
            )
            replies = [call(process.client, "lookup", query=r["text"], **fields) for r in asked]
            hits = [(row, reply) for row, reply in zip(asked, replies, strict=True) if reply["hit"]]
            report(label, [reply["answer"] == row["intent"] for row, reply in hits], len(asked))
            print(f"  stored {kept};", dict(Counter(reply["reason"] for reply in replies)))
            for row, reply in hits:
                if reply["answer"] != row["intent"]:
                    print(f"  {row['text']!r} ({row['intent']}) got", end=" ")
                    print(f"{reply['match']['query']!r} ({reply['answer']})")

    embedder = Embedder(prepare_models(ModelSettings())[0])
    vectors = np.array([embedder.embed(row["text"]) for row in stored])
    outcomes = []
    for row in asked:
        cosines = vectors @ embedder.embed(row["text"])
        if cosines.max() >= COSINE:
            outcomes.append(stored[cosines.argmax()]["intent"] == row["intent"])
    report(f"cosine at {COSINE:.2f}", outcomes, len(asked))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
