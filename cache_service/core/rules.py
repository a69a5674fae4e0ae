"""An operator's own rules on which requests are cached, and for how long."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import regex

from cache_service.core.prompt import Prompt

_PATIENCE = 0.05
"""Seconds for one pattern on one text."""

Action = Literal["bypass", "exact"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Rule:
    """It applies when all the conditions given hold. Patterns ignore case."""

    question: str | None = None
    system: str | None = None
    model: str | None = None
    temperature_above: float | None = None
    action: Action | None = None
    ttl: float | None = None

    def applies(self, query: str, prompt: Prompt) -> bool:
        # The providers' default temperature is 1.
        temperature = 1 if prompt.temperature is None and prompt.model else prompt.temperature
        if self.temperature_above is not None and (temperature or 0) <= self.temperature_above:
            return False
        texts = (self.question, query), (self.system, prompt.system), (self.model, prompt.model)
        return all(
            pattern is None or regex.search(pattern, text, regex.IGNORECASE, timeout=_PATIENCE)
            for pattern, text in texts
        )


@dataclass(frozen=True, slots=True)
class Ruling:
    action: Action | None = None
    ttl: float | None = None


_NO_RULING = Ruling()


def ruling_of(rules: Iterable[Rule], query: str, prompt: Prompt) -> Ruling:
    """The strictest of the rules that apply. A pattern that runs out of time means a bypass."""
    try:
        applying = [rule for rule in rules if rule.applies(query, prompt)]
    except TimeoutError:
        return Ruling("bypass")
    if not applying:
        return _NO_RULING
    action = min((rule.action for rule in applying if rule.action), default=None)
    return Ruling(action, min((rule.ttl for rule in applying if rule.ttl), default=None))
