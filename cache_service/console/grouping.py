"""Puts the wordings of one question together."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cache_service.core.errors import UnavailableError
from cache_service.core.misses import Miss
from cache_service.core.question import Audience
from cache_service.core.text import normalise
from cache_service.matching.matcher import Matcher

_MIN_SIMILARITY, _MIN_CONFIDENCE = 0.5, 0.5
"""Far looser than a hit needs, since a group only orders a list and serves nothing."""
_SECONDS = 4.0


@dataclass(frozen=True, slots=True)
class Groups:
    groups: list[list[Miss]]
    """Each has its most frequent wording first."""
    complete: bool
    """False if the models failed or ran out of time, which leaves the rarest wordings apart."""


async def group(matcher: Matcher, misses: Sequence[Miss]) -> Groups:
    """Users and contexts are grouped together, since a split between them is worth seeing.

    The models remember their results, so a call that follows an incomplete one gets further.
    """
    wordings: dict[tuple[tuple[str, ...], str, str], list[Miss]] = {}
    for miss in sorted(misses, key=lambda miss: (-miss.count, -miss.time, miss.key.question)):
        audience = miss.key.audience
        wordings.setdefault((audience.scope, audience.language, normalise(miss.query)), []).append(
            miss
        )
    groups, complete, deadline = list[list[Miss]](), True, time.monotonic() + _SECONDS
    leaders: dict[tuple[tuple[str, ...], str], _Leaders] = {}
    for same in sorted(wordings.values(), key=lambda same: -sum(miss.count for miss in same)):
        audience, joined = same[0].key.audience, None
        if complete := complete and time.monotonic() < deadline:
            own = leaders.setdefault((audience.scope, audience.language), _Leaders(matcher))
            try:
                joined = await own.place(audience, same)
            except UnavailableError:
                complete = False
        if not joined:
            groups.append(same)
        # Remembered results come without waiting, and lookups need their turn.
        await asyncio.sleep(0)
    return Groups(groups, complete)


class _Leaders:
    """A wording is compared with a group's first only, so that meaning cannot drift."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._groups: list[list[Miss]] = []
        self._vectors = np.empty((1, matcher.embedder.manifest.width), "<f4")

    async def place(self, audience: Audience, same: list[Miss]) -> bool:
        """Add a wording to the nearest group, or else let it lead one and return False."""
        query = same[0].query
        reading = await self._matcher.read(audience, query)
        if reading.vector is None:
            return False
        vector = np.frombuffer(reading.vector, "<f4")
        cosines = self._vectors[: len(self._groups)] @ vector
        if self._groups and cosines.max() >= _MIN_SIMILARITY:
            nearest = self._groups[cosines.argmax()]
            verdict = await self._matcher.verify(
                audience, nearest[0].query, query, float(cosines.max())
            )
            if (verdict.confidence or 0) >= _MIN_CONFIDENCE:
                nearest += same
                return True
        if len(self._groups) == len(self._vectors):
            self._vectors = np.vstack([self._vectors, self._vectors])
        self._vectors[len(self._groups)] = vector
        self._groups.append(same)
        return False
