"""A stored answer, as a person would read it."""

import json
from collections.abc import Iterator

from cache_service.core.reasoning import strip_content


def text_of(answer: bytes) -> str:
    match json.loads(answer):
        case str(text):
            return text
        case {"format": int(), "reply": reply, "usage": _} if said := _said(reply):
            return "\n".join(said)
        case value:
            return json.dumps(value, ensure_ascii=False)


def said_in(answer: bytes) -> str:
    """Its words and values, a line for each, without JSON's keys and escapes or any reasoning."""
    match json.loads(answer):
        case {"format": int(), "reply": reply, "usage": _}:
            values = _said(reply) or [*_values(reply)]
        case value:
            values = [*_values(value)]
    return "\n".join(dict.fromkeys(map(strip_content, values)))


def _values(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    elif value is not None:
        yield str(value)


def _said(part: object) -> list[str]:
    """The words in a provider's reply, without its reasoning."""
    match part:
        case str():
            return [part]
        case list():
            return [words for item in part for words in _said(item)]
        case {"type": "reasoning"} | {"thought": True}:
            return []
        case dict():
            paths = ("choices", "candidates", "output", "message", "content", "parts", "text")
            return _said([part.get(name) for name in paths])
    return []
