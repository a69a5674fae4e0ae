"""Texts cut to the length that the console shows."""

from cache_service.core.answers import text_of

_MAX_SHOWN = 4_000


def cut(text: str) -> str:
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "…"


def answer_text(answer: bytes) -> str:
    return cut(text_of(answer))
