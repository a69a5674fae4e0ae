"""Whether two answers say the same, though a model words its answer differently each time.

Answers are compared by their words, weighted by rarity, so that stock openings count for little.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import regex
from cachetools import LRUCache
from numpy.typing import NDArray

from cache_service.core.answers import text_of
from cache_service.core.entries import Entry
from cache_service.matching import lexicon

_ALIKE = 0.42
"""On the fit topics this links four fifths of an answer's rewordings, and 6% of traps' answers."""
_NEAR_COPY = 0.8
_READ = 1_500
_WIDTH = 2_048
_REMEMBERED = 5_000
_NEGATION = regex.compile(r"\b(?:no|not|never|cannot)\b|n['’]t\b|[不没沒无無]")


@dataclass(frozen=True, slots=True)
class Gist:
    """Hashes of an answer's words. It holds no text, so a purge need not reach it."""

    words: NDArray[np.float16]
    numbers: frozenset[int]
    negations: int


def gist_of(text: str) -> Gist | None:
    """None for an answer that says too little to agree with anything, such as "Yes."."""
    words = lexicon.words(text[:_READ].casefold())
    if len(words) < 2 or all(lexicon.frequency(word) > 5 for word in words):
        return None
    weights: dict[str, float] = {}
    for word in words:
        rarity = 8 - (3.5 if word.isdecimal() else lexicon.frequency(word) or 3)
        pieces = {word, *word} if lexicon.HAN.match(word) else {word[:4]}
        for piece in pieces:
            weights[piece] = max(weights.get(piece, 0), rarity / len(pieces) ** 0.5)
    vector = np.zeros(_WIDTH)
    for piece, weight in weights.items():
        hashed = _hash(piece)
        vector[hashed % _WIDTH] += weight if hashed >> 31 else -weight
    numbers = frozenset(_hash(word) for word in words if word.isdecimal())
    negations = len(_NEGATION.findall(text[:_READ].casefold()))
    return Gist((vector / (np.linalg.norm(vector) or 1)).astype(np.float16), numbers, negations)


def _hash(piece: str) -> int:
    return zlib.crc32(piece.encode())


def agree(a: Gist | None, b: Gist | None) -> bool:
    if a is None or b is None or (a.numbers - b.numbers and b.numbers - a.numbers):
        return False
    likeness = float(a.words.astype(np.float32) @ b.words.astype(np.float32))
    return likeness >= _ALIKE and (likeness < _NEAR_COPY or a.negations == b.negations)


class Agreement:
    def __init__(self) -> None:
        self._gists = LRUCache[str, Gist | None](_REMEMBERED)

    def holds(self, a: Entry, b: Entry) -> bool:
        return a.id == b.id or agree(self._gist(a), self._gist(b))

    def _gist(self, entry: Entry) -> Gist | None:
        if entry.id not in self._gists:
            self._gists[entry.id] = gist_of(text_of(entry.answer))
        return self._gists[entry.id]
