"""A request as a provider's prompt cache sees it, and where two requests part."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix
from typing import Any

from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import Json, encode, without

Path = tuple[str | int, ...]

_SYSTEM_ROLES = ("system", "developer")
_EXCERPT = 30
_VARIABLES = (
    ("an id", re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}", re.IGNORECASE)),
    (
        "a timestamp",
        re.compile(
            r"\d{4}[-/年]\d\d?[-/月]\d\d?|\d\d?/\d\d?/\d{4}|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
            r"|(?<!\d)1\d{9}(?:\d{3}|\.\d+)?(?!\d)"
        ),
    ),
)


@dataclass(frozen=True, slots=True)
class Block:
    path: Path
    role: str | None
    value: Any
    """A text block's text, and any other block less its marker."""
    encoded: bytes
    fixed: bool
    """It comes before the conversation."""
    markable: bool

    @property
    def tokens(self) -> int:
        """An estimate that needs no tokenizer: four bytes a token, in English and in Chinese."""
        return len(self.encoded) // 4


def blocks_of(api: Api, body: Json) -> list[Block]:
    blocks, fixed = [], True
    for path, role, part in _pieces(api, api.spelled(body)):
        fixed = fixed and (path[0] != api.history or role in _SYSTEM_ROLES)
        value = without(part, api.marker) if isinstance(part, dict) else part
        if isinstance(value, dict) and role and set(value) - {"type"} == {"text"}:
            value = value["text"]
        markable = role is not None and api.may_mark(role, part)
        if markable and path[0] == api.history and len(path) > 1:
            markable = api.may_mark_turn(body[api.history][path[1]])
        blocks.append(Block(path, role, value, encode(value), fixed, markable))
    return blocks


def _pieces(api: Api, body: Json) -> Iterator[tuple[Path, str | None, Any]]:
    for name in api.layout:
        if (value := body.get(name)) is None:
            continue
        if name == api.history and isinstance(value, str):
            yield (name,), "user", value
        elif name == api.history:
            for index, turn in enumerate(value):
                yield from _each(
                    (name, index, api.content), turn.get("role"), turn.get(api.content)
                )
                if rest := without(turn, api.content, "role", "type"):
                    yield (name, index), None, rest
        elif name in ("tools", "system"):
            yield from _each((name,), name, value)
        else:
            yield (name,), None, value


def _each(path: Path, role: str | None, content: Any) -> Iterator[tuple[Path, str | None, Any]]:
    if isinstance(content, list):
        yield from (((*path, index), role, part) for index, part in enumerate(content))
    elif content is not None:
        yield path, role, content


@dataclass(frozen=True, slots=True)
class Divergence:
    block: int
    """How many blocks the two requests share."""
    place: str
    cause: str
    before: str = ""
    after: str = ""
    """The text around the place, in each request. It is never logged."""

    def __str__(self) -> str:
        return f"at {self.place}: {self.cause}"


def diverge(old: Sequence[Block], new: Sequence[Block]) -> Divergence | None:
    """The first difference. None if one request only continues the other."""
    for index, (a, b) in enumerate(zip(old, new, strict=False)):
        if (a.role, a.encoded) == (b.role, b.encoded):
            continue
        if a.path[0] != b.path[0]:
            return Divergence(index, _place(b.path), f"the other request has {_place(a.path)} here")
        if a.role != b.role:
            return Divergence(index, _place(b.path), "the role differs")
        siblings = [sorted(x.encoded for x in xs if x.path[0] == b.path[0]) for xs in (old, new)]
        if siblings[0] == siblings[1]:
            return Divergence(index, _place(b.path), "the same items are in another order")
        return Divergence(index, *_difference(b.path, a.value, b.value))
    return None


def _difference(path: Path, a: Any, b: Any) -> tuple[str, str, str, str]:
    children: list[tuple[str | int, Any, Any]] = []
    if isinstance(a, str) and isinstance(b, str):
        at = len(commonprefix([a, b]))  # noqa: RUF071
        start = max(0, at - 2 * _EXCERPT)
        cause = _text_cause(a[start : at + 2 * _EXCERPT], b[start : at + 2 * _EXCERPT], at - start)
        if cause == "the text differs" and len(a) == len(b) and sorted(a) == sorted(b):
            cause = "the same text is in another order, such as reordered keys"
        around = slice(max(0, at - _EXCERPT), at + _EXCERPT)
        return f"{_place(path)}, character {at}", cause, a[around], b[around]
    if isinstance(a, dict) and isinstance(b, dict):
        if list(a) != list(b):
            cause = "the keys are reordered" if set(a) == set(b) else "the keys differ"
            return _place(path), cause, ", ".join(a), ", ".join(b)
        children = [(name, a[name], b[name]) for name in a]
    elif isinstance(a, list) and isinstance(b, list):
        children = [(index, x, y) for index, (x, y) in enumerate(zip_longest(a, b))]
    for step, x, y in children:
        if encode(x) != encode(y):
            return _difference((*path, step), x, y)
    return _place(path), "the value differs", repr(a)[: 2 * _EXCERPT], repr(b)[: 2 * _EXCERPT]


def _text_cause(a: str, b: str, at: int) -> str:
    for name, pattern in _VARIABLES:
        if all(any(m.start() <= at <= m.end() for m in pattern.finditer(text)) for text in (a, b)):
            return f"{name} changes; move it after the fixed part"
    return "the text differs"


def _place(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in path)
    return "".join(steps).removeprefix(".")
