"""The `[tenants.NAME.referee]` and `[tenants.NAME.audits]` tables."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from cache_service.settings.section import Section


class RefereeSettings(Section):
    backend: str
    model: str = Field(min_length=1)
    mode: Literal["wait", "background"] = "wait"
    deadline: float = Field(2.0, gt=0, le=30)
    min_confidence: float = Field(0.05, ge=0, le=1)
    max_tokens: PositiveInt = 256
    request: dict[str, Any] = Field(default_factory=dict)


class AuditSettings(Section):
    share: float = Field(0.0, ge=0, le=1)
    max_false_hits: float | None = Field(None, gt=0, lt=1)

    @model_validator(mode="after")
    def _limit_needs_audits(self) -> Self:
        if self.max_false_hits is not None and not self.share:
            raise ValueError("max_false_hits needs a share above 0, such as 0.05")
        return self
