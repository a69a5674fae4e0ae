"""What the reading of request kinds and the reuse guards refuse, on another author's examples.

Usage: python -m benchmarks.kinds [--banking77 FILE]
"""

import argparse
import asyncio
import json
import random
from collections import defaultdict
from pathlib import Path

from benchmarks.support import read_rows
from cache_service.core.entries import Entry
from cache_service.core.question import Question, digest, key_of
from cache_service.matching.detect import detect_language
from cache_service.matching.guards.language import languages_differ
from cache_service.matching.guards.people import names_differ
from cache_service.matching.kinds import KINDS
from cache_service.matching.matcher import Matcher
from cache_service.matching.reuse import Reuse
from cache_service.settings.models import ModelSettings
from cache_service.tuning.files.pairs import shipped_rows
from cache_service.wiring import load_models

KEY = key_of(Question("?"), "en")


async def refuses_pair(matcher: Matcher, reuse: Reuse, row: dict) -> bool:
    """By the guards alone. The judge refuses some more."""
    a, b, answer = row["a"], row["b"], json.dumps(row["answer"]).encode()
    vector = (await matcher.read(KEY.audience, a)).vector
    entry = Entry(digest(a), KEY, a, answer, (), "", 0, 0, "", vector)
    if row["kind"] == "language" and len({detect_language(t, (), "en") for t in (a, b)}) == 2:
        return True
    return names_differ(a, b) or languages_differ(a, b) or await reuse.echoes(entry, b)


async def refuses_text(matcher: Matcher, reuse: Reuse, row: dict) -> bool:
    text = row["text"]
    if row["role"] == "system":
        return await reuse.works_on_wording(key_of(Question("?", context=text), "en"), text)
    if row["role"] == "answer":
        return await reuse.states_records(KEY.audience, json.dumps(text).encode())
    kinds = (await matcher.read(KEY.audience, text)).kinds
    if row["label"] == "ordinary":
        return bool(kinds)
    # The personal set's other questions were not labelled for the other kinds.
    return (row["label"] if row["label"] in KINDS else "personal") in kinds


async def main(banking77: Path | None) -> None:
    models, refused = load_models(ModelSettings()), defaultdict(list)
    matcher = Matcher(models.embedder, models.judge, deadline=600, queue=8)
    reuse = Reuse(matcher)
    for row in shipped_rows("kinds/reuse-test"):
        refused[f"pair: {row['kind']}", row["lang"]].append(await refuses_pair(matcher, reuse, row))
    personal = [
        {**r, "text": r["query"], "role": "question"} for r in shipped_rows("personal/test")
    ]
    for row in [*shipped_rows("kinds/test"), *personal]:
        name = f"{row['role']}: {row['label']}"
        refused[name, row["lang"]].append(await refuses_text(matcher, reuse, row))
    for row in random.Random(0).sample(read_rows(banking77), 2_000) if banking77 else ():
        kinds = (await matcher.read(KEY.audience, row["text"])).kinds
        refused["Banking77", "en"].append(bool(kinds))
        refused["Banking77, plain backend", "en"].append(bool(kinds - {"personal"}))
    for (name, language), verdicts in sorted(refused.items()):
        share = sum(verdicts) / len(verdicts)
        print(f"{name}, {language}: refused {sum(verdicts)} of {len(verdicts)} ({share:.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--banking77", type=Path, metavar="FILE")
    asyncio.run(main(**vars(parser.parse_args())))
