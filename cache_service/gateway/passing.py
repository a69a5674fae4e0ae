"""The routes that are not cached. Their bodies stream both ways, and no call is made twice."""

import math
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace

import httpx2

from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.metering import TAIL_BYTES, usage_in_tail
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.limits.quotas import Quotas
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.protocols.responses import with_stored_ids
from cache_service.gateway.requests.call import Call, Reply
from cache_service.gateway.upstream.backends import Backend, Backends
from cache_service.gateway.upstream.forwarding import Attempt
from cache_service.gateway.upstream.routes import Progress, Routes, Target
from cache_service.gateway.upstream.tracing import CallTrace
from cache_service.gateway.wire import MISSHAPEN, encode
from cache_service.telemetry.metrics import Metrics

_RESULTS_URL = re.compile(rb'("results_url"\s*:\s*")[^"]*?(/v1/messages/batches/)')


@dataclass(frozen=True, slots=True)
class PassThrough:
    backends: Backends
    routes: Routes
    quotas: Quotas
    accounts: Accounts
    metrics: Metrics

    @asynccontextmanager
    async def exchange(self, call: Call) -> AsyncIterator[Reply]:
        """Leaving the block hangs up on the backend."""
        if call.kind is Kind.METADATA:
            call = self.routes.first_call(call)
        call = replace(call, path=with_stored_ids(call.path))
        backend, attempt, tail = self.backends.choose(call), Attempt(), bytearray()
        async with AsyncExitStack() as stack:
            trace = await self._admit(stack, Target(call, backend), attempt, tail)
            sending = self.backends.send(backend, trace.call if trace else call, _content(call))
            try:
                attempt.sent = True
                response = await stack.enter_async_context(
                    trace.over(sending) if trace else sending
                )
            except ProxyError:
                attempt.failed = True
                raise
            attempt.accepted, attempt.failed = response.is_success, not response.is_success
            headers = backend.relayed_headers(response)
            if attempt.failed or _lists_batches(call):
                body = _RESULTS_URL.sub(rb"\1\2", backend.redact(await response.aread()))
                await stack.aclose()
                yield Reply(response.status_code, headers, body)
                return

            async def relayed() -> AsyncIterator[bytes]:
                async for chunk in _chunks(backend, response):
                    tail.extend(chunk)
                    del tail[:-TAIL_BYTES]
                    yield chunk
                attempt.ended = True
                # Before the reply ends, so that the client's next call finds this one paid for.
                await stack.aclose()

            yield Reply(response.status_code, [*headers, ("x-accel-buffering", "no")], relayed())

    async def _admit(
        self, stack: AsyncExitStack, target: Target, attempt: Attempt, tail: bytearray
    ) -> CallTrace | None:
        """Takes the call's share of the limits. Closing `stack` books what it used."""
        call, backend = target.call, target.backend
        if call.kind is Kind.METADATA:
            return None
        try:
            cleared = self.quotas.cleared(target, Progress(math.inf, None), attempt)
            await stack.enter_async_context(cleared)
        except ProxyError:
            self.accounts.noted(call, "refusals")
            raise
        trace = CallTrace(self.metrics, call, backend)

        @stack.callback
        def book() -> None:
            if attempt.failed:
                self.accounts.failed(call)
            elif call.kind is Kind.FREE:
                attempt.usage = Usage(input=0, output=0)
                self.accounts.forwarded_free(call)
            elif call.kind is Kind.STATELESS:
                usage = attempt.usage = usage_in_tail(call, bytes(tail))
                attempt.cost = self.accounts.cost(call, backend, usage) if usage else None
                self.accounts.forwarded(call, backend, usage, bypass=True)
            trace.close(attempt.usage)

        return trace


def _content(call: Call) -> bytes:
    with suppress(*MISSHAPEN):
        if (sent := call.api.outbound(call.body, stream_usage=False)) is not call.body:
            return encode(sent)
    return call.raw


async def _chunks(backend: Backend, response: httpx2.Response) -> AsyncIterator[bytes]:
    """An event can hold an error. Anything else may be a file, which must arrive unchanged."""
    is_events = "text/event-stream" in response.headers.get("content-type", "")
    async for chunk in response.aiter_bytes():
        yield backend.redact(chunk) if is_events else chunk


def _lists_batches(call: Call) -> bool:
    """The SDK would take its key to a batch's `results_url`. It reads a bare path as ours."""
    return call.path.startswith("/v1/messages/batches") and not call.path.endswith("/results")
