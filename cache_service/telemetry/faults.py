"""Failures of a model or a store that the service carries on through."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cache_service.core.errors import UnavailableError
from cache_service.telemetry.metrics import Metrics

_LOG_EVERY = 10

log = logging.getLogger(__name__)


class Faults:
    """Counts each fault, and logs a component's at most every ten seconds."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._logged: dict[str, float] = {}

    def note(self, error: UnavailableError) -> None:
        self._metrics.faults.labels(error.component).inc()
        now = time.monotonic()
        if now >= self._logged.get(error.component, now):
            self._logged[error.component] = now + _LOG_EVERY
            log.warning("Unavailable: %s", error)

    @contextmanager
    def tolerated(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self.note(error)
