"""Runs a question log through the real cache: look up each request, and store it on a miss."""

import json
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from cache_service.cache.keys import key_for
from cache_service.core.answers import text_of
from cache_service.core.evidence import log_odds
from cache_service.core.feedback import pair_of
from cache_service.core.policy import Mode, Thresholds
from cache_service.core.text import normalise
from cache_service.matching.comparison import differ
from cache_service.storage.index.memory import MemoryIndex
from cache_service.storage.ports import Point
from cache_service.tuning.files.inputs import Request
from cache_service.tuning.measure.bench import Bench, progress
from cache_service.tuning.measure.figures import FORMAT, LISTED, USUAL_COSINE, Figures, rate
from cache_service.wiring import Service

_PERIODS = 10


class Outcome(NamedTuple):
    """What became of one request. Stored requests are named by their place in the log."""

    reason: str
    language: str
    source: int | None
    """The request whose answer was served."""
    confidence: float | None
    judged: list[tuple[int, float]]
    """Each stored request that the judge compared it with, and the confidence."""
    differs: bool | None = None
    """For a hit without labels, whether the answer served differs from its own in the log."""


async def replay(bench: Bench, log: Sequence[Request], mode: Mode = "semantic") -> list[Outcome]:
    """A miss stores the log's answer, so that those which agree are witnesses as in the service."""
    key = _run_key(bench, log, mode)
    if (known := bench.memo.get(key)) is not None:
        return [Outcome(*outcome) for outcome in known]
    outcomes = []
    places: dict[str | None, int] = {}
    now = log[0].time or 0.0
    async with bench.service(mode=mode, bounded=True, clock=lambda: now) as service:
        for place, request in enumerate(progress(log, f"Replaying ({mode})")):
            now = request.time or now
            question = replace(request.question, tenant=bench.tenant)
            result = await bench.lookup(service, question)
            if not result.hit:
                answer = place if request.answer is None else request.answer
                stored = await bench.store(service, question, answer)
                places[stored.entry_id] = place
            judged = [
                (places[candidate.entry_id], candidate.confidence)
                for candidate in result.candidates
                if candidate.confidence is not None and candidate.reason != "exact"
            ]
            confidence = result.match.confidence if result.match else None
            source = places[result.entry_id] if result.hit else None
            differs = source is not None and await answers_differ(
                bench, service, request, log[source]
            )
            outcomes.append(
                Outcome(result.reason.value, result.language, source, confidence, judged, differs)
            )
    bench.memo.put(key, outcomes)
    return outcomes


async def replay_by_cosine(bench: Bench, log: Sequence[Request]) -> list[Outcome]:
    """The usual semantic cache: the same partitions and expiry, but no guard, judge or quota."""
    run_key = _run_key(bench, log, "cosine")
    if (known := bench.memo.get(run_key)) is not None:
        return [Outcome(*outcome) for outcome in known]
    outcomes, stored = [], OrderedDict[str, int]()
    async with bench.service() as service:
        folder = service.settings.storage.data_dir / "cosine"
        index = MemoryIndex(folder, bench.embedder.identity, bench.embedder.width)
        for place, request in enumerate(progress(log, "Replaying (cosine)")):
            born_by = (request.time or 0) - bench.rules.ttl
            while stored and (log[next(iter(stored.values()))].time or 0) <= born_by:
                await index.apply([Point(stored.popitem(last=False)[0], "", None)], None)
            key = key_for(service, replace(request.question, tenant=bench.tenant))
            source = stored.get(key.question)
            if source is None:
                vector = (await service.matcher.read(key.audience, request.question.query)).vector
                if vector and (near := await index.search(key.partition, vector, 1, USUAL_COSINE)):
                    source = stored[near[0]]
                else:
                    stored[key.question] = place
                    await index.apply([Point(key.question, key.partition, vector)], None)
            differs = source is not None and await answers_differ(
                bench, service, request, log[source]
            )
            outcomes.append(Outcome("cosine", key.audience.language, source, None, [], differs))
    bench.memo.put(run_key, outcomes)
    return outcomes


def _run_key(bench: Bench, log: Sequence[Request], mode: str) -> str:
    rows = [(asdict(item.question), item.time, item.answer, item.label is None) for item in log]
    return bench.run_key("replay", mode, rows)


