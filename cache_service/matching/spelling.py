"""How much spelling two texts share, in any script."""

import regex

_WHOLE = r"[\p{Han}\p{Hangul}]"
_CHARACTER = regex.compile(_WHOLE)
_WORD = regex.compile(rf"[\w--{_WHOLE}]+", regex.V1)


def shared_spelling(a: str, b: str) -> float:
    """From 0 to 1: the Dice coefficient of their pieces."""
    first, second = pieces(a), pieces(b)
    return 2 * len(first & second) / max(1, len(first) + len(second))


def pieces(text: str) -> set[str]:
    """Runs of three letters, and single characters where each is a syllable."""
    words = [f" {word} " for word in _WORD.findall(text.casefold())]
    runs = {word[at : at + 3] for word in words for at in range(len(word) - 2)}
    return runs.union(_CHARACTER.findall(text))
