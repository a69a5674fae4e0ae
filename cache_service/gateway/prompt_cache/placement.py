"""Where to ask a provider to cache the prompt, and why it did not."""

import hashlib
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from cachetools import LRUCache

from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.prompt_cache.lifetimes import (
    Lifetime,
    cheapest,
    lifetimes,
    minimum_tokens,
)
from cache_service.gateway.prompt_cache.prefix import Block, Divergence, Path, blocks_of, diverge
from cache_service.gateway.protocols.base import Api, given
from cache_service.gateway.requests.call import Call
from cache_service.gateway.upstream.backends import Backend
from cache_service.gateway.wire import Json

_PREFIXES = 50_000
_PROMPT_BYTES = 16 << 20
_GAPS = 24
_BOUNDARIES = 16
"""How many of the last blocks are watched, in the fixed part and again in the conversation."""
_SHORTEST_LIFETIME = 300
_ESTIMATE_ERROR = 1.3
"""A marker on too short a prefix costs nothing, so a doubtful length counts as long enough."""
_OWN_MARKER = re.compile(
    rb'"(?:cache_control|prompt_cache_breakpoint|prompt_cache_options)"\s*:\s*\{'
)


class Outcome(StrEnum):
    READ = auto()
    WRITTEN = auto()
    FIRST_USE = auto()
    TOO_SHORT = auto()
    DIVERGED = auto()
    EXPIRED = auto()
    TOO_RARE = auto()
    UNMARKED = auto()
    NOT_READ = auto()
    UNREPORTED = auto()


@dataclass(frozen=True, slots=True)
class Diagnosis:
    outcome: Outcome
    detail: str = ""


