"""Passes a backend's stream on as it arrives, while folding it into one reply."""

import asyncio
import json
import re
from collections.abc import Callable

import httpx2

from cache_service.gateway.errors import ProxyError
from cache_service.gateway.requests.call import Call
from cache_service.gateway.upstream.backends import Backend
from cache_service.gateway.wire import MISSHAPEN, Framer, data_of

# Errors that come outside an event's data: by its name, in a field of their own, or as bare JSON.
_ERROR = re.compile(rb"^(?:event: ?error|error:|\{)", re.M)
_LINGER = 0.1
"""Seconds to read on after the last event, so that the connection can be used again."""


class Relay:
    """Only the closing events are held back, for the caller to send once the answer is stored."""

    def __init__(self, call: Call, backend: Backend, emit: Callable[[bytes], None]) -> None:
        self._call = call
        self._backend = backend
        self._emit = emit
        self._held: list[bytes] = []
        self.assembler = call.api.assembler()

    async def run(self, response: httpx2.Response) -> bytes:
        """Returns the closing events."""
        assembler, framer, failure = self.assembler, Framer(), None
        try:
            async with asyncio.timeout(None) as patience:
                async for chunk in response.aiter_bytes():
                    for event in framer.feed(chunk):
                        self._take(event)
                        if not assembler.ending or assembler.failed:
                            self._release()
                    if assembler.ended and patience.when() is None:
                        patience.reschedule(asyncio.get_running_loop().time() + _LINGER)
        except TimeoutError:
            pass
        except httpx2.HTTPError as error:
            failure = self._backend.failure(error)
        else:
            self._take_rest(framer.rest)
            assembler.finish()
            if assembler.cut_short:
                message = f"The backend {self._backend.name!r} ended its stream before the answer."
                failure = ProxyError(502, message)
        # No SDK raises on a stream that merely stops.
        if failure and not assembler.ended and not assembler.failed:
            self._held.append(self._call.api.error_event(failure.status, str(failure)))
        return b"".join(self._held)

    def _take(self, event: bytes) -> None:
        assembler, data = self.assembler, data_of(event)
        assembler.failed |= bool(_ERROR.search(event))
        if data == b"[DONE]":
            if not (assembler.ending or assembler.failed):
                # Passed on, it would make an unfinished answer look whole.
                return
            assembler.ending = assembler.ended = True
        elif data:
            try:
                parsed = json.loads(data)
                assembler.add(parsed)
                if self._call.api.is_extra(parsed, self._call.body):
                    return
            except MISSHAPEN:
                assembler.lossless = False
        self._held.append(self._backend.redact(event) if assembler.failed else event)

    def _take_rest(self, rest: bytes) -> None:
        """Bytes after the last blank line: a whole event, Gemini's bare error, or a fragment."""
        if not (text := data_of(rest) or rest.strip()):
            return
        try:
            parsed = None if text == b"[DONE]" else json.loads(text)
        except MISSHAPEN:
            self.assembler.lossless = False
            return
        if parsed is not None and not data_of(rest):
            rest = b"data: " + json.dumps(parsed).encode()
        self._take(rest.rstrip() + b"\n\n")

    def _release(self) -> None:
        if self._held:
            self._emit(b"".join(self._held))
            self._held.clear()
