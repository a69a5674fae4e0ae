"""Traffic over time: how it is divided into periods, and what is shown of each."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from cache_service.console.counts import count_name, live
from cache_service.core.reasons import Reason
from cache_service.telemetry.metrics import LOOKUP_BUCKETS, NANO, Metrics

Window = Literal["hour", "day", "month"]

_PERIODS: dict[Window, tuple[int, int]] = {
    "hour": (60, 60),
    "day": (3_600, 24),
    "month": (86_400, 30),
}
"""The seconds in each of a window's periods, and how many it has."""


@dataclass(frozen=True, slots=True)
class Period:
    start: int
    lookups: int
    exact: int
    semantic: int
    misses: dict[str, int]
    median: float | None
    p95: float | None
    spent: float
    saved_by_responses: float
    saved_by_prompts: float


def totals_of(metrics: Metrics) -> dict[str, Counter[str]]:
    """This process's running totals by tenant. Reading its metrics costs a hit nothing."""
    totals = defaultdict[str, Counter[str]](Counter)
    for metric, suffix, label, scale in (
        (metrics.lookups, "_total", "reason", 1),
        (metrics.lookup_seconds, "_bucket", "le", 1),
        (metrics.proxy_dollars, "_total", "account", NANO),
    ):
        for family in metric.collect():
            for sample in family.samples:
                if sample.name.endswith(suffix):
                    field = f"{label}={sample.labels[label]}"
                    totals[sample.labels["tenant"]][field] += round(sample.value * scale)
    return totals


def counts_for(growth: Mapping[str, int], now: float) -> dict[str, int]:
    """What to add to the ledger's totals: the growth, in the current period of each window."""
    counts = {}
    for window, (seconds, number) in _PERIODS.items():
        start = int(now // seconds * seconds)
        for field, count in growth.items():
            counts[count_name(start + seconds * number, window, start, field)] = count
    return counts


def periods_of(
    counts: Mapping[str, int], window: Window, now: float
) -> tuple[Period, list[Period]]:
    """The window as a whole, and its periods, oldest first."""
    seconds, number = _PERIODS[window]
    last = int(now // seconds * seconds)
    fields = {last - seconds * back: Counter[str]() for back in reversed(range(number))}
    whole = Counter[str]()
    for (start, field), count in live(counts, window, now):
        # A replica whose clock runs ahead may have begun the next period.
        fields[min(int(start), last)][field] += count
        whole[field] += count
    return _period(min(fields), whole), [_period(*item) for item in fields.items()]


def _period(start: int, fields: Counter[str]) -> Period:
    reasons = {r.value: count for r in Reason if (count := fields[f"reason={r}"])}
    return Period(
        start=start,
        lookups=sum(reasons.values()),
        exact=reasons.pop(Reason.EXACT, 0),
        semantic=reasons.pop(Reason.SEMANTIC, 0),
        misses=reasons,
        median=_quantile(fields, 0.5),
        p95=_quantile(fields, 0.95),
        spent=fields["account=spent"] / NANO,
        saved_by_responses=fields["account=saved"] / NANO,
        saved_by_prompts=(fields["account=prompt"] - fields["account=prompt_extra"]) / NANO,
    )


def _quantile(fields: Counter[str], share: float) -> float | None:
    """Interpolated within its bucket, as Prometheus would."""
    if not (rank := share * fields["le=+Inf"]):
        return None
    floor, below = 0.0, 0
    for bound in map(float, LOOKUP_BUCKETS):
        if (within := fields[f"le={bound}"]) >= rank:
            return floor + (bound - floor) * (rank - below) / (within - below)
        floor, below = bound, within
    return floor
