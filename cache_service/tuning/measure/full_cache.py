"""Evaluates with every stored question in the cache at once, which offers more near misses."""

from collections import Counter
from collections.abc import Sequence

from cache_service.core.feedback import pair_of
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.measure.bench import Bench, progress
from cache_service.tuning.measure.figures import Figures, rate

_Text = tuple[str, str | None]
"""A question and its language."""
_Hit = tuple[int, str, float] | None
"""Which stored question was served, by which tier, and with what confidence."""


async def evaluate_full_cache(bench: Bench, pairs: Sequence[Pair]) -> Figures:
    stored = list(dict.fromkeys((pair.a, pair.lang) for pair in pairs))
    asked = list(dict.fromkeys((pair.b, pair.lang) for pair in pairs))
    key = bench.run_key("full cache", stored, asked)
    if (hits := bench.memo.get(key)) is None:
        hits = await _run(bench, stored, asked)
        bench.memo.put(key, hits)
    return _count(pairs, stored, asked, hits)


async def _run(bench: Bench, stored: Sequence[_Text], asked: Sequence[_Text]) -> list[_Hit]:
    hits: list[_Hit] = []
    async with bench.service() as service:
        for number, text in enumerate(progress(stored, "Filling the cache")):
            await bench.store(service, bench.question(*text), number)
        for text in progress(asked, "Looking up"):
            result = await bench.lookup(service, bench.question(*text))
            match = result.match
            hits.append((result.answer, match.kind, match.confidence) if match else None)
    return hits


def _count(
    pairs: Sequence[Pair], stored: Sequence[_Text], asked: Sequence[_Text], hits: Sequence[_Hit]
) -> Figures:
    # Traps come last, so that a pair labelled both ways is one.
    labels = {pair_of(p.a, p.b): p.same for p in sorted(pairs, key=lambda p: not p.same)}
    answerable = {(pair.b, pair.lang) for pair in pairs if pair.same}
    found: dict[bool | None, list[Figures]] = {True: [], False: [], None: []}
    answered = Counter[bool | None]()
    for (query, language), hit in zip(asked, hits, strict=True):
        if hit:
            number, tier, confidence = hit
            source = stored[number][0]
            # A `b` may be stored itself, as the `a` of another pair; its own answer is right.
            label = labels.get(pair_of(source, query), True if tier == "exact" else None)
            found[label].append(
                {"a": source, "b": query, "language": language, "confidence": confidence}
            )
            answered[label] += (query, language) in answerable
    wrong, unlabelled = len(found[False]), len(found[None])
    return {
        "stored": len(stored),
        "lookups": len(asked),
        "right": len(found[True]),
        "wrong": wrong,
        "unlabelled": unlabelled,
        **rate("hit_rate", answered[True], len(answerable)),
        **rate("wrong_per_lookup", wrong, len(asked)),
        **rate("wrong_or_unlabelled_per_lookup", wrong + unlabelled, len(asked)),
        "wrong_hits": sorted(found[False], key=lambda hit: -hit["confidence"]),
        "unlabelled_hits": sorted(found[None], key=lambda hit: hit["confidence"]),
    }
