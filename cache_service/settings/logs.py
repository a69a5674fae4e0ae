"""The `[logs]` table."""

from cache_service.logs import Format
from cache_service.settings.section import Section


class LogSettings(Section):
    format: Format = "auto"
    requests: bool = False
    questions: bool = False
