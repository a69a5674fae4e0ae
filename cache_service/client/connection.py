"""The one way to a running service, for the clients and the commands alike."""

import math
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx2

from cache_service.client.wire import encode
from cache_service.core.errors import InvalidInputError, SetupError, UnavailableError

T = TypeVar("T")
Send = Callable[..., Awaitable[httpx2.Response]]

DEFAULT_URL = "http://127.0.0.1:8080"


def http_options(url: str, key: str | None, timeout: float) -> dict[str, Any]:
    """For an HTTP client, blocking or not."""
    try:
        parsed = httpx2.URL(url)
    except httpx2.InvalidURL:
        parsed = httpx2.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65_535:
        raise InvalidInputError("url", f"must be the service's root, such as {DEFAULT_URL}")
    if not 0 < timeout < math.inf:
        raise InvalidInputError("timeout", "must be a number of seconds above 0")
    key = (os.environ.get("CACHE_SERVICE_API_KEY", "") if key is None else key).strip()
    # The HTTP library's own complaint would quote the key.
    if not (key.isascii() and key.isprintable()):
        raise InvalidInputError("key", "must be printable ASCII")
    credential = {"Authorization": f"Bearer {key}"} if key else {}
    return {
        "base_url": parsed,
        "headers": {"Content-Type": "application/json", **credential},
        "timeout": timeout,
        # The service closes a connection that has been idle for five seconds: be the first to.
        "limits": httpx2.Limits(max_connections=None, keepalive_expiry=3),
    }


async def request(
    send: Send, method: str, path: str, body: object = None, headers: object = None
) -> httpx2.Response:
    content = None if body is None else encode(body)
    try:
        return await send(method, path, content=content, headers=headers)
    except httpx2.RequestError as error:
        where, cause = _address(error.request.url), type(error).__name__
        raise UnavailableError(
            "service", f"cannot reach {where} ({cause}); start it, or check the URL"
        ) from error


def read_reply(response: httpx2.Response, read: Callable[[httpx2.Response], T]) -> T:
    """What `read` makes of a success. Any other reply raises the error that it stands for."""
    try:
        if response.is_success:
            return read(response)
        refusal = _refusal(response)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnavailableError(
            "service", f"{_address(response.url)} is not a cache-service; check the URL"
        ) from error
    raise refusal


def problem_of(response: httpx2.Response) -> Mapping[str, str]:
    """The service's own account of an error. Empty if something in front of it answered."""
    if response.headers.get("content-type") != "application/problem+json":
        return {}
    problem: dict[str, str] = response.json()
    return problem


def _refusal(response: httpx2.Response) -> Exception:
    status, problem = response.status_code, problem_of(response)
    detail = problem.get("detail", response.reason_phrase)
    if status in (400, 413, 422):
        field = problem.get("field", "body")
        return InvalidInputError(field, detail.removeprefix(f"{field}: "))
    if status in (401, 403):
        wish = " It wants a valid key; pass one, or set CACHE_SERVICE_API_KEY." * (status == 401)
        return SetupError(f"The service answered {status}: {detail}{wish}")
    return UnavailableError("service", f"{_address(response.url)} answered {status}: {detail}")


def _address(url: httpx2.URL) -> str:
    """Enough of a URL to recognise it, without any password in it."""
    return f"{url.scheme}://{url.netloc.decode()}"
