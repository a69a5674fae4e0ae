"""Exact binomial (Clopper-Pearson) bounds, and the threshold search that rests on them."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import betaincinv

CONFIDENCE = 0.95

GRID = tuple(round(1 / (1 + math.exp(-step / 20)), 9) for step in range(280, -61, -1))
"""The thresholds tried, strictest first: log-odds from 14 to -3. They never depend on the data."""


def upper_bound(count: int, total: int, confidence: float = CONFIDENCE) -> float:
    """The true rate is at most this, at that one-sided confidence."""
    return 1.0 if count == total else float(betaincinv(count + 1, total - count, confidence))


def interval(count: int, total: int) -> tuple[float, float]:
    """The two-sided interval for a rate."""
    side = (1 + CONFIDENCE) / 2
    return 1 - upper_bound(total - count, total, side), upper_bound(count, total, side)


def traps_needed(limit: float) -> int:
    """The fewest traps that can certify `limit`, which they do only if none is served."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log1p(-limit))


@cache
def false_hits_allowed(traps: int, limit: float) -> int:
    """The most false hits among `traps` that still certify `limit`, or -1 if none would."""
    return bisect_right(range(traps + 1), limit, key=lambda count: upper_bound(count, traps)) - 1


def loosest_threshold(levels: Sequence[float], limit: float) -> float | None:
    """The loosest threshold that the traps at these levels certify, if there is one.

    Fixed-sequence testing: go down the grid and stop at the first failure. To end on a threshold
    that is truly over the limit, the first such must have passed, and the chance of that is at most
    5%. So trying many thresholds needs no correction.
    """
    allowed = false_hits_allowed(len(levels), limit)
    served = len(levels) - np.searchsorted(np.sort(levels), GRID)
    # `served` only grows along the grid, so those that pass come first.
    passed = int(np.count_nonzero(served <= allowed))
    return GRID[passed - 1] if passed else None
