"""How the judge's verdicts and a candidate's witnesses become one confidence.

A witness is a neighbour whose answer says the same as the candidate's, and a rival is one whose
answer differs. With no witness, the confidence is the judge's own.
"""

import math
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TypeVar

T = TypeVar("T")

_MAX_RIVALS = 5
_RIVAL_RATIO, _RIVAL_GAP = 3, 0.15
_VOTE_SPREAD = 0.05
_VERDICT_SPREAD = 0.3
"""A neighbour that is this much less near counts for about a third as much."""
_QUORUM = 3
_BONUS = 1.5
"""The most that witnesses add to the judge's log-odds. Chosen on the calibration topics."""
_DOUBT = (-5.0, 1.0)
"""Within this much of the threshold, in log-odds, a further witness is judged."""
DECISIVE = 0.5
"""An answer with this much support is the question's topic. If it fails, none further is tried."""


def witnesses_of(neighbours: Sequence[T], agree: Callable[[T, T], bool | None]) -> dict[T, list[T]]:
    """`agree` gives None for answers that are unlike but do not conflict.

    Two wordings of one answer can share few words, so such a neighbour is a witness too if it
    agrees with half of the plain witnesses, and with two at least: one may be about both subjects.
    """
    known: dict[T, dict[T, bool | None]] = {one: {} for one in neighbours}
    for a, b in combinations(neighbours, 2):
        known[a][b] = known[b][a] = agree(a, b)
    plain = {one: {other for other in known[one] if known[one][other]} for one in known}
    return {
        one: [
            other
            for other, agrees in known[one].items()
            if agrees or (agrees is None and len(own & plain[other]) >= max(2, len(own) / 2))
        ]
        for one, own in plain.items()
    }


def standing(candidate: float, witnesses: Sequence[float]) -> float:
    """Candidates are weighed in this order: by their own nearness, and their answer's votes."""
    votes = [_weight(near, _VOTE_SPREAD) for near in (candidate, *witnesses)]
    return votes[0] * sum(votes)


def rival_floor(cosine: float) -> float:
    """Neighbours above this are about as near as a candidate with that cosine."""
    return max(1 - _RIVAL_RATIO * (1 - cosine), cosine - _RIVAL_GAP)


def is_crowded(rivals: int, support: float) -> bool:
    """A threshold bounds the judge's errors on one pair, and many rivals are many chances."""
    return rivals > _MAX_RIVALS and not support


def support(candidate: float, witnesses: Sequence[float], rivals: Sequence[float]) -> float:
    """From 0 to 1, given each neighbour's nearness. It is 0 unless the answer has most votes."""
    own, others = (
        sum(_weight(near, _VOTE_SPREAD) for near in side)
        for side in ([candidate, *witnesses], rivals)
    )
    return max(0.0, (own - others) / (own + others)) * min(1.0, len(witnesses) / _QUORUM)


def confidence(verdicts: Sequence[tuple[float, float]], support: float) -> float:
    """`verdicts` has the nearness and the judge's confidence for the candidate and some witnesses.

    The best verdict alone would give a trap several chances, and their mean would let one odd
    wording spoil a good match. Halfway between the two served most at equal wrong hits.
    """
    if len(verdicts) == 1 and not support:
        return verdicts[0][1]
    weighted = [(_weight(near, _VERDICT_SPREAD), log_odds(judged)) for near, judged in verdicts]
    mean = sum(weight * odds for weight, odds in weighted) / sum(weight for weight, _ in weighted)
    return 1 / (1 + math.exp(-(mean + max(odds for _, odds in weighted)) / 2 - _BONUS * support))


def is_settled(confidence: float, threshold: float) -> bool:
    return not _DOUBT[0] < log_odds(confidence) - log_odds(threshold) < _DOUBT[1]


def _weight(nearness: float, spread: float) -> float:
    return math.exp(nearness / spread)


def log_odds(probability: float) -> float:
    """Confidences crowd near 0 and 1; this spreads them out."""
    clipped = min(max(probability, 1e-7), 1 - 1e-7)
    return math.log(clipped / (1 - clipped))
