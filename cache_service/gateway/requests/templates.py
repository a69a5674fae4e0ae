"""Reads a prompt by one of the tenant's own templates."""

from collections.abc import Iterable

from cache_service.gateway.requests.passages import Layout, Pieces, block_of
from cache_service.settings.reading import PLACEHOLDER


def by_template(templates: Iterable[str], text: str, *, with_query: bool) -> Layout | None:
    """By the first template that the whole text fits."""
    usable = (template for template in templates if ("{query}" in template) == with_query)
    return next(filter(None, (_fit(template.strip(), text.strip()) for template in usable)), None)


def _fit(template: str, text: str) -> Layout | None:
    first, *rest = PLACEHOLDER.split(template)
    names, literals = rest[::2], rest[1::2]
    if len(text) < len(first + literals[-1]):
        return None
    if not (text.startswith(first) and text.endswith(literals[-1])):
        return None
    values = [text[len(first) : len(text) - len(literals[-1])]]
    if len(names) == 2:
        # A passage may hold the text between the two, so the cut is made at the question's end.
        cut = values[0].partition if names[0] == "query" else values[0].rpartition
        left, found, right = cut(literals[0])
        if not found:
            return None
        values = [left, right]
    sides: list[Pieces] = [[first], []]
    question = None
    for name, value, literal in zip(names, values, literals, strict=True):
        if name == "query":
            question = value.strip()
        sides[question is not None] += [*(block_of(value) if name == "passages" else ()), literal]
    return None if question == "" else Layout(sides[0], question or "", sides[1])
