"""Which failures are worth another try, how long to wait, and when to stop asking a backend."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from cache_service.gateway.errors import ProxyError, RefusalError
from cache_service.gateway.requests.call import Reply
from cache_service.gateway.upstream.forwarding import Answer
from cache_service.gateway.wire import MISSHAPEN, Json
from cache_service.settings.limits import BreakerSettings, RetrySettings

Failure = Answer | Reply | ProxyError


def is_outage(outcome: Failure) -> bool:
    """Whether the fault is the backend's, so that another backend might do better."""
    if isinstance(outcome, RefusalError):
        return False
    return outcome.status in (402, 408, 429) or outcome.status >= 500


def pause_after(
    failure: Failure, retried: int, settings: RetrySettings, *, now: float, chance: float
) -> float | None:
    """Seconds until the next try, or None if there is to be none. `chance` is from 0 to 1."""
    headers, error = dict(failure.headers), _error_of(failure)
    if retried >= settings.times or not _is_retryable(failure.status, headers, error):
        return None
    backoff = min(settings.wait * 2.0**retried, settings.max_wait)
    asked = _wait_asked(headers, error, now)
    if asked is None:
        return backoff * (1 + chance) / 2
    # Calls that were refused together were given the same time, and must not return together.
    return asked + backoff * chance / 2 if asked <= settings.max_wait else None


def _error_of(failure: Failure) -> Json:
    with suppress(*MISSHAPEN):
        if not isinstance(failure, ProxyError) and isinstance(failure.body, bytes):
            return dict(json.loads(failure.body)["error"])
    return {}


def _is_retryable(status: int, headers: Mapping[str, str], error: Json) -> bool:
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        return told == "true"
    if status == 429:
        # Money or a daily quota has run out: OpenAI's, Anthropic's and Gemini's words for it.
        said = str([error.get(name) for name in ("type", "code", "details")])
        final = ("insufficient_quota", "enforced_spend_limit_reached", "PerDay")
        return not any(word in said for word in final)
    return status in (408, 409) or (status >= 500 and status != 501)


def _wait_asked(headers: Mapping[str, str], error: Json, now: float) -> float | None:
    readings = (
        lambda: float(headers["retry-after-ms"]) / 1_000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - now,
        lambda: max(float(d["retryDelay"][:-1]) for d in error["details"] if "retryDelay" in d),
    )
    for read in readings:
        with suppress(*MISSHAPEN, OverflowError):
            if not math.isnan(seconds := read()):  # type: ignore[no-untyped-call]
                return max(0.0, seconds)
    return None


class Breaker:
    """Opens after a run of failures. From then on, one call in each cooldown is let through."""

    def __init__(self, settings: BreakerSettings) -> None:
        self._settings = settings
        self._failures = 0
        self._until = 0.0

    def wait(self, now: float) -> float:
        """Seconds until a call may go; 0 if one may go now."""
        return max(0.0, self._until - now) if self._failures >= self._settings.failures else 0.0

    def note_call(self, now: float) -> None:
        self._until = now + self._settings.cooldown

    def note_outcome(self, now: float, *, failed: bool) -> None:
        self._failures = self._failures + 1 if failed else 0
        self._until = now + self._settings.cooldown
