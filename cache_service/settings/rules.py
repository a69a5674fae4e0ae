"""The `[[tenants.NAME.rules]]` tables."""

from typing import Annotated, Self

import regex
from pydantic import AfterValidator, Field, model_validator

from cache_service.core.limits import MAX_TTL
from cache_service.core.rules import Action
from cache_service.settings.section import Section


def _check_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, Field(min_length=1), AfterValidator(_check_pattern)]


class RuleSettings(Section):
    question: Pattern | None = None
    system: Pattern | None = None
    model: Pattern | None = None
    temperature_above: float | None = Field(None, ge=0)
    action: Action | None = None
    ttl: float | None = Field(None, gt=0, le=MAX_TTL)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if {self.question, self.system, self.model, self.temperature_above} == {None}:
            raise ValueError("needs a question, system, model or temperature_above to match")
        if self.action is None and self.ttl is None:
            raise ValueError('needs an action, "bypass" or "exact", or a ttl')
        return self
