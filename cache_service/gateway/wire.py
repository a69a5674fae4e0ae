"""JSON and server-sent events, as the providers send them."""

import json
import re
from typing import Any

from cache_service.core.large import is_apart, pieces

Json = dict[str, Any]

MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
"""What reading JSON of an unexpected shape raises. Such JSON is passed on, and never cached."""

_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_FRAME_END = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")


def encode(value: object) -> bytes:
    """Keys keep their order. A lone surrogate goes out as the escape that it came in as."""
    texts = pieces(value, _COMPACT) if is_apart.get() else [_COMPACT.encode(value)]
    return b"".join([text.encode(errors="backslashreplace") for text in texts])


def without(value: Json, *names: str) -> Json:
    return {name: item for name, item in value.items() if name not in names}


def frame(data: Json, *, named: bool = False) -> bytes:
    """One event. A named one takes its name from the data's `type`."""
    name = f"event: {data['type']}\n".encode() if named else b""
    return name + b"data: " + encode(data) + b"\n\n"


def data_of(event: bytes) -> bytes:
    lines = [line[5:] for line in event.splitlines() if line.startswith(b"data:")]
    return b"\n".join(lines).strip()


class Framer:
    """Cuts a stream into whole events. Unlike a parser it keeps their bytes, for relaying."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(0, len(self._pending) - 3)
        self._pending += chunk
        events, start = [], 0
        for end in [found.end() for found in _FRAME_END.finditer(self._pending, searched)]:
            events.append(bytes(self._pending[start:end]))
            start = end
        del self._pending[:start]
        return events

    @property
    def rest(self) -> bytes:
        return bytes(self._pending)
