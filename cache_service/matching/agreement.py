"""Whether two answers say the same, though a model words its answer differently each time.

Answers are compared by their words, weighted by rarity, so that stock openings count for little.
"""

import math
import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import regex
from cachetools import LRUCache

from cache_service.core.answers import said_in
from cache_service.core.entries import Entry
from cache_service.matching import lexicon
from cache_service.matching.guards.numbers import in_digits

_ALIKE = 0.42
"""On the fit topics this links four fifths of an answer's rewordings, and 9% of traps' answers."""
_NEAR_COPY = 0.8
_READ = 1_500
_SUBSTANCE = 2
"""Uncommon words. A stock greeting has fewer."""
_SENTENCE_END = regex.compile(r"[.!?](?=\s)|[。！？\n]")
_REMEMBERED = 5_000
_NEGATION = regex.compile(r"\b(?:no|not|never|cannot)\b|n['’]t\b|[不没沒无無]")


Weights = Mapping[int, float]


@dataclass(frozen=True)
class Gist:
    """Hashes of an answer's words. It holds no text, so a purge need not reach it."""

    sentences: Mapping[int, Weights]
    uncommon: Mapping[int, int]
    """How many uncommon words each sentence has."""
    numbers: frozenset[int]
    negations: int

    def words(self, without: Container[int] = ()) -> Weights:
        kept = (words for name, words in self.sentences.items() if name not in without)
        return {piece: weight for words in kept for piece, weight in words.items()}

    @cached_property
    def whole(self) -> Weights:
        return self.words()


def gist_of(text: str) -> Gist | None:
    """None for an answer that says too little to agree with anything, such as "Yes."."""
    text = text[:_READ].casefold()
    sentences = [lexicon.words(sentence) for sentence in _SENTENCE_END.split(text)]
    words = [word for sentence in sentences for word in sentence]
    if len(words) < 2 or all(lexicon.frequency(word) > 5 for word in words):
        return None
    named = {_hash(" ".join(sentence)): sentence for sentence in sentences if sentence}
    return Gist(
        {name: dict(_weights(sentence)) for name, sentence in named.items()},
        {name: sum(lexicon.frequency(w) < 5 for w in sentence) for name, sentence in named.items()},
        frozenset(_hash(value) for word in words if (value := _number(word))),
        len(_NEGATION.findall(text)),
    )


def _weights(words: list[str]) -> Iterator[tuple[int, float]]:
    for word in words:
        rarity = 8 - (3.5 if word.isdecimal() else lexicon.frequency(word) or 3)
        pieces = {word, *word} if lexicon.HAN.match(word) else {word[:4]}
        yield from ((_hash(piece), rarity / len(pieces) ** 0.5) for piece in pieces)


def _number(word: str) -> str:
    if word.isdecimal():
        return word
    return _spelt_number(word) if lexicon.frequency(word) else ""


@cache
def _spelt_number(word: str) -> str:
    """Not for one, which is more often an article."""
    digits = "".join(filter(str.isdecimal, in_digits(word, "en")))
    return "" if digits == "1" else digits


def _hash(piece: str) -> int:
    return zlib.crc32(piece.encode())


def likeness(a: Gist, b: Gist) -> float:
    """Sentences that both have, such as a footer, count only if one says little else."""
    first, second = a.whole, b.whole
    if a.sentences.keys() & b.sentences and min(_own_words(a, b), _own_words(b, a)) >= _SUBSTANCE:
        first, second = a.words(without=b.sentences), b.words(without=a.sentences)
    shared = sum(first[piece] * second[piece] for piece in first.keys() & second)
    return shared / (_length(first) * _length(second))


def _own_words(gist: Gist, other: Gist) -> int:
    return sum(count for name, count in gist.uncommon.items() if name not in other.sentences)


def _length(words: Weights) -> float:
    return math.hypot(*words.values())


def agree(a: Gist | None, b: Gist | None) -> bool | None:
    """None where they are too unlike to tell, and False where they conflict."""
    if a is None or b is None or (a.numbers - b.numbers and b.numbers - a.numbers):
        return False
    alike = likeness(a, b)
    return None if alike < _ALIKE else alike < _NEAR_COPY or a.negations == b.negations


class Agreement:
    def __init__(self) -> None:
        self._gists = LRUCache[str, Gist | None](_REMEMBERED)
        self._pairs = LRUCache[frozenset[str], bool | None](10 * _REMEMBERED)

    def holds(self, a: Entry, b: Entry) -> bool | None:
        if (pair := frozenset((a.id, b.id))) not in self._pairs:
            self._pairs[pair] = a.id == b.id or agree(self._gist(a), self._gist(b))
        return self._pairs[pair]

    def _gist(self, entry: Entry) -> Gist | None:
        if entry.id not in self._gists:
            self._gists[entry.id] = gist_of(said_in(entry.answer))
        return self._gists[entry.id]
