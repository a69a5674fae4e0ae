"""The models, as the cache calls them: asynchronous, bounded, and remembering their results."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache

from cache_service.core.question import Audience, Key, digest
from cache_service.core.reasons import Reason
from cache_service.matching.focus import differing_parts
from cache_service.matching.guards.vetoes import veto
from cache_service.matching.kinds import kinds_of
from cache_service.matching.models.encoders import Embedder, Floats, Judge
from cache_service.matching.models.worker import Worker

_READINGS = 10_000
_VERDICTS = 100_000
_KEY_BYTES = 16 << 20

MemoryKey = tuple[str, str | None, str]
"""A tenant, a user and a hash."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What the embedder makes of one question."""

    vector: bytes | None
    """None for a question that can only match exactly."""
    kinds: frozenset[Reason]

    @property
    def array(self) -> Floats | None:
        return None if self.vector is None else np.frombuffer(self.vector, "<f4")


@dataclass(frozen=True, slots=True)
class Verdict:
    """A guard's veto, or else the judge's confidence."""

    veto: Reason | None
    confidence: float | None = None


def similarity(a: bytes, b: bytes) -> float:
    """The cosine of two unit vectors."""
    return min(1.0, float(np.frombuffer(a, "<f4") @ np.frombuffer(b, "<f4")))


def _bytes_of(key: Key) -> int:
    audience = key.audience
    return 700 + sum(map(sys.getsizeof, (audience.user, *audience.scope)))


class Matcher:
    """Results are remembered by tenant and user, so that timing reveals nothing across them."""

    def __init__(self, embedder: Embedder, judge: Judge, *, deadline: float, queue: int) -> None:
        self.embedder = embedder
        self.judge = judge
        self._embedding = Worker(
            "embedder", threads=embedder.threads, deadline=deadline, queue=queue
        )
        self._judging = Worker("judge", threads=judge.threads, deadline=deadline, queue=queue)
        self._readings = LRUCache[MemoryKey, Reading](_READINGS)
        self._verdicts = LRUCache[MemoryKey, Verdict](_VERDICTS)
        self.keys = LRUCache[MemoryKey, Key](_KEY_BYTES, _bytes_of)
        self._forgettings = 0

    @property
    def faults(self) -> dict[str, str | None]:
        return {"embedder": self._embedding.fault, "judge": self._judging.fault}

    async def read(self, audience: Audience, text: str) -> Reading:
        key, before = (audience.tenant, audience.user, digest(text)), self._forgettings
        if (reading := self._readings.get(key)) is None:
            reading = await self._embedding.run(lambda: self._read(text), audience.tenant)
            if before == self._forgettings:
                self._readings[key] = reading
        return reading

    async def verify(self, audience: Audience, stored: str, query: str, cosine: float) -> Verdict:
        key = (audience.tenant, audience.user, digest(stored, query, audience.language))
        before = self._forgettings
        if (verdict := self._verdicts.get(key)) is None:
            verdict = await self._judging.run(
                lambda: self._verify(stored, query, audience.language, cosine), audience.tenant
            )
            if before == self._forgettings:
                self._verdicts[key] = verdict
        return verdict

    def _read(self, text: str) -> Reading:
        vector = self.embedder.embed(text)
        kinds = kinds_of(text, vector, self.embedder.manifest.identity)
        return Reading(None if vector is None else vector.astype("<f4").tobytes(), kinds)

    def _verify(self, stored: str, query: str, language: str, cosine: float) -> Verdict:
        if reason := veto(stored, query, language):
            return Verdict(reason)
        known = self.judge.knows_cosines_of(self.embedder)
        confidence = self.judge.confidence(stored, query, cosine if known else None)
        if confidence is not None and (parts := differing_parts(stored, query)):
            confidence = min(confidence, self.judge.confidence(*parts) or 0.0)
        return Verdict(Reason.EXACT_ONLY if confidence is None else None, confidence)

    def forget(self, tenant: str, user: str) -> None:
        """Erase all that is remembered of one user's questions."""
        self.forget_each(tenant, lambda known: known == user)

    def forget_each(self, tenant: str, is_purged: Callable[[str], bool]) -> None:
        """The same for users who were purged on another replica, and are known only by a hash."""
        self._forgettings += 1
        memories: tuple[LRUCache[Any, Any], ...] = (self._readings, self._verdicts, self.keys)
        users = {key[1] for memory in memories for key in memory if key[0] == tenant}
        purged = {(tenant, user) for user in users if user is not None and is_purged(user)}
        for memory in memories:
            for key in [key for key in memory if key[:2] in purged]:
                del memory[key]

    async def probe(self) -> None:
        """Run both models once. That warms them, and clears a fault that has passed."""
        await self._embedding.run(lambda: self._read("Is it on?"))
        await self._judging.run(lambda: self._verify("Is it on?", "Is this on?", "en", 0.9))

    def close(self) -> None:
        self._embedding.close()
        self._judging.close()
