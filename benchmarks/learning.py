"""How many more questions hit as the cache sees more of them. docs/quality.md has the method.

Usage: python -m benchmarks.learning topics [--set NAME]
       python -m benchmarks.learning growth|banking77 --file FILE
"""

import argparse
import asyncio
import json
import random
import tempfile
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

from benchmarks.support import read_rows
from cache_service import Cache, Question, open_cache
from cache_service.tuning.files.topics import shipped_topics

ANSWERS = Path(__file__).with_name("banking77-answers.json")
TTL = 86_400


def question(query: str, partition: str, language: str) -> Question:
    """With a user and a ttl, so that questions about one's own card or order take part."""
    return Question(query, user="one", language=language, context=[partition])


async def topics(cache: Cache, rows: list[dict], variants: int) -> Counter:
    """Store ten wordings of every topic, then ask its last four, and four of its traps."""
    name, counts = str(variants), Counter()
    for row in rows:
        for number, query in enumerate(row["wordings"][:10]):
            answer = row["answers"][number % variants]
            await cache.store(question(query, name, row["lang"]), answer, ttl=TTL)
    for row in rows:
        traps = [
            trap["wordings"][at % len(trap["wordings"])] for at, trap in enumerate(row["traps"])
        ]
        for query, is_trap in [(q, False) for q in row["wordings"][-4:]] + [
            (q, True) for q in traps[:4]
        ]:
            found = await cache.lookup(question(query, name, row["lang"]))
            right = not is_trap and found.answer in row["answers"]
            counts[row["lang"], "right" if right else "wrong" if found.hit else "miss"] += 1
            counts[row["lang"], "lookups"] += 1
    return counts


def show(title: str, counts: Counter) -> None:
    for language in sorted({language for language, _ in counts}):
        right, wrong, lookups = (counts[language, what] for what in ("right", "wrong", "lookups"))
        print(
            f"{title}, {language}: {2 * right / lookups:.1%} of {lookups // 2} wordings served, "
            f"{wrong / lookups:.1%} of {lookups} lookups wrong",
            flush=True,
        )


async def banking77(cache: Cache, path: Path, total: int) -> None:
    draw, answers, counts = random.Random(0), json.loads(ANSWERS.read_bytes()), Counter()
    for number, row in enumerate(draw.sample(read_rows(path), total), 1):
        asked, fitting = question(row["text"], "bank", "en"), answers[row["intent"]]
        found = await cache.lookup(asked)
        counts.update([str(found.reason), "right" if found.answer in fitting else "other"])
        if not found.hit:
            await cache.store(asked, draw.choice(fitting), ttl=TTL)
        if number % 1_000 == 0:
            hits, right = counts["exact"] + counts["semantic"], counts.pop("right", 0)
            del counts["other"]
            print(
                f"Up to {number}: {hits / 1_000:.1%} hit, {right / max(hits, 1):.1%} right;",
                dict(counts),
                flush=True,
            )
            counts.clear()


async def growth(cache: Cache, path: Path) -> None:
    """Store more and more of each intent's questions, and each time ask the same four others."""
    draw, answers, texts = random.Random(0), json.loads(ANSWERS.read_bytes()), defaultdict(list)
    for row in draw.sample(rows := read_rows(path), len(rows)):
        texts[row["intent"]].append(question(row["text"], "bank", "en"))
    for before, stored in pairwise((0, 1, 3, 6, 10, 25, 50)):
        for intent, questions in texts.items():
            for one in questions[before:stored]:
                await cache.store(one, draw.choice(answers[intent]), ttl=TTL)
        counts = Counter()
        for intent, questions in texts.items():
            for found in [await cache.lookup(one) for one in questions[-4:]]:
                counts[found.answer in answers[intent] if found.hit else None] += 1
        right, wrong = (counts[kind] / counts.total() for kind in (True, False))
        print(f"{stored} stored: {right:.1%} served, {wrong:.1%} wrong", flush=True)


async def main(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "cache.toml"
        config.write_text("[models]\ndeadline = 600")
        async with open_cache(config, data_dir=folder) as cache:
            if options.part == "banking77":
                await banking77(cache, options.file, options.questions)
            elif options.part == "growth":
                await growth(cache, options.file)
            else:
                rows = [one.model_dump() for one in shipped_topics(options.set) if one.answers]
                show("Ten wordings, one answer", await topics(cache, rows, 1))
                show("Ten wordings, four answers", await topics(cache, rows, 4))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["topics", "growth", "banking77"])
    parser.add_argument("--set", default="test", choices=["calibration", "test", "outside"])
    parser.add_argument("--file", type=Path, help="Banking77, with `text` and `intent`")
    parser.add_argument("--questions", type=int, default=3_000)
    asyncio.run(main(parser.parse_args()))
