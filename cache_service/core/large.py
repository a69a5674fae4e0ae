"""Work on a large JSON value, in steps short enough for other threads to run between them."""

import json
from collections.abc import Iterator
from contextvars import ContextVar
from copy import copy
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any

LARGE = 64 << 10
"""Bytes. Smaller values take less time to work on than to hand to a thread."""

_ITEM = 32
_ITEMS = LARGE // _ITEM // 4

is_apart = ContextVar("is_apart", default=False)
"""True in a thread that works on a large request, beside the event loop."""


def size_of(value: object) -> int:
    """Roughly the bytes of its JSON. The count stops once it passes LARGE."""
    size, pending = 0, [value]
    while pending and size <= LARGE:
        item = pending.pop()
        if isinstance(item, str):
            size += len(item)
        elif isinstance(item, dict | list | tuple):
            size += _ITEM * (1 + len(item))
            if size <= LARGE:
                pending += (*item, *item.values()) if isinstance(item, dict) else item
    return size


def decoded(text: str, decoder: json.JSONDecoder) -> Any:
    """`decoder.decode(text)`. The usual scanner is in C, and holds the GIL to its end."""
    if is_apart.get():
        decoder = copy(decoder)
        # This scanner takes any script's digits, which bytes refuse.
        decoder.parse_int = lambda digits: int(digits.encode())
        decoder.parse_float = lambda digits: float(digits.encode())
        decoder.scan_once = py_make_scanner(decoder)  # type: ignore[attr-defined]
    return decoder.decode(text)


def pieces(value: object, encoder: json.JSONEncoder) -> Iterator[str]:
    """`encoder.encode(value)`, for a compact encoder. One call of that holds the GIL to its end."""
    if size_of(value) <= LARGE:
        yield encoder.encode(value)
    elif isinstance(value, str):
        yield '"'
        for at in range(0, len(value), LARGE):
            yield encoder.encode(value[at : at + LARGE])[1:-1]
        yield '"'
    elif isinstance(value, dict):
        for at, name in enumerate(sorted(value) if encoder.sort_keys else value):
            yield ("," if at else "{") + encoder.encode({name: 0})[1:-2]
            yield from pieces(value[name], encoder)
        yield "}"
    elif isinstance(value, list | tuple):
        for at in range(0, len(value), _ITEMS):
            if size_of(some := value[at : at + _ITEMS]) <= LARGE:
                yield ("," if at else "[") + encoder.encode(some)[1:-1]
                continue
            for place, item in enumerate(some, at):
                yield "," if place else "["
                yield from pieces(item, encoder)
        yield "]"
