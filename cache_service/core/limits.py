"""The stated limits on input, and the checks that enforce them."""

import math
import re
from collections.abc import Collection

import regex

from cache_service.core.errors import InvalidInputError

MAX_QUERY_CHARS = 100_000
MAX_NAME_CHARS = 1_024
MAX_SCOPES = 256
MAX_DOCUMENTS = 1_000
MAX_ALSO = 8
MAX_WORDINGS = 256
MAX_DEPTH = 64
MAX_MARKS = 30
MAX_TTL = 365 * 86_400

_SURROGATE = re.compile("[\ud800-\udfff]")
_MANY_MARKS = regex.compile(rf"\p{{M}}{{{MAX_MARKS + 1}}}")


def check_text(field: str, text: str) -> None:
    """Refuse characters that cannot be stored as text."""
    if "\0" in text:
        raise InvalidInputError(field, "contains a NUL character; remove it")
    if not text.isascii() and _SURROGATE.search(text):
        raise InvalidInputError(field, "contains a lone surrogate; send valid Unicode")


def check_name(field: str, text: str, limit: int = MAX_NAME_CHARS) -> None:
    """Refuse text that is blank, too long or not storable."""
    if len(text) > limit:
        raise InvalidInputError(field, f"is longer than the limit of {limit} characters")
    if not text.strip():
        raise InvalidInputError(field, "must not be empty")
    check_text(field, text)


def check_query(query: str, field: str = "query") -> None:
    check_name(field, query, MAX_QUERY_CHARS)
    # Unicode normalisation takes time quadratic in the length of such a run.
    if not query.isascii() and _MANY_MARKS.search(query):
        raise InvalidInputError(field, f"has more than {MAX_MARKS} combining marks in a row")


def check_wordings(wordings: Collection[str]) -> None:
    check_names("wordings", wordings, MAX_WORDINGS)
    for wording in wordings:
        check_query(wording, "wordings")


def check_names(field: str, names: Collection[str], limit: int) -> None:
    if isinstance(names, str):
        raise InvalidInputError(field, "must be a list of strings, not one string")
    if len(names) > limit:
        raise InvalidInputError(field, f"has more than the limit of {limit} items")
    for name in names:
        check_name(field, name)


def check_json(field: str, value: object, depth: int = 0) -> None:
    """Refuse a value that would not read back from JSON as it was given."""
    if isinstance(value, str):
        check_text(field, value)
    elif isinstance(value, dict | list | tuple):
        if depth == MAX_DEPTH:
            raise InvalidInputError(field, f"is nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise InvalidInputError(field, "has an object key that is not a string")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_json(field, item, depth + 1)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInputError(field, "contains a number that is not finite")
    elif not (value is None or isinstance(value, int)):
        raise InvalidInputError(field, f"contains a {type(value).__name__}, which is not JSON")
