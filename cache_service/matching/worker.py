"""Runs one model's blocking calls off the event loop, with a deadline and a bounded queue."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cache_service.core.errors import UnavailableError

T = TypeVar("T")


class Worker:
    def __init__(self, name: str, *, deadline: float, queue: int) -> None:
        self._name = name
        self._deadline = deadline
        self._queue = queue
        self._waiting = 0
        self._busy_since: float | None = None
        self._failure: str | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=name)

    @property
    def fault(self) -> str | None:
        """What is wrong with the model. A long queue is load, and not a fault."""
        since = self._busy_since
        if since is not None and time.monotonic() - since > self._deadline:
            return "not answering"
        return self._failure

    async def run(self, job: Callable[[], T]) -> T:
        if self._waiting >= self._queue:
            raise UnavailableError(self._name, "its queue is full")
        self._waiting += 1
        try:
            # A job that has not started by its deadline is dropped from the queue.
            async with asyncio.timeout(self._deadline):
                return await asyncio.wrap_future(self._thread.submit(self._watched, job))
        except TimeoutError as error:
            raise UnavailableError(self._name, f"no result in {self._deadline:g} s") from error
        finally:
            self._waiting -= 1

    def _watched(self, job: Callable[[], T]) -> T:
        self._busy_since = time.monotonic()
        try:
            result = job()
        # ONNX Runtime and the tokenizers raise plain Exceptions, which may quote the question.
        except Exception as error:
            self._failure = f"failed with {type(error).__name__}"
            raise UnavailableError(self._name, self._failure) from error
        finally:
            self._busy_since = None
        self._failure = None
        return result

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
