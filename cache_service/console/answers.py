"""A stored answer, as a person would read it."""

import json

_MAX_SHOWN = 4_000


def cut(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "…"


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


def answer_text(answer: bytes) -> str:
    match json.loads(answer):
        case str(text):
            return cut(text)
        case {"format": int(), "reply": reply, "usage": _} if said := _said(reply):
            return cut("\n".join(said))
        case value:
            return cut(json.dumps(value, ensure_ascii=False))
