"""Cheap vetoes for small differences that a model can overlook. A guard never makes a hit."""

import re
from collections import Counter
from collections.abc import Set
from typing import TypeVar

import regex

from cache_service.core.language import base_language
from cache_service.core.reasons import Reason
from cache_service.core.text import fold_width
from cache_service.matching.guards.locale_names import currencies_in, dates_in, units_in
from cache_service.matching.guards.numbers import in_digits, numbers_in

Bag = TypeVar("Bag", Set[str], Counter[str])

_TOKEN = re.compile(
    r"(?<![\w-])--?[A-Za-z][\w-]*|\w+(?:(?:[./@]|::)\w+)*(?:\+\+|[+#](?!\w))?", re.A
)
# Codes that read as ordinary words or numbers: AB-123, 12A.
_LABEL = re.compile(r"\b[A-Z]{1,5}-\d+\b|\b\d+[A-FH-J]\b", re.A)
_CODE = re.compile(r"^-|[_@+#]|::|[A-Za-z]\d|[A-Za-z]{2}[./][A-Za-z]|[a-z]{2}[A-Z][a-z]")
# Short options, paths and unit symbols, in which case is meaning: -r and -R, mW and MW, Mb and MB.
_CASED = re.compile(r"(?<![\w-])-[A-Za-z]{1,4}\b|(?<![\w/])(?:/[\w.-]+){2,}", re.A)
_PREFIXED = re.compile(
    r"(?<![A-Za-z])(?:[mM](?:W|Wh|V|A|Ah|Hz|Pa|J)|[KMGT][bB](?:ps)?)(?![A-Za-z])"
)
_OPERATOR = re.compile(r"[<>=!]=+|[<>=]+|&&|\|\||\*\*|(?<=[\d)]) ?[-+*/×÷^%] ?(?=[\d(])|(?<=\d)!")
_MONTH_DAY = re.compile(r"(?<!\d)\d\d?[月월] ?\d\d?(?=[日号號일])")
_SUM = re.compile(r"\d[\d.]*(?: ?[-/÷^<>] ?\d[\d.]*)+")
# The tokenizers fold these into plain digits, so the models cannot see them.
_RAISED = regex.compile(
    r"[\p{Decomposition_Type=Super}\p{Decomposition_Type=Sub}--[ªº™℠]]", regex.V1
)
_QUOTED = re.compile(r'`([^`]+)`|"([^"]+)"|“([^”]+)”|「([^」]+)」|(?<!\w)\'([^\']+)\'(?!\w)')


def veto(a: str, b: str, language: str) -> Reason | None:
    """Why two questions cannot share an answer, if a guard can tell."""
    a, b = fold_width(a), fold_width(b)
    base = base_language(language)
    digits_a, digits_b = in_digits(a, base), in_digits(b, base)
    dates_a, dates_b = dates_in(a, language), dates_in(b, language)
    days_a, days_b = set(_MONTH_DAY.findall(digits_a)), set(_MONTH_DAY.findall(digits_b))
    if _conflict(dates_a, dates_b) or _conflict(days_a, days_b):
        return Reason.DIFFERENT_DATE
    if _identifiers_differ(a, b):
        return Reason.DIFFERENT_IDENTIFIER
    if _conflict(numbers_in(digits_a, base), numbers_in(digits_b, base)) or _formulas_differ(a, b):
        return Reason.DIFFERENT_NUMBER
    if (
        _conflict(units_in(digits_a, base), units_in(digits_b, base))
        or _conflict(currencies_in(a, language), currencies_in(b, language))
        or _recased(set(_PREFIXED.findall(a)), set(_PREFIXED.findall(b)))
    ):
        return Reason.DIFFERENT_UNIT
    return None


def _conflict(a: Bag, b: Bag) -> bool:
    """Each side has something that the other lacks. A mere omission is for the judge to weigh."""
    return bool(a - b and b - a)


def _recased(a: Set[str], b: Set[str]) -> bool:
    return not {item.lower() for item in a - b}.isdisjoint(item.lower() for item in b - a)


def _formulas_differ(a: str, b: str) -> bool:
    """The same digits in another order or position: 10/2 and 2/10, x² and x2."""
    sums_a, sums_b = ({s.replace(" ", "") for s in _SUM.findall(text)} for text in (a, b))
    return _conflict(sums_a, sums_b) or set(_RAISED.findall(a)) != set(_RAISED.findall(b))


def _identifiers_differ(a: str, b: str) -> bool:
    words_a, words_b = set(_TOKEN.findall(a)), set(_TOKEN.findall(b))
    only_a, only_b = _unmatched_code(words_a, b), _unmatched_code(words_b, a)
    operators_a, operators_b = ({op.strip() for op in _OPERATOR.findall(text)} for text in (a, b))
    quoted_a, quoted_b = ({"".join(parts) for parts in _QUOTED.findall(text)} for text in (a, b))
    return (
        bool(only_a and only_b)
        or _has_bare_stem(only_a, words_b)
        or _has_bare_stem(only_b, words_a)
        or _recased(set(_CASED.findall(a)), set(_CASED.findall(b)))
        or _conflict(set(_LABEL.findall(a)), set(_LABEL.findall(b)))
        or _conflict(operators_a, operators_b)
        or _conflict(quoted_a, quoted_b)
    )


def _unmatched_code(words: Set[str], other: str) -> set[str]:
    """The code-like words that `other` lacks, however it spaces or capitalises them."""
    squashed = _squash(other)
    spaced = {_squash(word) for word in _TOKEN.findall(other) if _CODE.search(word)}
    return {
        word
        for word in words
        if _CODE.search(word)
        and (key := _squash(word)) not in spaced
        and (key not in squashed or any(key in longer for longer in spaced))
    }


def _squash(text: str) -> str:
    return re.sub(r"[\s_]|(?<=\w)-", "", text.lower())


def _has_bare_stem(code: Set[str], words: Set[str]) -> bool:
    """C++ against C, or A+ against A."""
    stems = {word.rstrip("+#").lower() for word in code if word.endswith(("+", "#"))}
    return not stems.isdisjoint(word.lower() for word in words if not word.isdigit())
