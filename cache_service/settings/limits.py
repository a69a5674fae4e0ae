"""The tables of docs/limits.md: what tenants may use, what backends can take, and routes."""

from decimal import Decimal
from typing import Annotated, Any, Literal, NoReturn

import jsonschema_rs
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from cache_service.settings.section import Section

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1_024)]
Phrases = Annotated[tuple[Name, ...], Field(max_length=100)]


class Rates(Section):
    rpm: PositiveInt | None = None
    tpm: PositiveInt | None = None


class Allowance(Rates):
    budget: Decimal | None = Field(None, ge=0, le=1_000_000)
    """US dollars. The bound keeps billionths of one exact in Lua's numbers."""


class TenantLimits(Allowance):
    period: Literal["day", "month"] = "month"
    user: Allowance = Allowance()
    task: Allowance = Allowance()


class ModelLimits(Rates):
    concurrency: PositiveInt | None = None
    queue: NonNegativeInt = 100
    queue_wait: PositiveFloat = 10.0


class RetrySettings(Section):
    times: int = Field(0, ge=0, le=10)
    wait: PositiveFloat = 0.5
    max_wait: PositiveFloat = 10.0


class BreakerSettings(Section):
    failures: PositiveInt = 5
    cooldown: PositiveFloat = 30.0


class Fallback(Section):
    backend: str
    model: Name | None = None


class PhraseChecks(Section):
    required: Phrases = ()
    forbidden: Phrases = ()


def _no_fetching(uri: str) -> NoReturn:
    raise ValueError("only references within the schema are followed")


def validator_of(schema: dict[str, Any]) -> "jsonschema_rs.Validator":
    return jsonschema_rs.validator_for(schema, retriever=_no_fetching)


class RouteSettings(PhraseChecks):
    models: tuple[Name, ...] = ()
    json_schema: dict[str, Any] | None = None
    fallback: tuple[Fallback, ...] = ()

    @field_validator("json_schema")
    @classmethod
    def _compiles(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        try:
            validator_of(schema or {})
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"is not a JSON schema: {str(error).splitlines()[0]}") from None
        return schema