@dataclass(frozen=True, slots=True)
class _Boundary:
    """The prefix that ends with one block."""

    block: Block
    name: bytes
    tokens: int
    gaps: tuple[float, ...]
    lifetime: int | None
    """Of the marker that its last use carried."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    """The request to send, and what was known when it was made."""

    body: Json
    minimum: int
    tokens: int
    head: _Boundary | None
    """The end of the fixed part."""
    divergence: Divergence | None
    left_unmarked: Outcome | None

    def diagnose(self, usage: Usage) -> Diagnosis:
        if usage.read is None:
            return Diagnosis(Outcome.UNREPORTED, "the backend does not report cached tokens")
        # The backend's own total corrects the estimate.
        fixed = usage.input * self.head.tokens // max(1, self.tokens) if self.head else 0
        if self.divergence and fixed >= self.minimum and usage.read < fixed / 2:
            return Diagnosis(Outcome.DIVERGED, f"it left the last request {self.divergence}")
        if usage.read:
            return Diagnosis(Outcome.READ)
        if self.head is None or (fixed < self.minimum and not usage.written):
            detail = f"the fixed part has about {fixed} tokens, and the minimum is {self.minimum}"
            return Diagnosis(Outcome.TOO_SHORT, detail)
        if not self.head.gaps:
            return Diagnosis(Outcome.FIRST_USE)
        idle = f"the prefix was last used {self.head.gaps[-1]:.0f} s before"
        if self.left_unmarked is Outcome.TOO_RARE:
            return Diagnosis(Outcome.TOO_RARE, f"{idle}, too rarely for a write to pay")
        if self.left_unmarked:
            detail = "no marker could be placed: markers are off, or the prompt is in instructions"
            return Diagnosis(Outcome.UNMARKED, detail)
        if usage.written and self.head.lifetime is None:
            return Diagnosis(Outcome.WRITTEN)
        if self.head.gaps[-1] >= (self.head.lifetime or _SHORTEST_LIFETIME):
            return Diagnosis(Outcome.EXPIRED, idle)
        return Diagnosis(Outcome.NOT_READ, f"{idle}; it was evicted, or was still being written")


class PromptCache:
    """Learns from traffic which prefixes recur, and how often. Each replica learns for itself."""

    def __init__(self) -> None:
        self._uses = LRUCache[bytes, tuple[float, tuple[float, ...], int | None]](_PREFIXES)
        self._last = LRUCache[bytes, list[Block]](_PROMPT_BYTES, getsizeof=_weight)
        self._lock = threading.Lock()
        """A large request is placed on a thread of its own."""

    def place(self, call: Call, body: Json, backend: Backend, now: float) -> Placement:
        api, model = call.api, call.model or ""
        blocks = blocks_of(api, body)
        stream = repr((call.tenant, backend.name, api.name, model)).encode()
        boundaries = self._boundaries(stream, blocks, now)
        prompt = [b for b in boundaries if b.block.fixed and b.block.path != ("model",)]
        # With no system prompt, a fixed part may open the first message instead.
        prompt = prompt or [b for b in boundaries[:-1] if b.block.path != ("model",)][:1]
        head = prompt[-1] if prompt else None
        minimum = minimum_tokens(model, backend.settings.min_prefix_tokens)
        choices = lifetimes(api, model)
        may_edit = backend.takes_cache_fields and not call.directives.no_transform
        callers_own = bool(_OWN_MARKER.search(call.raw))

        marks: list[tuple[_Boundary, Lifetime]] = []
        # The last block is the question, which a marker would pay to write and never read.
        places = [b for b in boundaries[:-1] if b.block.markable]
        places = [b for b in places if b.tokens * _ESTIMATE_ERROR >= minimum]
        if may_edit and not callers_own:
            marks = _choose(places, choices)
            for boundary, lifetime in marks:
                body = _marked(body, boundary.block.path, api, lifetime)
        tokens = sum(block.tokens for block in blocks)
        if may_edit and api.protocol == "openai" and tokens * _ESTIMATE_ERROR >= minimum:
            if head is not None and body.get("prompt_cache_key") is None:
                body = {**body, "prompt_cache_key": _routing_key(prompt, minimum)}
            if choices and not callers_own and _is_one_off(api, body):
                # The implicit breakpoint would write the question too, at a premium.
                body = {**body, "prompt_cache_options": {"mode": "explicit"}}

        # A marker keeps everything before it cached.
        for boundary in boundaries:
            kept = [life.seconds for marked, life in marks if marked.tokens >= boundary.tokens]
            assumed = choices[0].seconds if choices and callers_own else None
            with self._lock:
                self._uses[boundary.name] = now, boundary.gaps, max(kept, default=assumed)
        left_unmarked = None
        if choices and not marks and not callers_own:
            left_unmarked = Outcome.TOO_RARE if may_edit and places else Outcome.UNMARKED
        return Placement(
            body=body,
            minimum=minimum,
            tokens=tokens,
            head=head,
            divergence=self._divergence(stream, blocks, head),
            left_unmarked=left_unmarked,
        )

    def _boundaries(self, stream: bytes, blocks: list[Block], now: float) -> list[_Boundary]:
        fixed = sum(block.fixed for block in blocks)
        running, tokens, found = hashlib.sha256(stream), 0, []
        for index, block in enumerate(blocks):
            running.update(f"\n{block.role}\n".encode(errors="replace"))
            running.update(block.encoded)
            tokens += block.tokens
            if index >= (fixed if block.fixed else len(blocks)) - _BOUNDARIES:
                name = running.digest()[:16]
                with self._lock:
                    last, gaps, lifetime = self._uses.get(name, (None, (), None))
                if last is not None:
                    gaps = (*gaps, now - last)[-_GAPS:]
                found.append(_Boundary(block, name, tokens, gaps, lifetime))
        return found

    def _divergence(
        self, stream: bytes, blocks: list[Block], head: _Boundary | None
    ) -> Divergence | None:
        """Only a fixed part never seen before has diverged: applications may take turns."""
        fixed = [block for block in blocks if block.fixed]
        if head is None or _weight(fixed) > _PROMPT_BYTES:
            return None
        with self._lock:
            last, self._last[stream] = self._last.get(stream), fixed
        return diverge(last, fixed) if last and not head.gaps else None


def _weight(blocks: list[Block]) -> int:
    return sum(len(block.encoded) + 256 for block in blocks)


def _choose(
    places: Sequence[_Boundary], choices: Sequence[Lifetime]
) -> list[tuple[_Boundary, Lifetime]]:
    """The longest prefix that pays within the fixed part, and the longest that pays beyond it."""
    marks = []
    for fixed in (True, False):
        for boundary in reversed([b for b in places if b.block.fixed is fixed]):
            if lifetime := cheapest(boundary.gaps, choices):
                marks.append((boundary, lifetime))
                # Anthropic refuses a long lifetime after a short one.
                choices = [choice for choice in choices if choice.seconds <= lifetime.seconds]
                break
    return marks


def _routing_key(prompt: Sequence[_Boundary], minimum: int) -> str:
    """Named after the shortest cacheable prefix, so that a changing block after it splits none."""
    return next((b for b in prompt if b.tokens >= minimum), prompt[-1]).name.hex()


def _is_one_off(api: Api, body: Json) -> bool:
    """Whether nothing suggests that a later request will continue this one."""
    if any(given(body.get(name)) for name in (*api.tool_fields, *api.state_fields)):
        return False
    return all(turn.get("role") in ("system", "developer", "user") for turn in api.turns(body))


def _marked(value: Any, path: Path, api: Api, lifetime: Lifetime) -> Any:
    """A copy with the marker at `path`. Everything else is shared, and keeps its order."""
    if path:
        copy = value.copy()
        copy[path[0]] = _marked(value[path[0]], path[1:], api, lifetime)
        return copy
    if isinstance(value, str):
        return [{"type": api.text_type, "text": value, api.marker: lifetime.marker}]
    return {**value, api.marker: lifetime.marker}
