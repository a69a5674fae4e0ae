"""The `[storage]` table."""

from platformdirs import user_data_path
from pydantic import (
    PositiveFloat,
)

from cache_service.settings.section import Location, Section


class StorageSettings(Section):
    data_dir: Location = user_data_path("cache-service")
    sweep_interval: PositiveFloat = 60.0
