"""The two clients. The blocking one runs the same coroutines, with a sender that never suspends."""

import functools
from collections.abc import Callable, Coroutine
from inspect import iscoroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, overload

import httpx2

from cache_service.client.calls import Calls, Cited, StoreOptions
from cache_service.client.connection import DEFAULT_URL, http_options
from cache_service.core.question import Question

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_TIMEOUT = 5.0


class AsyncClient(Calls):
    """A running service, from asyncio. `key` defaults to the variable CACHE_SERVICE_API_KEY."""

    def __init__(
        self, url: str = DEFAULT_URL, *, key: str | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self._http = httpx2.AsyncClient(**http_options(url, key, timeout))
        super().__init__(self._http.request)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _finish(call: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends. It needs no event loop, and disturbs none."""
    try:
        call.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    call.close()
    raise TypeError("Client cannot wait for an asynchronous result; use AsyncClient")


def _blocking(
    method: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def call(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _finish(method(client._calls, *args, **kwargs))

    return call


class Client:
    """A running service, from any thread. `key` defaults to the variable CACHE_SERVICE_API_KEY."""

    def __init__(
        self, url: str = DEFAULT_URL, *, key: str | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self._http = httpx2.Client(**http_options(url, key, timeout))
        self._calls = Calls(self._send)

    async def _send(self, method: str, route: str, **options: Any) -> httpx2.Response:
        return self._http.request(method, route, **options)

    lookup = _blocking(Calls.lookup)
    store = _blocking(Calls.store)
    revise = _blocking(Calls.revise)
    send_webhook = _blocking(Calls.send_webhook)
    documents = _blocking(Calls.documents)
    delete = _blocking(Calls.delete)
    purge = _blocking(Calls.purge)
    feedback = _blocking(Calls.feedback)

    @overload
    def get_or_compute(
        self, question: Question, compute: Callable[[], Cited[T]], **options: Unpack[StoreOptions]
    ) -> T: ...
    @overload
    def get_or_compute(
        self, question: Question, compute: Callable[[], T], **options: Unpack[StoreOptions]
    ) -> T: ...
    def get_or_compute(
        self, question: Question, compute: Callable[[], object], **options: Unpack[StoreOptions]
    ) -> object:
        """The cached answer, or else what `compute()` gives, stored under the miss's lease."""

        def plain() -> object:
            if iscoroutine(made := compute()):
                made.close()
                raise TypeError("compute is asynchronous; use AsyncClient")
            return made

        return _finish(self._calls.get_or_compute(question, plain, **options))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
