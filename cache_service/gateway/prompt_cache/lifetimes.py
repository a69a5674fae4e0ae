"""How long each provider caches a prompt, from what size, and which lifetime pays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import Json

READ_COST = 0.1
"""Like `Lifetime.write_cost`, a multiple of the input price."""

_MINIMUMS = {
    "*claude-opus-4-[56]*": 4_096,
    "*claude-haiku-4-5*": 4_096,
    "*claude-opus-4-7*": 2_048,
    "*claude-3*haiku*": 2_048,
    "*claude-*-5-[1-9]*": 512,
    "*claude-opus-5*": 512,
    "*claude-fable-5*": 512,
    "*claude-mythos-5*": 512,
    "gemini-2*": 2_048,
    "gemini-*": 4_096,
    "*": 1_024,
}
_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")


@dataclass(frozen=True, slots=True)
class Lifetime:
    seconds: int
    write_cost: float
    marker: Json


_5M = Lifetime(300, 1.25, {"type": "ephemeral"})
_1H = Lifetime(3_600, 2.0, {"type": "ephemeral", "ttl": "1h"})
_30M = Lifetime(1_800, 1.25, {"mode": "explicit"})
_12H = Lifetime(43_200, 2.5, {"mode": "explicit", "ttl": "12h"})


def minimum_tokens(model: str, overrides: Mapping[str, int]) -> int:
    table = (*overrides.items(), *_MINIMUMS.items())
    return next(tokens for pattern, tokens in table if fnmatchcase(model, pattern))


def lifetimes(api: Api, model: str) -> tuple[Lifetime, ...]:
    """What a marker can ask for, shortest first. Empty where caching takes no markers."""
    if api.protocol == "anthropic":
        return _5M, _1H
    version = _GPT_VERSION.match(model) if api.protocol == "openai" else None
    if version is None or (int(version[1]), int(version[2] or 0)) < (5, 6):
        return ()
    return (_30M, _12H) if api.name == "responses" else (_30M,)


def cheapest(gaps: Sequence[float], choices: Sequence[Lifetime]) -> Lifetime | None:
    """The lifetime that would have cost least over these gaps. None if none would have paid."""

    def cost(choice: Lifetime | None) -> float:
        if choice is None:
            return 1 + len(gaps)
        uses = (READ_COST if gap < choice.seconds else choice.write_cost for gap in gaps)
        return choice.write_cost + sum(uses)

    return min((None, *choices), key=cost)
