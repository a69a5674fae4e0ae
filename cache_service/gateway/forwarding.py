"""One call to a backend: prepared for its prompt cache, relayed, accounted for and stored."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache as once

import httpx2

from cache_service.core.reasons import Reason
from cache_service.core.results import StoreResult
from cache_service.gateway.accounts import Accounts
from cache_service.gateway.backends import Backend, Backends
from cache_service.gateway.call import Call, Reply
from cache_service.gateway.checks import Checks
from cache_service.gateway.directives import forward_kind, forward_status
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.flight import Ending, Flight
from cache_service.gateway.keeping import answer_of
from cache_service.gateway.prompt_cache import Placement, PromptCache
from cache_service.gateway.relay import Relay
from cache_service.gateway.usage import Usage
from cache_service.gateway.watch import Watch
from cache_service.gateway.wire import MISSHAPEN, Json, encode
from cache_service.metrics import Metrics


@dataclass(frozen=True, slots=True)
class Miss:
    call: Call
    backend: Backend
    reason: Reason
    store: Callable[[Json], Awaitable[StoreResult]] | None = None
    """None where the reply is not to be kept."""
    checks: Checks | None = None
    """With these, even a stream is withheld until all of it has been checked."""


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


@dataclass(frozen=True, slots=True, kw_only=True)
class Forwarder:
    backends: Backends
    prompt_cache: PromptCache
    accounts: Accounts
    metrics: Metrics
    clock: Callable[[], float]

    async def forward(self, miss: Miss, flight: Flight, attempt: Attempt) -> Reply | None:
        """Returns the reply for the caller to give, or None if it was streamed to the flight."""
        call, backend = miss.call, miss.backend
        content, placement = self._prepare(call, backend)
        watch = Watch(self.metrics, call, backend)
        withheld: list[bytes] = []
        emit = watch.timing_first(withheld.append if miss.checks else flight.emit)
        relay, failed = Relay(call, backend, emit), False
        result: StoreResult | None = None
        reply: Json = {}

        @once
        def account() -> None:
            watch.close(_usage(call, reply or relay.assembler.reply))
            attempt.failed = failed
            if failed:
                self.accounts.failed(call)
            else:
                usage = attempt.usage = _usage(call, reply or relay.assembler.reply)
                attempt.cost = self.accounts.cost(call, backend, usage) if usage else None
                self._account(miss, usage, placement)

        async def settle_stream() -> None:
            nonlocal result
            account()
            folded = relay.assembler
            whole = folded.lossless and not folded.failed
            result = await _settle(miss, flight, attempt, folded.reply, whole=whole)

        try:
            async with watch.over(self.backends.send(backend, watch.call, content)) as response:
                attempt.accepted, failed = response.is_success, not response.is_success
                if not failed and "text/event-stream" in response.headers.get("content-type", ""):
                    if not miss.checks:
                        # The second header asks nginx not to buffer.
                        headers = [*_headers(miss, response, None), ("x-accel-buffering", "no")]
                        flight.answer(Reply(response.status_code, headers, flight.chunks()))
                        attempt.answering = True
                    await relay.run(response, settle_stream)
                    if not miss.checks:
                        return None
                    account()
                    folded = relay.assembler
                    if folded.failed or folded.cut_short:
                        raise ProxyError(502, f"The backend {backend.name!r} broke off its stream.")
                    if not attempt.ended:
                        result = await _settle(miss, flight, attempt, folded.reply, whole=False)
                    return Reply(200, _headers(miss, response, result), b"".join(withheld))
                body = await response.aread()
            reply = _parse(call, body)
            result = None if failed else await _settle(miss, flight, attempt, reply, whole=True)
            if failed or reply.get("error"):
                body = backend.redact(body)
            return Reply(response.status_code, _headers(miss, response, result), body)
        except ProxyError:
            failed = True
            raise
        finally:
            # A call that was cut or cancelled is billed too, for as much as is known.
            account()

    def _prepare(self, call: Call, backend: Backend) -> tuple[bytes, Placement | None]:
        body, placement = call.body, None
        with suppress(*MISSHAPEN):
            stream_usage = backend.settings.stream_usage and not call.directives.no_transform
            body = call.api.outbound(body, stream_usage=stream_usage)
            placement = self.prompt_cache.place(call, body, backend, self.clock())
            body = placement.body
        return call.raw if body is call.body else encode(body), placement

    def _account(self, miss: Miss, usage: Usage | None, placement: Placement | None) -> None:
        bypass = forward_kind(miss.reason) == "bypass"
        self.accounts.forwarded(miss.call, miss.backend, usage, bypass=bypass)
        if usage and placement:
            self.accounts.diagnosed(miss.call, placement.diagnose(usage))

    async def pass_through(self, call: Call) -> Reply:
        """For model lists and token counts, which are neither cached nor billed."""
        backend = self.backends.choose(call)
        content = call.raw
        with suppress(*MISSHAPEN):
            if (sent := call.api.outbound(call.body, stream_usage=False)) is not call.body:
                content = encode(sent)
        async with self.backends.send(backend, call, content) as response:
            body = await response.aread()
        body = body if response.is_success else backend.redact(body)
        return Reply(response.status_code, backend.relayed_headers(response), body)


async def _settle(
    miss: Miss, flight: Flight, attempt: Attempt, reply: Json, *, whole: bool
) -> StoreResult | None:
    """Store the reply if it is fit to be, and let the waiters go."""
    api, attempt.ended = miss.call.api, True
    attempt.failed_check = miss.checks.failure(api, reply) if miss.checks else None
    if attempt.failed_check:
        # The waiters stay, since a stronger model may yet answer.
        return StoreResult(Reason.CHECK_FAILED)
    if miss.store is None:
        return None
    try:
        answer = answer_of(miss.call, reply, _usage(miss.call, reply), whole=whole)
        result = StoreResult(answer) if isinstance(answer, Reason) else await miss.store(answer)
    except MISSHAPEN:
        result = StoreResult(Reason.UNSUPPORTED)
    flight.end(Ending.STORED if result.stored else Ending.UNSHARED)
    return result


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


def _usage(call: Call, reply: Json) -> Usage | None:
    with suppress(*MISSHAPEN):
        return call.api.usage(reply)
    return None


def _headers(
    miss: Miss, response: httpx2.Response, result: StoreResult | None
) -> list[tuple[str, str]]:
    relayed = miss.backend.relayed_headers(response)
    ours = forward_status(
        miss.reason,
        response.status_code,
        entry_id=result.entry_id if result else None,
        refusal=result.reason if result and not result.stored else None,
    )
    earlier = [value for name, value in relayed if name == "cache-status"]
    others = [(name, value) for name, value in relayed if name != "cache-status"]
    return [*others, ("cache-status", ", ".join([*earlier, ours]))]