async def answers_differ(
    bench: Bench, service: Service, request: Request, source: Request
) -> bool | None:
    """Whether a hit's two answers differ, where labels do not already say."""
    if None in (request.answer, source.answer) or None not in (request.label, source.label):
        return None
    if normalise(request.question.query) == normalise(source.question.query):
        return False
    audience = key_for(service, replace(request.question, tenant=bench.tenant)).audience
    texts = (text_of(json.dumps(item.answer).encode()) for item in (request, source))
    return await differ(service.matcher, audience, *texts)


def summarise(
    log: Sequence[Request],
    outcomes: Sequence[Outcome],
    baselines: Mapping[str, Sequence[Outcome]],
    cost: float | None,
) -> Figures:
    """`cost` is the price of a request that has none in the log."""
    wrong: list[Figures] = [
        {
            "a": log[outcome.source].question.query,
            "b": request.question.query,
            "labels": [log[outcome.source].label, request.label],
            "language": outcome.language,
            "confidence": outcome.confidence,
        }
        for request, outcome in zip(log, outcomes, strict=True)
        if outcome.source is not None and _is_wrong(request, log[outcome.source], outcome)
    ]
    return {
        "format": FORMAT,
        **_course(log, outcomes, cost),
        "baselines": {name: _course(log, other, cost) for name, other in baselines.items()},
        "reasons": dict(Counter(outcome.reason for outcome in outcomes).most_common()),
        "worst_wrong_hits": sorted(wrong, key=lambda hit: -hit["confidence"])[:LISTED],
    }


def _course(log: Sequence[Request], outcomes: Sequence[Outcome], cost: float | None) -> Figures:
    edges = sorted({len(log) * step // _PERIODS for step in range(_PERIODS + 1)})
    return _totals(log, outcomes, range(len(log)), cost) | {
        "over_time": [
            {"first": start + 1, "last": end, "time": _moment(log[start].time)}
            | _totals(log, outcomes, range(start, end), cost)
            for start, end in pairwise(edges)
        ]
    }


def _moment(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def _is_wrong(request: Request, source: Request, outcome: Outcome) -> bool | None:
    """By the labels if both have one, and else by the answers."""
    return (
        outcome.differs if None in (request.label, source.label) else request.label != source.label
    )


def _totals(
    log: Sequence[Request], outcomes: Sequence[Outcome], places: range, cost: float | None
) -> Figures:
    prices = {i: cost if log[i].cost is None else log[i].cost for i in places}
    priced = any(price is not None for price in prices.values())
    labelled = any((log[i].label, log[i].answer) != (None, None) for i in places)
    wrong = {
        i: _is_wrong(log[i], log[source], outcomes[i])
        for i in places
        if (source := outcomes[i].source) is not None
    }
    verdicts = Counter(wrong.values())
    return {
        "requests": len(places),
        "hits": len(wrong),
        "hit_rate": len(wrong) / len(places),
        "labelled_hits": verdicts[True] + verdicts[False],
        "wrong_hits": verdicts[True] if labelled else None,
        **rate("wrong_per_hit", verdicts[True], verdicts[True] + verdicts[False]),
        "cost": sum(price or 0 for price in prices.values()) if priced else None,
        # A wrong answer is no saving.
        "saved": sum(prices[i] or 0 for i in wrong if not wrong[i]) if priced else None,
    }


def mine(
    log: Sequence[Request], outcomes: Sequence[Outcome], thresholds: Thresholds, count: int
) -> list[Figures]:
    """The distinct pairs that the judge put nearest the threshold, on either side, to label."""
    nearest: dict[str, tuple[float, Figures]] = {}
    for request, outcome in zip(log, outcomes, strict=True):
        for place, confidence in outcome.judged:
            a, b = log[place].question.query, request.question.query
            distance = abs(log_odds(confidence) - log_odds(thresholds.of(outcome.language)))
            # The score is left out, so that it cannot sway whoever labels the pair.
            row = {"a": a, "b": b, "same": None, "lang": outcome.language, "kind": "mined"}
            nearest.setdefault(pair_of(a, b), (distance, row))
    return [row for _, row in sorted(nearest.values(), key=lambda item: item[0])[:count]]
