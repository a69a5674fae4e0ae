"""Log lines as JSON or as text, each with the id of the request that it belongs to."""

import logging
import sys
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal

from opentelemetry.trace import format_trace_id, get_current_span
from pythonjsonlogger.json import JsonFormatter

Format = Literal["auto", "json", "text"]

_TEXT = "%(asctime)s %(levelname)s %(message)s"
_JSON_NAMES = {"asctime": "time", "levelname": "level", "name": "logger", "exc_info": "exception"}

_request = ContextVar[dict[str, object]]("request")


def begin_request(request_id: str) -> dict[str, object]:
    """Start this task's notes. They outlast the app's call, for the server's own error lines."""
    notes: dict[str, object] = {"request_id": request_id}
    _request.set(notes)
    return notes


def note(**facts: object) -> None:
    """Add to the line that will be logged for the request under way, if there is one."""
    _request.get({}).update(facts)


def _add_ids(record: logging.LogRecord) -> bool:
    if notes := _request.get(None):
        record.request_id = notes["request_id"]
    if (context := get_current_span().get_span_context()).is_valid:
        record.trace_id = format_trace_id(context.trace_id)
    return True


class _Json(JsonFormatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")


class _Text(logging.Formatter):
    _USUAL = frozenset({*vars(logging.makeLogRecord({})), "message", "asctime"})

    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = (f"{name}={v!r}" for name, v in vars(record).items() if name not in self._USUAL)
        return " ".join([super().formatMessage(record), *fields])


def log_handler(style: Format) -> logging.Handler:
    """Writes to standard error. `auto` is text on a terminal, and JSON anywhere else."""
    handler = logging.StreamHandler()
    handler.addFilter(_add_ids)
    if style == "text" or (style == "auto" and sys.stderr.isatty()):
        handler.setFormatter(_Text(_TEXT))
    else:
        handler.setFormatter(_Json(f"{_TEXT} %(name)s", rename_fields=_JSON_NAMES))
    return handler
