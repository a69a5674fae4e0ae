"""What the cache made of a pair, in a form that holds for every threshold."""

import math
from dataclasses import dataclass

from cache_service.core.policy import Thresholds
from cache_service.tuning.files.pairs import Pair


@dataclass(frozen=True, slots=True)
class Score:
    language: str
    reason: str
    """`exact`, `judged`, or why the pair never reached the judge."""
    similarity: float | None
    confidence: float | None

    @property
    def exact(self) -> bool:
        return self.reason == "exact"

    @property
    def level(self) -> float:
        """The pair is served at every threshold up to this."""
        return self._served_up_to(self.confidence)

    @property
    def cosine_level(self) -> float:
        """The same, for a cache that decides by cosine alone."""
        return self._served_up_to(self.similarity)

    def _served_up_to(self, value: float | None) -> float:
        return math.inf if self.exact else -math.inf if value is None else value

    def served(self, thresholds: Thresholds) -> bool:
        return self.level >= thresholds.of(self.language)


@dataclass(frozen=True, slots=True)
class Scored:
    pair: Pair
    score: Score
