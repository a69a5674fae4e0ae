"""The `[models]` table."""

from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path
from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
)

from cache_service.matching.models.prepared import (
    DEFAULT_ADAPTER,
    DEFAULT_EMBEDDER,
    DEFAULT_JUDGE,
    NAMED_ADAPTERS,
)
from cache_service.settings.section import Location, Section


class ModelSettings(Section):
    embedder: str = Field(DEFAULT_EMBEDDER, min_length=1)
    judge: str = Field(DEFAULT_JUDGE, min_length=1)
    adapter: Location | None = None
    cache_dir: Location = user_cache_path("cache-service") / "models"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: PositiveInt | None = None
    deadline: PositiveFloat = 5.0
    queue: PositiveInt = 128
    candidates: int = Field(12, ge=8, le=100)
    judged: int = Field(3, ge=1, le=100)

    @property
    def adapter_path(self) -> Path:
        return NAMED_ADAPTERS.get(str(self.adapter), self.adapter or DEFAULT_ADAPTER)
