"""Pairs of questions that people have judged, or may wish to."""

from dataclasses import dataclass

from cache_service.core.question import Audience, digest
from cache_service.core.text import normalise

MAX_REVIEWS = 10_000
"""The newest review items kept for each tenant."""

REVIEW_LIFETIME = 30 * 86_400


def pair_of(a: str, b: str) -> str:
    """The identity of two questions, whichever of them was stored."""
    return digest(sorted((normalise(a), normalise(b))))


@dataclass(frozen=True, slots=True)
class Feedback:
    """A caller's word on whether the answer to `stored_query` was right for `query`."""

    audience: Audience
    stored_query: str
    query: str
    correct: bool
    created: float


@dataclass(frozen=True, slots=True)
class Review:
    """A semantic match, kept so that someone can check it. In shadow mode it was not `served`."""

    audience: Audience
    entry_id: str
    stored_query: str
    query: str
    similarity: float
    confidence: float
    served: bool
    created: float
