"""A random sample of the review queue, and the false-hit estimate that rests on it alone.

People report the hits that look wrong, so their feedback says nothing about the rate. Here the
service draws each item, and only a verdict that bears the draw's ticket is counted.
"""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass

from cache_service.console.counts import count_name, live
from cache_service.core.feedback import REVIEW_LIFETIME, Feedback, Review, pair_of
from cache_service.core.question import digest


def item_id(item: Review | Feedback) -> str:
    return digest(pair_of(item.stored_query, item.query), astuple(item.audience))


@dataclass(frozen=True, slots=True)
class Estimate:
    judged: int
    wrong: int
    rate: float | None
    interval: tuple[float, float]
    """Two-sided, at 95%."""


class Sample:
    """Keys with different scopes draw from different queues, so each set has its own sample."""

    def __init__(
        self, counts: Mapping[str, int], scopes: frozenset[str] | None, secret: str, now: float
    ) -> None:
        self._kind = "sample-" + digest(None if scopes is None else sorted(scopes))[:16]
        self._secret = secret
        self._now = now
        self._counts = counts
        verdicts = [parts for parts, _ in live(counts, self._kind, now)]
        self._judged = {item for item, _ in verdicts}
        self._wrong = {item for item, verdict in verdicts if verdict == "wrong"}

    def ticket(self, item: str) -> str:
        """An item's lot in this draw. Each verdict casts all lots anew; asking again does not."""
        return digest(self._secret, self._kind, len(self._judged), item)

    def draw(self, items: Iterable[str]) -> str | None:
        """Items with feedback stay in the draw: leaving them out would hide the wrong ones."""
        return min(set(items) - self._judged, key=self.ticket, default=None)

    def verdict_on(self, item: str) -> bool | None:
        return item not in self._wrong if item in self._judged else None

    def names_of(self, item: str) -> list[str]:
        """The counts that hold an item's verdict."""
        return [name for name in self._counts if f":{self._kind}:{item}:" in name]

    def count_for(self, item: str, *, correct: bool) -> dict[str, int]:
        verdict = "right" if correct else "wrong"
        return {count_name(int(self._now + REVIEW_LIFETIME), self._kind, item, verdict): 1}

    def estimate(self) -> Estimate:
        judged, wrong = len(self._judged), len(self._wrong)
        if not judged:
            return Estimate(0, 0, None, (0.0, 1.0))
        # SciPy is slow to import, and most processes never get here.
        from cache_service.tuning.measure.bounds import interval

        return Estimate(judged, wrong, wrong / judged, interval(wrong, judged))
