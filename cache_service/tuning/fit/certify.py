"""Decides which languages are tested together, and what threshold each of them gets."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cache_service.core.feedback import pair_of
from cache_service.core.policy import Thresholds
from cache_service.tuning.measure.bounds import GRID, loosest_threshold, traps_needed, upper_bound
from cache_service.tuning.measure.scores import Score, Scored

STRICTEST = 1.0
"""For languages whose test failed. Any looser threshold is one that their traps did not pass."""


@dataclass(frozen=True, slots=True)
class Certificate:
    """One test. It speaks for its languages together, mixed as its traps were."""

    languages: tuple[str, ...]
    pooled: bool
    traps: int
    threshold: float | None
    """None where the test failed."""
    false_hits: int
    bound: float
    """The upper bound on the false-hit rate at `threshold`, or else at the strictest."""


def distinct_traps(scored: Iterable[Scored]) -> list[Score]:
    """A repeated trap is no new evidence. Of its copies, the one served most easily counts."""
    traps = sorted((item for item in scored if not item.pair.same), key=lambda s: s.score.level)
    return list({pair_of(item.pair.a, item.pair.b): item.score for item in traps}.values())


def certify(scored: Iterable[Scored], limit: float) -> list[Certificate]:
    traps = distinct_traps(scored)
    alone, pool = _group(Counter(trap.language for trap in traps), traps_needed(limit))
    tests = [_test([language], traps, limit, pooled=False) for language in alone]
    return [*tests, _test(pool, traps, limit, pooled=True)] if pool else tests


def _group(counts: Mapping[str, int], needed: int) -> tuple[list[str], list[str]]:
    """The languages tested alone, and the pool. Looking at scores here would void the bound."""
    by_size = sorted(counts, key=lambda language: (-counts[language], language))
    alone = [language for language in by_size if counts[language] >= needed]
    pool = by_size[len(alone) :]
    if alone and 0 < sum(counts[language] for language in pool) < needed:
        # The smallest joins the pool outright: lending only its traps would certify a mix of
        # traffic that the pooled threshold never meets.
        pool.insert(0, alone.pop())
    return alone, pool


def _test(languages: list[str], traps: Sequence[Score], limit: float, pooled: bool) -> Certificate:
    levels = [trap.level for trap in traps if trap.language in languages]
    threshold = loosest_threshold(levels, limit)
    served = sum(level >= (threshold or GRID[0]) for level in levels)
    bound = upper_bound(served, len(levels))
    return Certificate(tuple(languages), pooled, len(levels), threshold, served, bound)


def thresholds_of(certificates: Sequence[Certificate], before: Thresholds) -> Thresholds | None:
    """The thresholds to put in force, or None if nothing was certified.

    Every tested language is listed, so that none falls back on a threshold it was not tested at.
    Nothing was shown of the others, so none of them gets a looser one.
    """
    passed = [test.threshold for test in certificates if test.threshold is not None]
    if not passed:
        return None
    tested = {tag: test.threshold or STRICTEST for test in certificates for tag in test.languages}
    pooled = max(before.pooled, *passed)
    return Thresholds(pooled, {**before.languages, **tested})
