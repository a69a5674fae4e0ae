"""What the cache answers."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cache_service.core.reasons import Reason

Relation = Literal["witness", "rival"]


@dataclass(frozen=True, slots=True)
class Match:
    """The stored question that was matched. Both scores are 1 for an exact match."""

    kind: Literal["exact", "semantic"]
    query: str
    similarity: float
    confidence: float


@dataclass(frozen=True, slots=True)
class Candidate:
    """One stored question that a lookup considered, and what became of it."""

    reason: Reason
    entry_id: str | None
    query: str | None
    """None, like `entry_id`, where the caller's documents do not entitle it to the entry."""
    similarity: float | None
    confidence: float | None = None
    relation: Relation | None = None
    """Whether its answer agrees with that of the hit, or else of the first candidate weighed."""


def weighed(candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    return (one for one in candidates if one.reason is not Reason.NOT_JUDGED)


@dataclass(frozen=True, slots=True, kw_only=True)
class LookupResult:
    reason: Reason
    language: str
    answer_json: bytes | None = None
    entry_id: str | None = None
    age: float | None = None
    """Seconds since the answer was stored."""
    ttl: float | None = None
    """Seconds until it expires."""
    match: Match | None = None
    lease: str | None = None
    threshold: float
    """The confidence that a semantic match needed."""
    candidates: tuple[Candidate, ...] = ()

    @property
    def hit(self) -> bool:
        return self.match is not None

    @property
    def answer(self) -> Any:
        """The stored answer on a hit, and None on a miss."""
        return None if self.answer_json is None else json.loads(self.answer_json)


@dataclass(frozen=True, slots=True)
class StoreResult:
    reason: Reason
    entry_id: str | None = None

    @property
    def stored(self) -> bool:
        return self.reason is Reason.STORED


@dataclass(frozen=True, slots=True)
class RevisionResult:
    reason: Reason

    @property
    def applied(self) -> bool:
        return self.reason is Reason.APPLIED
