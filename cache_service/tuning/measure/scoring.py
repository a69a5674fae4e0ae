"""Scores pairs with the real cache: stores one question alone, and looks up the other."""

from collections.abc import Sequence
from dataclasses import astuple

from cache_service.cache.keys import key_for
from cache_service.matching.matcher import similarity
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.measure.bench import Bench, progress
from cache_service.tuning.measure.scores import Score, Scored
from cache_service.wiring import Service


async def score_pairs(bench: Bench, pairs: Sequence[Pair]) -> list[Scored]:
    """Each score is kept as it is made. If all are known already, no model is loaded."""
    detection = (bench.rules.languages, bench.rules.default_language)
    keys = [bench.key(pair.a, pair.b, pair.lang or detection) for pair in pairs]
    scores = {key: Score(*known) for key in keys if (known := bench.memo.get(key))}
    missing = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in scores}
    if missing:
        async with bench.service() as service:
            for key, pair in progress(list(missing.items()), "Scoring pairs"):
                scores[key] = await _score(bench, service, pair, partition=key)
                bench.memo.put(key, astuple(scores[key]))
    return [Scored(pair, scores[key]) for key, pair in zip(keys, pairs, strict=True)]


async def _score(bench: Bench, service: Service, pair: Pair, partition: str) -> Score:
    a, b = (bench.question(text, pair.lang, [partition]) for text in (pair.a, pair.b))
    kept = await bench.store(service, a, 0)
    result = await bench.lookup(service, b)
    stored, asked = key_for(service, a).audience, key_for(service, b).audience
    # The lookup reports no cosine below its candidate floor, and the baseline needs them all.
    first = (await service.matcher.read(stored, a.query)).vector
    second = (await service.matcher.read(asked, b.query)).vector
    cosine = similarity(first, second) if first and second else None
    confidence = result.candidates[0].confidence if result.candidates else None
    reason: str = result.reason if kept.stored else kept.reason
    if stored.language != asked.language:
        reason = "different_language"
    elif confidence is not None and reason != "exact":
        # Whether it was served depends on the threshold, which is no part of a score.
        reason = "judged"
    return Score(result.language, str(reason), cosine, confidence)
