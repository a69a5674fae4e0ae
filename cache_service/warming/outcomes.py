"""What the service and the `warm` command tell each other."""

from dataclasses import dataclass
from enum import StrEnum, auto

from pydantic import BaseModel, Field

from cache_service.core.reasons import Reason


class Estimate(BaseModel):
    backend: str
    model: str | None = Field(description="The one that is asked first")
    input_tokens: int
    output_tokens: int
    cost: float | None = Field(description="US dollars; null if the price is not known")
    batch_cost: float | None


class Plan(BaseModel):
    tenant: str
    identity: str = Field(description="Equal for lines that would make the same entry")
    lease: str
    cached: bool = Field(description="Whether this very question has an answer now")
    refusal: Reason | None = Field(description="Why an answer would not be stored")
    estimate: Estimate | None = Field(description="Null for a line without a request")
    budgets: dict[str, float] = Field({}, description="US dollars left in each that applies")


class Fate(StrEnum):
    """How a line can end, besides as the `Reason` of its store."""

    CACHED = auto()
    REPEATED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Outcome:
    name: str
    """A Fate or a Reason."""
    detail: str = ""

    @property
    def warm(self) -> bool:
        return self.name in (Reason.STORED, Fate.CACHED, Fate.REPEATED)
