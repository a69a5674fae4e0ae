"""Runs a question log through the real cache: look up each request, and store it on a miss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

from cache_service.core.feedback import pair_of
from cache_service.core.policy import Mode, Thresholds
from cache_service.tuning.files.inputs import Request
from cache_service.tuning.measure.bench import Bench, progress
from cache_service.tuning.measure.figures import FORMAT, LISTED, Figures, rate
from cache_service.tuning.measure.scores import log_odds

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


async def replay(bench: Bench, log: Sequence[Request], mode: Mode = "semantic") -> list[Outcome]:
    key = bench.run_key("replay", mode, [(asdict(item.question), item.time) for item in log])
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
                stored = await bench.store(service, question, place)
                places[stored.entry_id] = place
            judged = [
                (places[candidate.entry_id], candidate.confidence)
                for candidate in result.candidates
                if candidate.confidence is not None and candidate.reason != "exact"
            ]
            confidence = result.match.confidence if result.match else None
            outcomes.append(
                Outcome(result.reason.value, result.language, result.answer, confidence, judged)
            )
    bench.memo.put(key, outcomes)
    return outcomes


def summarise(
    log: Sequence[Request],
    outcomes: Sequence[Outcome],
    exact_only: Sequence[Outcome],
    cost: float | None,
) -> Figures:
    """`cost` is the price of a request that has none in the log."""
    everything = range(len(log))
    edges = sorted({len(log) * step // _PERIODS for step in range(_PERIODS + 1)})
    wrong: list[Figures] = [
        {
            "a": log[outcome.source].question.query,
            "b": request.question.query,
            "labels": [log[outcome.source].label, request.label],
            "language": outcome.language,
            "confidence": outcome.confidence,
        }
        for request, outcome in zip(log, outcomes, strict=True)
        if outcome.source is not None and _is_wrong(request, log[outcome.source])
    ]
    return {
        "format": FORMAT,
        **_totals(log, outcomes, everything, cost),
        "baselines": {"exact_only": _totals(log, exact_only, everything, cost)},
        "reasons": dict(Counter(outcome.reason for outcome in outcomes).most_common()),
        "over_time": [
            {"first": start + 1, "last": end, "time": _moment(log[start].time)}
            | _totals(log, outcomes, range(start, end), cost)
            for start, end in pairwise(edges)
        ],
        "worst_wrong_hits": sorted(wrong, key=lambda hit: -hit["confidence"])[:LISTED],
    }


def _moment(time: float | None) -> str | None:
    return None if time is None else datetime.fromtimestamp(time, UTC).isoformat(timespec="seconds")


def _is_wrong(request: Request, source: Request) -> bool | None:
    """None unless both have a label."""
    return None if None in (request.label, source.label) else request.label != source.label


def _totals(
    log: Sequence[Request], outcomes: Sequence[Outcome], places: range, cost: float | None
) -> Figures:
    prices = {i: cost if log[i].cost is None else log[i].cost for i in places}
    priced = any(price is not None for price in prices.values())
    labelled = any(log[i].label is not None for i in places)
    wrong = {
        i: _is_wrong(log[i], log[source])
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
