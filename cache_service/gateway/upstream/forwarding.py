"""One call to a backend: prepared for its prompt cache, relayed and accounted for."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cachetools import LRUCache

from cache_service.cache.apart import apart
from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.gateway.billing.accounts import Accounts
from cache_service.gateway.billing.metering import reported_usage
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.outlet import Outlet
from cache_service.gateway.prompt_cache.placement import Placement, PromptCache
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.directives import is_bypass, with_forward_status
from cache_service.gateway.upstream.backends import Backend, Backends
from cache_service.gateway.upstream.checks import Checks
from cache_service.gateway.upstream.relay import Relay
from cache_service.gateway.upstream.tracing import CallTrace
from cache_service.gateway.wire import MISSHAPEN, Json, encode
from cache_service.telemetry.metrics import Metrics

_REMEMBERED = 10_000


@dataclass(frozen=True, slots=True)
class Miss:
    call: Call
    backend: Backend
    reason: Reason
    checks: Checks | None = None
    """With these, even a stream is withheld until all of it has been checked."""


@dataclass(frozen=True, slots=True)
class Answer:
    """What a backend replied, which may be an error."""

    miss: Miss
    status: int
    headers: list[tuple[str, str]]
    body: bytes
    """If `streamed`, only the closing events: the rest has gone to the client."""
    parsed: Json | None = None
    """None for an error, or a stream that did not end."""
    whole: bool = True
    streamed: bool = False
    failed_check: str | None = None
    cost: int | None = None


@dataclass(slots=True)
class Attempt:
    """What one backend call came to. It is filled in even if the call is cancelled."""

    sent: bool = False
    accepted: bool = False
    """The backend began a successful reply, so it bills the call however that ends."""
    answering: bool = False
    failed: bool = False
    ended: bool = False
    failed_check: str | None = None
    usage: Usage | None = None
    cost: int | None = None

    def charge(self, reported: int | None, estimate: int) -> int:
        """A call that was cut short may have used more than it had yet reported."""
        if not self.sent or (self.failed and not self.accepted):
            return 0
        return reported if self.ended and reported is not None else max(reported or 0, estimate)

    @property
    def counts(self) -> dict[str, int]:
        """For the route's statistics."""
        if self.failed and not self.accepted:
            return {}
        passed, unpriced = self.ended and not self.failed_check, self.ended and self.cost is None
        return {"cost": self.cost or 0, "unpriced": int(unpriced), "passed": int(passed)}


