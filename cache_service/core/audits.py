"""From the counts of audits to a false-hit estimate, and to the threshold that keeps it down."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

DAYS = 7
MIN_AUDITS = 50
"""Fewer than this tighten nothing."""
FALSE_ALARMS, CAUGHT = 0.007, 0.64
"""The shares of right and of wrong answers that an audit calls different, on the fit topics."""
_MOST_FALSE_ALARMS = 0.042
"""The highest share measured, for one author in one language."""

_PREFIX = "audit1:"
_BAND = 0.5
"""Audits are counted by the confidence of their hit, in bands of this much log-odds."""
_Z = 1.96


@dataclass(frozen=True, slots=True)
class Tally:
    day: int
    band: int
    differed: bool
    count: int


@dataclass(frozen=True, slots=True)
class Estimate:
    compared: int
    differed: int

    @property
    def rate(self) -> float | None:
        """Corrected for the comparison's own errors."""
        return _corrected(self.differed / self.compared, FALSE_ALARMS) if self.compared else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%, widened for backends that raise many false alarms, or none."""
        spread = _Z * math.sqrt(
            self.differed * (1 - self.differed / (self.compared or 1)) + _Z**2 / 4
        )
        middle, total = self.differed + _Z**2 / 2, self.compared + _Z**2
        return _corrected((middle - spread) / total, _MOST_FALSE_ALARMS), _corrected(
            (middle + spread) / total, 0
        )


def _corrected(share: float, false_alarms: float) -> float:
    return min(1.0, max(0.0, (share - false_alarms) / (CAUGHT - false_alarms)))


def count_name(now: float, confidence: float, *, differed: bool) -> str:
    clipped = min(max(confidence, 1e-7), 1 - 1e-7)
    band = math.floor(math.log(clipped / (1 - clipped)) / _BAND)
    return f"{_PREFIX}{int(now // 86_400)}:{band}:{int(differed)}"


def read_counts(counts: Mapping[str, int], now: float) -> tuple[list[Tally], list[str]]:
    """Those of the last days, and the names of older ones."""
    recent, old = [], []
    for name in (name for name in counts if name.startswith(_PREFIX)):
        day, band, differed = map(int, name.removeprefix(_PREFIX).split(":"))
        if day > now // 86_400 - DAYS:
            recent.append(Tally(day, band, bool(differed), counts[name]))
        else:
            old.append(name)
    return recent, old


def estimate(tallies: Collection[Tally]) -> Estimate:
    return Estimate(sum(t.count for t in tallies), sum(t.count for t in tallies if t.differed))


def least_confidence(tallies: Collection[Tally], limit: float | None) -> float:
    """The least confident hits are given up, until the audits of the rest meet the limit or are
    too few to say. It depends on the counts alone, so replicas agree and a restart changes nothing.
    """
    least = 0.0
    for band in sorted({tally.band for tally in tallies}):
        rest = estimate([tally for tally in tallies if tally.band >= band])
        if limit is None or rest.compared < MIN_AUDITS or (rest.rate or 0) <= limit:
            break
        least = 1 / (1 + math.exp(-(band + 1) * _BAND))
    return least
