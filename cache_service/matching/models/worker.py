"""Runs one model's blocking calls off the event loop, with a deadline and a bounded queue."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from cache_service.core.errors import UnavailableError
from cache_service.matching.models.runtime import model_threads

T = TypeVar("T")


class Worker:
    def __init__(self, name: str, *, threads: int, deadline: float, queue: int) -> None:
        self._name = name
        self._deadline = deadline
        self._queue = queue
        self._waiting = 0
        self._busy_since: dict[int, float] = {}
        self._failure: str | None = None
        self._threads = model_threads(name, threads)

    @property
    def fault(self) -> str | None:
        """What is wrong with the model. A long queue is load, and not a fault."""
        now = time.monotonic()
        if now - min([now, *self._busy_since.values()]) > self._deadline:
            return "not answering"
        return self._failure

    async def run(self, job: Callable[[], T]) -> T:
        if self._waiting >= self._queue:
            raise UnavailableError(self._name, "its queue is full")
        self._waiting += 1
        try:
            # A job that has not started by its deadline is dropped from the queue.
            async with asyncio.timeout(self._deadline):
                return await asyncio.wrap_future(self._threads.submit(self._watched, job))
        except TimeoutError as error:
            raise UnavailableError(self._name, f"no result in {self._deadline:g} s") from error
        finally:
            self._waiting -= 1

    def _watched(self, job: Callable[[], T]) -> T:
        self._busy_since[threading.get_ident()] = time.monotonic()
        try:
            result = job()
        # ONNX Runtime and the tokenizers raise plain Exceptions, which may quote the question.
        except Exception as error:
            self._failure = f"failed with {type(error).__name__}"
            raise UnavailableError(self._name, self._failure) from error
        finally:
            del self._busy_since[threading.get_ident()]
        self._failure = None
        return result

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
