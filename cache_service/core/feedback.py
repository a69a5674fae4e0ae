"""Pairs of questions that people have judged, or may wish to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cache_service.core.question import Audience, digest
from cache_service.core.text import normalise

MAX_REVIEWS = 10_000
"""The newest review items kept for each tenant."""

MAX_OBJECTIONS = 32
"""The newest reports on one stored question that also stop their rewordings."""

MAX_FEEDBACK_BYTES = 16 << 20
"""Of verdicts for each tenant, or its `max_bytes` if that is less."""

REVIEW_LIFETIME = 30 * 86_400


def pair_of(a: str, b: str) -> str:
    """The identity of two questions, whichever of them was stored."""
    return digest(sorted((normalise(a), normalise(b))))


def marks_against(audience: Audience, a: str, b: str) -> tuple[str, str]:
    """What a report that blocks this pair is filed under: for the tenant, and for one scope."""
    pair = pair_of(a, b)
    return pair, digest(pair, audience.scope)


@dataclass(frozen=True, slots=True)
class Feedback:
    """A caller's word on whether the answer to `stored_query` was right for `query`."""

    audience: Audience
    stored_query: str
    query: str
    correct: bool
    created: float
    local: bool = False
    """From a model, or a key that is limited to scopes. Others hold for the whole tenant."""
    source: Literal["feedback", "referee", "audit"] = "feedback"

    @property
    def mark(self) -> str:
        return marks_against(self.audience, self.stored_query, self.query)[self.local]

    @property
    def size(self) -> int:
        """The bytes that count towards the limit, with an allowance for its hashes and indexes."""
        audience = (*self.audience.scope, self.audience.user or "")
        return 500 + sum(len(text.encode()) for text in (*audience, self.stored_query, self.query))

    def covers(self, audience: Audience) -> bool:
        return not self.local or audience.scope == self.audience.scope


def in_force(verdicts: Sequence[Feedback]) -> list[Feedback]:
    """Without those that call a pair right while another audience's verdict blocks it."""
    wrong = {verdict.mark for verdict in verdicts if not verdict.correct}
    return [
        v
        for v in verdicts
        if not v.correct or wrong.isdisjoint(marks_against(v.audience, v.stored_query, v.query))
    ]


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

    @property
    def mark(self) -> str:
        return pair_of(self.stored_query, self.query)
