"""The proxy's own errors, in the shape that each provider's SDK reads."""

import math
from typing import Any

from cache_service.settings.backends import Protocol

_KINDS = {
    400: ("invalid_request_error", "INVALID_ARGUMENT"),
    401: ("authentication_error", "UNAUTHENTICATED"),
    403: ("permission_error", "PERMISSION_DENIED"),
    404: ("not_found_error", "NOT_FOUND"),
    405: ("invalid_request_error", "UNIMPLEMENTED"),
    413: ("request_too_large", "INVALID_ARGUMENT"),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED"),
    500: ("api_error", "INTERNAL"),
    502: ("api_error", "UNAVAILABLE"),
    503: ("overloaded_error", "UNAVAILABLE"),
    504: ("timeout_error", "DEADLINE_EXCEEDED"),
}


class ProxyError(Exception):
    """The proxy has no reply from a backend to give. The message is for the client."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


class RefusalError(ProxyError):
    """The request is turned down on its own account, so no other backend is tried."""


def retry_after(seconds: float) -> dict[str, str]:
    return {"retry-after": str(max(1, math.ceil(seconds)))}


def error_body(protocol: Protocol, status: int, message: str) -> dict[str, Any]:
    kind, google_kind = _KINDS.get(status, _KINDS[500])
    if protocol == "gemini":
        return {"error": {"code": status, "message": message, "status": google_kind}}
    if protocol == "anthropic":
        return {"type": "error", "error": {"type": kind, "message": message}, "request_id": None}
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}
