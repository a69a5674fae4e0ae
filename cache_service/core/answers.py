"""A stored answer, as a person would read it."""

import json


def text_of(answer: bytes) -> str:
    match json.loads(answer):
        case str(text):
            return text
        case {"format": int(), "reply": reply, "usage": _} if said := _said(reply):
            return "\n".join(said)
        case value:
            return json.dumps(value, ensure_ascii=False)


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
