"""The running service, as the commands reach it."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2

from cache_service.core.errors import InvalidInputError, SetupError
from cache_service.core.reasons import Reason
from cache_service.gateway.warming.batches import error_of, is_passing
from cache_service.gateway.warming.lines import Line
from cache_service.gateway.warming.outcomes import Fate, Outcome, Plan
from cache_service.gateway.wire import MISSHAPEN, Json, encode

T = TypeVar("T")

FIRST_PAUSE = 0.5
_TRIES = 6
_LONGEST_PAUSE = 120
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)


async def for_each(items: Iterable[T], job: Callable[[T], Awaitable[None]], workers: int) -> None:
    """After a failure no job starts, and those under way finish, since they are paid for."""
    queue, failures = iter(items), list[Exception]()

    async def work() -> None:
        for item in queue:
            try:
                await job(item)
            except Exception as error:
                failures.append(error)
            if failures:
                return

    await asyncio.gather(*(work() for _ in range(workers)))
    if failures:
        raise failures[0]


class _OvertakenError(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class ServiceClient:
    def __init__(self, http: httpx2.AsyncClient, url: str, key: str | None) -> None:
        self.http = http
        self._url = url.rstrip("/")
        self._key = {"authorization": f"Bearer {key.strip()}"} if key else {}
        self._reached = False

    async def plan(self, line: Line, lease: str | None = None) -> Plan:
        return await self._own(line, "plan", {"lease": lease}, Plan.model_validate)

    async def store(self, line: Line, lease: str, **content: Any) -> Outcome:
        """`content` is an `answer`, or a `reply` with its `batch_id` if it has one."""
        fields = {"lease": lease, **content}
        return await self._own(line, "store", fields, lambda reply: Outcome(reply["reason"]))

    async def ask(self, line: Line, lease: str, *, fresh: bool = False) -> Outcome:
        """Have a model answer, through the proxy and so within its limits and budgets."""
        request, for_lookup = line.order["request"], "question" in line.order
        control = "no-cache, no-store" if for_lookup else "no-cache" if fresh else ""
        headers = {**request["headers"], "cache-control": control}

        async def recheck() -> None:
            # The proxy dates each try from its arrival, and would miss a revision in the pause.
            if refusal := (await self.plan(line, lease)).refusal:
                raise _OvertakenError(refusal)

        try:
            response = await self._post(
                request["url"], request["body"], headers, billed=True, before_retry=recheck
            )
        except _OvertakenError as error:
            return Outcome(error.reason)
        if not response.is_success:
            return Outcome(Fate.FAILED, error_of(response))
        if for_lookup:
            try:
                reply = dict(response.json())
            except MISSHAPEN:
                return Outcome(Reason.UNSUPPORTED)
            return await self.store(line, lease, reply=reply)
        ours = response.headers.get("cache-status", "").rpartition(", ")[2]
        status = dict(part.partition("=")[::2] for part in ours.split("; "))
        if "fallback" in status:
            return Outcome(Fate.FAILED, f"the fallback {status['fallback']} answered in its place")
        if "stored" in status:
            return Outcome(Reason.STORED)
        if status.get("detail") in (Reason.EXACT, Reason.SEMANTIC):
            return Outcome(Fate.CACHED)
        return Outcome(status.get("detail", Fate.FAILED), f"not stored ({ours})")

    async def _own(self, line: Line, route: str, fields: Json, read: Callable[[Any], T]) -> T:
        response = await self._post(f"/v1/warm/{route}", line.order | fields, {}, billed=False)
        if response.status_code == 401:
            raise SetupError(
                "The service wants a valid key. Pass --key, or set CACHE_SERVICE_API_KEY."
            )
        if response.status_code in (400, 403, 413, 422):
            raise InvalidInputError(line.where, error_of(response).partition(", ")[2])
        if is_passing(response.status_code):
            raise SetupError(f"{self._url} answered {error_of(response)}")
        try:
            return read(response.json())
        except MISSHAPEN:
            raise SetupError(f"{self._url} is not a cache-service. Check --url.") from None

    async def _post(
        self,
        path: str,
        body: Json,
        headers: Mapping[str, str],
        *,
        billed: bool,
        before_retry: Callable[[], Awaitable[None]] | None = None,
    ) -> httpx2.Response:
        """A call that may have been billed is repeated only if its reply says that it failed."""
        sent = {**headers, **self._key, "content-type": "application/json"}
        encoded = {name.encode(): value.encode() for name, value in sent.items()}
        tries = 0
        while True:
            tries += 1
            pause = FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(1, 1.5)
            try:
                response = await self.http.post(
                    self._url + path, content=encode(body), headers=encoded
                )
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                safe = not billed or isinstance(error, _NOT_SENT)
                if tries == _TRIES or not (self._reached and safe):
                    raise SetupError(
                        f"Cannot reach the service at {self._url} ({type(error).__name__}). "
                        "Start it, or pass --url."
                    ) from None
            else:
                self._reached = True
                asked = response.headers.get("retry-after", "")
                pause = max(pause, float(asked) if asked.isdecimal() else 0)
                futile = response.headers.get("x-should-retry") == "false" or pause > _LONGEST_PAUSE
                if tries == _TRIES or futile or not is_passing(response.status_code):
                    return response
            await asyncio.sleep(pause)
            if before_retry is not None:
                await before_retry()


@asynccontextmanager
async def connect(url: str, key: str | None) -> AsyncIterator[ServiceClient]:
    # The service bounds the time of a backend call.
    timeout, limits = httpx2.Timeout(None, connect=10), httpx2.Limits(max_connections=None)
    async with httpx2.AsyncClient(timeout=timeout, limits=limits) as http:
        yield ServiceClient(http, url, key)
