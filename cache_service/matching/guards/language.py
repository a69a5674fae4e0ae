"""Tells apart the languages of texts that are too short for the detector."""

from difflib import SequenceMatcher

import regex

from cache_service.matching import lexicon

_SHORT = 5
"""Words. A longer text in another language lands in a partition of its own."""
_UNKNOWN, _MARGIN, _AT_HOME = 2.5, 1.0, 4.3
"""On the Zipf scale, where a margin of 1 is ten times as common."""
_LONGEST_SLANG = 5
_SCRIPTS = "Latin Han Hiragana Katakana Hangul Cyrillic Arabic Greek Hebrew Thai Devanagari"
_SCRIPT = regex.compile("|".join(rf"(?P<{name}>\p{{{name}}})" for name in _SCRIPTS.split()))
_RUN = regex.compile(r"[\p{L}\p{M}]+(?:['’]\p{L}+)?")


def languages_differ(a: str, b: str) -> bool:
    """Whether both are short, and one's words are plainly at home in another language."""
    if max(len(lexicon.words(a)), len(lexicon.words(b))) > _SHORT:
        return False
    if _scripts(a).isdisjoint(_scripts(b)):
        return True
    first, second = _commonness(a), _commonness(b)
    if _is_foreign(first, second) or _is_foreign(second, first):
        return True
    # A long word that no list has is a typo if it looks like the other text, and else foreign.
    unknown = any(
        max(known.values()) == _UNKNOWN
        and _scripts(text) == {"Latin"}
        and len(text) > _LONGEST_SLANG
        for text, known in ((a, first), (b, second))
    )
    shortest = min(len(_RUN.findall(text)) for text in (a, b))
    return (
        unknown
        and shortest == 1
        and SequenceMatcher(None, a.casefold(), b.casefold()).ratio() < 0.5
    )


def _is_foreign(text: dict[str, float], other: dict[str, float]) -> bool:
    home, other_home = max(text, key=text.__getitem__), max(other, key=other.__getitem__)
    is_rare_there = text[other_home] < min(_AT_HOME, text[home] - _MARGIN)
    shared = any(min(text[language], other[language]) >= _AT_HOME for language in ("en", "zh"))
    return is_rare_there and other[other_home] > other[home] and not shared


def _scripts(text: str) -> set[str | None]:
    return {found.lastgroup for found in _SCRIPT.finditer(text)} or {None}


def _commonness(text: str) -> dict[str, float]:
    """The mean frequency of the words in each language."""
    plain = text.casefold().replace("’", "'")
    words = lexicon.words(plain) if lexicon.HAN.search(plain) else _RUN.findall(plain)
    return {
        language: sum(lexicon.frequencies(language).get(word, _UNKNOWN) for word in words or [""])
        / (len(words) or 1)
        for language in lexicon.LANGUAGES
    }
