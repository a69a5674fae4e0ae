"""Whether a far neighbour is worth the judge's time.

In a full cache nearly every question has neighbours, and judging them is most of what a miss costs.
"""

from cache_service.matching.spelling import shared_spelling

_CLOSE = 0.6
_ENOUGH = 0.6
"""Chosen on the calibration sets. It costs about a point of served paraphrases."""


def is_promising(stored: str, query: str, cosine: float, lead: float) -> bool:
    """A far paraphrase still shares some spelling, or has a `lead` over the nearest other."""
    return cosine >= _CLOSE or cosine + lead + shared_spelling(stored, query) >= _ENOUGH
