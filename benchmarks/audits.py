"""How often the audits' comparison of two answers errs. docs/referee.md has the figures.

Usage: python -m benchmarks.audits [TOPICS.jsonl ...]
"""

import asyncio
import json
import sys
from collections import Counter
from itertools import permutations
from pathlib import Path

from cache_service.core.question import Audience
from cache_service.matching.comparison import differ
from cache_service.matching.matcher import Matcher
from cache_service.settings.models import ModelSettings
from cache_service.wiring import load_models

HELD_OUT = Path(__file__).parents[1] / "evalsets/topics/outside.jsonl"


async def measure(matcher: Matcher, topics: list[dict]) -> None:
    counts = Counter()
    for topic in topics:
        audience, answers = Audience("default", (), None, topic["lang"]), topic["answers"]
        stored = [("right", a) for a in answers] + [("wrong", t["answer"]) for t in topic["traps"]]
        for kind, served in stored:
            fresh = [answer for answer in answers if answer is not served]
            once = [await differ(matcher, audience, served, answer) for answer in fresh]
            twice = [first and second for first, second in permutations(once, 2)]
            for asked, verdicts in (("once", once), ("twice", twice)):
                for language in ("all", topic["lang"]):
                    counts.update((asked, language, kind, verdict) for verdict in verdicts)
    for group in sorted({key[:3] for key in counts}):
        same, different, unclear = (counts[*group, verdict] for verdict in (False, True, None))
        print(
            f"{' '.join(group)}: {different / (same + different):.1%} of {same + different:,} "
            f"called different; {unclear:,} more unclear"
        )


def main() -> None:
    files = [*map(Path, sys.argv[1:])] or [HELD_OUT]
    topics = [json.loads(line) for file in files for line in file.read_text("utf-8").splitlines()]
    models = load_models(ModelSettings())
    matcher = Matcher(models.embedder, models.judge, deadline=600, queue=8)
    try:
        asyncio.run(measure(matcher, topics))
    finally:
        matcher.close()


if __name__ == "__main__":
    main()
