"""The `[storage]` table."""

from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import (
    AnyHttpUrl,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    SecretStr,
)

from cache_service.settings.section import Location, Section

# An empty variable is how a deployment switches a store off.
_BLANK_IS_ABSENT = BeforeValidator(lambda value: value or None)


class StorageSettings(Section):
    data_dir: Location = user_data_path("cache-service")
    sweep_interval: PositiveFloat = 60.0

    redis_url: Annotated[SecretStr | None, _BLANK_IS_ABSENT] = None
    redis_wait_replicas: NonNegativeInt = 0
    redis_lossless: bool = False
    qdrant_url: Annotated[AnyHttpUrl | None, _BLANK_IS_ABSENT] = None
    qdrant_api_key: Annotated[SecretStr | None, _BLANK_IS_ABSENT] = None
    namespace: str = Field("cache-service", pattern=r"^[A-Za-z0-9_-]{1,64}$")
    timeout: PositiveFloat = 1.0

    @property
    def ledger_path(self) -> Path:
        return self.data_dir / "ledger.sqlite3"
