"""Whether a far neighbour is worth the judge's time.

In a full cache nearly every question has neighbours, and judging them is most of what a miss costs.
"""

import regex

_CLOSE = 0.6
_ENOUGH = 0.65
"""Chosen on the calibration split, to cost under one point of served paraphrases."""

_WHOLE = r"[\p{Han}\p{Hangul}]"
_CHARACTER = regex.compile(_WHOLE)
_WORD = regex.compile(rf"[\w--{_WHOLE}]+", regex.V1)


def is_promising(stored: str, query: str, cosine: float, lead: float) -> bool:
    """A far paraphrase still shares some spelling, or has a `lead` over the nearest other."""
    return cosine >= _CLOSE or cosine + lead + _shared_spelling(stored, query) >= _ENOUGH


def _shared_spelling(a: str, b: str) -> float:
    """From 0 to 1: the Dice coefficient of their pieces."""
    first, second = _pieces(a), _pieces(b)
    return 2 * len(first & second) / max(1, len(first) + len(second))


def _pieces(text: str) -> set[str]:
    """Runs of three letters, and single characters where each is a syllable."""
    words = [f" {word} " for word in _WORD.findall(text.casefold())]
    runs = {word[at : at + 3] for word in words for at in range(len(word) - 2)}
    return runs.union(_CHARACTER.findall(text))
