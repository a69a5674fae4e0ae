"""Tells two people with nearly the same name from a typo in an ordinary word."""

from collections.abc import Iterator
from difflib import SequenceMatcher

import regex

from cache_service.matching import lexicon

_PIECE = regex.compile(r"\p{Han}|[\p{L}\p{M}--\p{Han}]+|[.?!。？！，,]", regex.V1)
_TITLE = regex.compile(lexicon.CHINESE_TITLE)
_EVERYDAY = 5.0
"""On the Zipf scale. A word this common is more often a word than a name."""


def names_differ(a: str, b: str) -> bool:
    """Whether, where one text has a person's name, the other has another."""
    first, second = _PIECE.findall(a), _PIECE.findall(b)
    alike = SequenceMatcher(None, first, second).ratio() >= 0.75 and len(first) == len(second)
    for x, y in _counterparts(first, second):
        if lexicon.HAN.match(first[x]) and lexicon.HAN.match(second[y]):
            # Many characters are surnames, so among other changes the dictionary must agree.
            sure = alike or (_names_someone(a, first[x]) and _names_someone(b, second[y]))
            if sure and _in_chinese_name(first, x) and _in_chinese_name(second, y):
                return True
        elif _are_two_names(first, x, second, y, alike=alike):
            return True
    return False


def _counterparts(first: list[str], second: list[str]) -> Iterator[tuple[int, int]]:
    """The pieces that stand for each other: by place, or among rewordings by their spelling."""
    a, b = [piece.casefold() for piece in first], [piece.casefold() for piece in second]
    for change, i, i_end, j, j_end in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        if change == "replace" and i_end - i == j_end - j <= 2:
            yield from zip(range(i, i_end), range(j, j_end), strict=True)
    only_a, only_b = set(a) - set(b), set(b) - set(a)
    for x, one in enumerate(a):
        for y, other in enumerate(b) if one in only_a else ():
            # A Chinese name keeps its surname wherever it stands.
            after_same = x and y and a[x - 1] == b[y - 1] and a[x - 1] in lexicon.chinese_surnames()
            if other in only_b and (
                after_same or (one[0] == other[0] and _likeness(one, other) >= 0.75)
            ):
                yield x, y


def _likeness(a: str, b: str) -> float:
    return SequenceMatcher(None, a.casefold(), b.casefold()).ratio()


def _are_two_names(first: list[str], x: int, second: list[str], y: int, *, alike: bool) -> bool:
    pair = first[x], second[y]
    if _likeness(*pair) < 0.5 or lexicon.plain(pair[0]) == lexicon.plain(pair[1]):
        return False
    if _follows_title(first, x) and _follows_title(second, y):
        return True
    commonest = max(map(lexicon.frequency, pair))
    if _has_own_capital(first, x) and _has_own_capital(second, y):
        return any(map(lexicon.is_name, pair)) or not commonest or _owns(first, x)
    if all(map(lexicon.is_given_name, pair)) or (alike and all(map(lexicon.is_name, pair))):
        return min(map(lexicon.frequency, pair)) < _EVERYDAY
    given = [word for word in pair if lexicon.is_given_name(word)]
    return (
        alike
        and bool(given)
        and _is_english(first)
        and commonest == lexicon.frequency(given[0]) < _EVERYDAY
    )


def _owns(pieces: list[str], at: int) -> bool:
    return pieces[at + 1 : at + 2] == ["s"]


def _follows_title(pieces: list[str], at: int) -> bool:
    before = [piece.casefold() for piece in pieces[max(0, at - 2) : at] if piece != "."]
    return bool(before) and before[-1] in lexicon.TITLES


def _has_own_capital(pieces: list[str], at: int) -> bool:
    """One that neither its sentence, nor a heading, nor German explains."""
    is_prose = any(piece.islower() or lexicon.HAN.match(piece) for piece in pieces)
    is_inside = at > 0 and pieces[at - 1] not in ".?!。？！"
    return is_prose and is_inside and pieces[at].istitle() and _is_english(pieces)


def _is_english(pieces: list[str]) -> bool:
    """Or Chinese: the lexicon has the everyday words of no other language."""
    lower = [piece for piece in pieces if piece.islower()]
    return 2 * sum(lexicon.frequency(word) > 4 for word in lower) >= len(lower) - 1


def _names_someone(text: str, char: str) -> bool:
    words = lexicon.tagged(text, guess=True)
    return any(
        tag.startswith("nr") and char in word and lexicon.frequency(word) < 3.5
        for word, tag in words
    )


def _in_chinese_name(pieces: list[str], at: int) -> bool:
    """Whether the character is in no everyday word, with a surname at it or just before it."""
    text = "".join(piece if lexicon.HAN.match(piece) else " " for piece in pieces)
    surnames = lexicon.chinese_surnames()
    if not lexicon.frequency(text[at : at + 3]) and _TITLE.match(text, at + 1):
        return True
    start, words = 0, []
    for word, tag in lexicon.tagged(text, guess=False):
        common = lexicon.frequency(word)
        if len(word) == 1:
            is_word = tag[0] in "yupdcr" and common > _EVERYDAY and word not in surnames
        else:
            is_proper = tag.startswith(("nr", "ns", "nz", "x")) or (len(word) < 4 and not common)
            is_word = common > 4.5 or not is_proper
        words += [(start, is_word, tag)] * len(word)
        start += len(word)
    begins, is_word, _ = words[at]
    if is_word:
        # A given name can be a word, as in 冯建国.
        return begins > 0 and text[begins - 1] in surnames and words[begins - 1][2][0] == "n"
    for start in range(at, max(-1, at - 3), -1):
        if start and text[start - 1 : start + 1] in surnames:
            return True
        if words[start][1] or text[start] == " ":
            return False
        if text[start] in surnames or (start < at and text[start] in "小老阿"):
            return True
    return False