@dataclass(slots=True)
class Forwarder:
    backends: Backends
    prompt_cache: PromptCache
    accounts: Accounts
    metrics: Metrics
    clock: Callable[[], float]
    _refusing: LRUCache[str, bool] = field(default_factory=lambda: LRUCache(_REMEMBERED))
    """The backends and models that have refused to be asked for a stream's usage."""

    async def forward(self, miss: Miss, outlet: Outlet, attempt: Attempt) -> Answer:
        """What the proxy adds must not fail a call that would have worked without it."""
        call, name = miss.call, digest(miss.backend.name, miss.call.model, miss.call.api_version)
        asks = miss.backend.settings.stream_usage and not call.directives.no_transform
        asks = asks and call.stream and name not in self._refusing
        answer = await self._send(miss, outlet, attempt, stream_usage=asks)
        if asks and answer.status in (400, 422) and _blames_the_usage_request(answer):
            answer = await self._send(miss, outlet, attempt, stream_usage=False)
            if attempt.accepted:
                self._refusing[name] = True
        return answer

    async def _send(
        self, miss: Miss, outlet: Outlet, attempt: Attempt, *, stream_usage: bool
    ) -> Answer:
        call, backend, attempt.failed = miss.call, miss.backend, False
        content, placement = await apart(
            len(call.raw), self._prepare, call, backend, stream_usage=stream_usage
        )
        trace, withheld = CallTrace(self.metrics, call, backend), list[bytes]()
        emit = trace.timing_first(withheld.append if miss.checks else outlet.emit)
        relay, parsed = Relay(call, backend, emit), None
        try:
            async with trace.over(self.backends.send(backend, trace.call, content)) as response:
                attempt.accepted, attempt.failed = response.is_success, not response.is_success
                answer = Answer(miss, response.status_code, backend.relayed_headers(response), b"")
                is_stream = "text/event-stream" in response.headers.get("content-type", "")
                if is_stream and attempt.accepted:
                    if not miss.checks:
                        headers = with_forward_status(answer.headers, miss.reason, answer.status)
                        # The second header asks nginx not to buffer.
                        outlet.begin_stream(answer.status, [*headers, ("x-accel-buffering", "no")])
                        attempt.answering = True
                    closing = await relay.run(response)
                    answer = _folded(replace(answer, body=b"".join([*withheld, closing])), relay)
                else:
                    body = await response.aread()
                    parsed = _parse(call, body)
                    body = backend.redact(body) if attempt.failed or parsed.get("error") else body
                    answer = replace(answer, body=body, parsed=parsed if attempt.accepted else None)
        except ProxyError:
            attempt.failed = True
            raise
        finally:
            # A call that was cut or cancelled is billed too, for as much as is known.
            usage = usage_of(call, parsed or relay.assembler.reply)
            trace.close(usage)
            self._account(miss, attempt, usage, placement)
        if miss.checks and answer.parsed is None and attempt.accepted:
            raise ProxyError(502, f"The backend {backend.name!r} broke off its stream.")
        attempt.ended = answer.parsed is not None
        if miss.checks and answer.parsed is not None:
            attempt.failed_check = miss.checks.failure(call.api, answer.parsed)
        return replace(answer, failed_check=attempt.failed_check, cost=attempt.cost)

    def _prepare(
        self, call: Call, backend: Backend, *, stream_usage: bool
    ) -> tuple[bytes, Placement | None]:
        if call.kind is not Kind.ANSWER:
            return call.raw, None
        body, placement = call.body, None
        with suppress(*MISSHAPEN):
            body = call.api.outbound(body, stream_usage=stream_usage)
            placement = self.prompt_cache.place(call, body, backend, self.clock())
            body = placement.body
        return call.raw if body is call.body else encode(body), placement

    def _account(
        self, miss: Miss, attempt: Attempt, usage: Usage | None, placement: Placement | None
    ) -> None:
        if attempt.failed:
            self.accounts.failed(miss.call)
            return
        attempt.usage = usage
        attempt.cost = self.accounts.cost(miss.call, miss.backend, usage) if usage else None
        self.accounts.forwarded(miss.call, miss.backend, usage, bypass=is_bypass(miss.reason))
        if usage and placement:
            self.accounts.diagnosed(miss.call, placement.diagnose(usage))


def _blames_the_usage_request(answer: Answer) -> bool:
    is_ours = b"include_usage" not in answer.miss.call.raw
    return is_ours and any(name in answer.body for name in (b"stream_options", b"include_usage"))


def _folded(answer: Answer, relay: Relay) -> Answer:
    """A stream that was withheld for checks need not have its end marker, only its whole answer."""
    folded, withheld = relay.assembler, answer.miss.checks is not None
    is_answer = not (folded.failed or folded.cut_short) if withheld else folded.ended
    whole = folded.ended and folded.lossless and not folded.failed
    return replace(
        answer, parsed=folded.reply if is_answer else None, whole=whole, streamed=not withheld
    )


def _parse(call: Call, body: bytes) -> Json:
    with suppress(*MISSHAPEN):
        parsed = json.loads(body)
        if isinstance(parsed, dict):
            return parsed
        # Without alt=sse, Gemini streams one JSON array.
        assembler = call.api.assembler()
        for event in parsed:
            assembler.add(event)
        return assembler.reply
    return {}


def usage_of(call: Call, reply: Json) -> Usage | None:
    with suppress(*MISSHAPEN):
        return call.api.usage(reply) if call.kind is Kind.ANSWER else reported_usage(reply)
    return None
