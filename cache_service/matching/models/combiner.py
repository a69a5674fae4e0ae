"""Turns the judge's opinions of a pair, and cheaper signals, into one calibrated confidence.

The judge has two opinions, as log-odds: from its early exit, and from all its layers. The second
costs time, so it is asked for only if the pair is in doubt. Doubt does not depend on any
threshold, so neither does a confidence.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

_DOUBT = (0.2, 0.97)
"""The confidences at which a further opinion is asked for. Chosen on the calibration sets."""
_HOPELESS = 0.02
_MAX_COSINE = 0.99


class Likeness(NamedTuple):
    cosine: float | None
    spelling: float


class Combiner(BaseModel):
    """A logistic regression for each number of opinions."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    embedder: str
    """The identity of the embedder whose cosines it knows."""
    usual_cosine: float
    """Stands in where a pair has no cosine from that embedder."""
    weights: tuple[tuple[float, ...], ...]

    def confidence(self, opinions: Iterable[float], likeness: Likeness) -> float:
        if likeness.cosine is None:
            likeness = likeness._replace(cosine=self.usual_cosine)
        heard, confidence = [], 0.0
        for weights, opinion in zip(self.weights, opinions, strict=True):
            heard.append(opinion)
            terms = zip(weights, signals(heard, likeness), strict=True)
            confidence = _probability(sum(weight * signal for weight, signal in terms))
            if not _DOUBT[0] < confidence < _DOUBT[1]:
                break
        return confidence


def signals(opinions: Sequence[float], likeness: Likeness) -> list[float]:
    """What the weights apply to, in their order."""
    distance = 1 - min(likeness.cosine or 0.0, _MAX_COSINE)
    return [1.0, -math.log(distance), likeness.spelling, *opinions]


def combine(combiner: Combiner | None, opinions: Iterable[float], likeness: Likeness) -> float:
    """A judge with no combiner is as confident as its less sure direction."""
    if combiner:
        return combiner.confidence(opinions, likeness)
    confidence = 1.0
    for opinion in opinions:
        if (confidence := min(confidence, _probability(opinion))) < _HOPELESS:
            break
    return confidence


def _probability(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
