"""The `[logs]` table."""

from cache_service.settings.section import Section
from cache_service.telemetry.logs import Format


class LogSettings(Section):
    format: Format = "auto"
    requests: bool = False
    questions: bool = False
