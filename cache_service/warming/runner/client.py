"""The running service, as the commands reach it."""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import httpx2

from cache_service.client.connection import Send, http_options, read_reply, request
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.reasons import Reason
from cache_service.gateway.wire import MISSHAPEN, Json
from cache_service.warming.outcomes import Fate, Outcome, Plan
from cache_service.warming.runner.batches import error_of, is_passing
from cache_service.warming.runner.lines import Line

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
    def __init__(self, send: Send, providers: httpx2.AsyncClient) -> None:
        self._send = send
        self.providers = providers
        """For the providers' batch APIs, which must not see the service's key."""
        self._reached = False

    async def plan(self, line: Line, lease: str | None = None) -> Plan:
        return await self._own(line, "plan", {"lease": lease}, Plan.model_validate)

    async def store(self, line: Line, lease: str, **content: Any) -> Outcome:
        """`content` is an `answer`, or a `reply` with its `batch_id` if it has one.

        With none, the line's wordings are added to the answer that its question has.
        """
        fields = {"lease": lease, **content}
        return await self._own(line, "store", fields, lambda reply: Outcome(reply["reason"]))

    async def ask(self, line: Line, lease: str, *, fresh: bool = False) -> Outcome:
        """Have a model answer, through the proxy and so within its limits and budgets."""
        asked, for_lookup = line.order["request"], "question" in line.order
        control = "no-cache, no-store" if for_lookup else "no-cache" if fresh else ""
        headers = {**asked["headers"], "cache-control": control}

        async def recheck() -> None:
            # The proxy dates each try from its arrival, and would miss a revision in the pause.
            if refusal := (await self.plan(line, lease)).refusal:
                raise _OvertakenError(refusal)

        try:
            response = await self._post(
                asked["url"], asked["body"], headers, billed=True, before_retry=recheck
            )
        except _OvertakenError as error:
            return Outcome(error.reason)
        if not response.is_success:
            return Outcome(Fate.FAILED, error_of(response))
        ours = response.headers.get("cache-status", "").rpartition(", ")[2]
        status = dict(part.partition("=")[::2] for part in ours.split("; "))
        # A deferred store may yet be refused, and only one that is waited for can be reported.
        if for_lookup or (status.get("detail") == Reason.DEFERRED and "fallback" not in status):
            try:
                reply = dict(response.json())
            except MISSHAPEN:
                return Outcome(Reason.UNSUPPORTED)
            return await self.store(line, lease, reply=reply)
        if "fallback" in status:
            return Outcome(Fate.FAILED, f"the fallback {status['fallback']} answered in its place")
        if "stored" in status:
            return Outcome(Reason.STORED)
        if status.get("detail") in (Reason.EXACT, Reason.SEMANTIC):
            return Outcome(Fate.CACHED)
        return Outcome(status.get("detail", Fate.FAILED), f"not stored ({ours})")

    async def _own(self, line: Line, route: str, fields: Json, read: Callable[[Any], T]) -> T:
        response = await self._post(f"/v1/warm/{route}", line.order | fields, {}, billed=False)
        if response.status_code in (400, 403, 413, 422):
            raise InvalidInputError(line.where, error_of(response).partition(", ")[2])
        return read_reply(response, lambda reply: read(reply.json()))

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
        encoded = {name.encode(): value.encode() for name, value in headers.items()}
        tries = 0
        while True:
            tries += 1
            pause = FIRST_PAUSE * 2 ** (tries - 1) * random.uniform(1, 1.5)
            try:
                response = await request(self._send, "POST", path, body, encoded)
            except UnavailableError as error:
                safe = not billed or isinstance(error.__cause__, _NOT_SENT)
                if tries == _TRIES or not (self._reached and safe):
                    raise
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
    timeout = httpx2.Timeout(None, connect=10)
    options: Json = http_options(url, key, 10) | {"timeout": timeout}
    async with httpx2.AsyncClient(**options) as http, httpx2.AsyncClient(timeout=timeout) as others:
        yield ServiceClient(http.request, others)
