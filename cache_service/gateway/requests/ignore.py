"""Takes the parts that the tenant's `ignore` patterns match out of a prompt."""

from collections.abc import Sequence
from functools import lru_cache

import regex

from cache_service.core.question import digest

_PATIENCE = 0.05
"""Seconds for one pattern on one text."""
_CHANGING = regex.compile(r"\((?:[^()]|(?R))*\)|\[[^\]]*\]|\\[pPN]\{[^}]*\}|\\.|\{[\d,]*\}|\w[?*]")
_WORD = regex.compile(r"\p{Han}+|[\p{L}--\p{Han}]+", regex.V1)


def without_ignored(patterns: Sequence[str], text: str) -> tuple[str, list[str]]:
    """The text with a mark for each match, and what varies in the matches.

    A pattern that runs out of time ignores nothing.
    """
    ignored: list[str] = []
    for pattern in patterns:
        try:
            found = [
                match for match in regex.finditer(pattern, text, timeout=_PATIENCE) if match[0]
            ]
        except TimeoutError:
            continue
        ignored += [_varying(pattern, match[0]) for match in found]
        edges = [0, *(edge for match in found for edge in match.span()), len(text)]
        kept = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        text = digest(pattern).join(kept)
    return text, ignored


def _varying(pattern: str, matched: str) -> str:
    """An answer may well say "customer" without using the match of `Customer: \\w+`."""
    for word in _fixed_words(pattern):
        matched = matched.replace(word, " ", 1)
    return matched


@lru_cache(maxsize=256)
def _fixed_words(pattern: str) -> list[str]:
    fixed = _CHANGING.sub(" ", pattern)
    is_all_fixed = regex.fullmatch(r"[^\\\[(*+?]*", pattern)
    return [] if "|" in fixed or is_all_fixed else _WORD.findall(fixed)
