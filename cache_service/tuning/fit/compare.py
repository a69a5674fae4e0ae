"""Says whether a newly fitted judge is better than the one in use, on pairs that neither saw."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

_WRONG = 0.02
_RESAMPLES = 500
_SURE = 0.9


class Outcome(NamedTuple):
    """One held-out pair, and each judge's confidence in it."""

    group: str
    same: bool
    current: float
    fitted: float


@dataclass(frozen=True, slots=True)
class Comparison:
    same: int
    traps: int
    current: float
    """The share of same-answer pairs served, at the loosest threshold within `_WRONG`."""
    fitted: float
    ahead: float
    """The share of resamples in which the fitted judge serves more."""

    @property
    def adopt(self) -> bool:
        return self.ahead >= _SURE

    def __str__(self) -> str:
        return (
            f"Held out: {self.same:,} same-answer pairs and {self.traps:,} traps.\n"
            f"Served with at most {_WRONG:.0%} of the traps: {self.current:.1%} by the current "
            f"judge, {self.fitted:.1%} by the new one.\n"
            f"The new one is ahead in {self.ahead:.0%} of resamples; adopting takes {_SURE:.0%}."
        )


def compare(outcomes: Sequence[Outcome]) -> Comparison:
    """Whole groups are resampled, since pairs that share a question rise and fall together."""
    by_group = defaultdict[str, list[Outcome]](list)
    for outcome in outcomes:
        by_group[outcome.group].append(outcome)
    random, groups, wins = Random(0), list(by_group.values()), 0
    for _ in range(_RESAMPLES):
        drawn = random.choices(groups, k=len(groups))
        current, fitted = _served([outcome for group in drawn for outcome in group])
        # One group resamples only to itself, which shows nothing.
        wins += fitted > current and len(groups) > 1
    same = sum(outcome.same for outcome in outcomes)
    return Comparison(same, len(outcomes) - same, *_served(outcomes), wins / _RESAMPLES)


def _served(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    return (
        _served_within_limit([(outcome.current, outcome.same) for outcome in outcomes]),
        _served_within_limit([(outcome.fitted, outcome.same) for outcome in outcomes]),
    )


def _served_within_limit(scored: Sequence[tuple[float, bool]]) -> float:
    traps = sorted((confidence for confidence, same in scored if not same), reverse=True)
    wanted = [confidence for confidence, same in scored if same]
    if not traps or not wanted:
        return 0.0
    return sum(confidence > traps[int(_WRONG * len(traps))] for confidence in wanted) / len(wanted)
