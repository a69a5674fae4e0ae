"""Writes pairs from the human-labelled public sets, for `cache-service eval`.

FOLDER holds banking77.jsonl and hint3.jsonl (`text`, `intent`, `split`, and in HINT3 `bot`), and
PAWS-X's development pairs as paws-en.jsonl and paws-zh.jsonl (`a`, `b`, `same`).
"""

import argparse
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random

from benchmarks.support import read_rows
from cache_service.matching.spelling import pieces
from cache_service.tuning.files.export import json_lines

ASKED, STORED = 500, 2_000
OUT_OF_SCOPE = "NO_NODES_DETECTED"
PAWS_FITTED, PAWS_REPORTED = 1_250, 1_300
"""The languages share source pairs in one order, but each lacks a few, so a gap is left."""


def intent_pairs(rows: list[dict]) -> Iterator[dict]:
    """Each test question meets the closest training question of its intent, and of any other.

    Closeness is by spelling, since traps that the embedder chose would be unfair to cosine.
    """
    random, spelt = Random(0), cache(pieces)
    train, test = (
        [row for row in rows if row["split"] == split and row["intent"] != OUT_OF_SCOPE]
        for split in ("train", "test")
    )
    stored = random.sample(train, min(STORED, len(train)))
    for asked in random.sample(test, ASKED):
        own = spelt(asked["text"])
        ranked = sorted(
            (row for row in stored if row.get("bot") == asked.get("bot")),
            key=lambda row: -len(own & spelt(row["text"])) / (len(own | spelt(row["text"])) or 1),
        )
        for same in (True, False):
            fitting = (row for row in ranked if (row["intent"] == asked["intent"]) == same)
            if row := next((row for row in fitting if spelt(row["text"]) != own), None):
                yield {"a": row["text"], "b": asked["text"], "same": same, "lang": "en"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, default=Path("build/pairs"))
    options = parser.parse_args()
    names = ("banking77", "hint3", "paws-en", "paws-zh")
    rows = {name: read_rows(options.folder / f"{name}.jsonl") for name in names}
    fitted = rows["paws-en"][:PAWS_FITTED]
    seen = {row[side] for row in fitted for side in "ab"}
    sets = {
        "banking77": list(intent_pairs(rows["banking77"])),
        "hint3": list(intent_pairs(rows["hint3"])),
        "paws-fit": fitted,
        "paws-en": [r for r in rows["paws-en"][PAWS_REPORTED:] if not seen & {r["a"], r["b"]}],
        "paws-zh": rows["paws-zh"][PAWS_REPORTED:],
    }
    options.out.mkdir(parents=True, exist_ok=True)
    for name, pairs in sets.items():
        (path := options.out / f"{name}.jsonl").write_bytes(json_lines(pairs))
        print(f"{path}: {len(pairs):,} pairs")


if __name__ == "__main__":
    main()
