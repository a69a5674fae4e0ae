"""A closed-loop HTTP client, light enough that the server is what gets measured.

The usual Python clients take longer over a request than the fastest routes here do.
"""

import asyncio
import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter
from urllib.parse import urlsplit

import httptools
import numpy as np

KEY = "sk-bench"
_PATIENCE = 120


@dataclass
class Sample:
    """The latencies of some requests, and the seconds that all of them took together."""

    latencies: list[float] = field(default_factory=list)
    seconds: float = 0.0

    def __add__(self, other: "Sample") -> "Sample":
        return Sample(self.latencies + other.latencies, self.seconds + other.seconds)

    def percentile(self, which: float) -> float:
        return float(np.percentile(self.latencies, which))

    @property
    def p50(self) -> float:
        return self.percentile(50)

    @property
    def p99(self) -> float:
        return self.percentile(99)

    @property
    def rate(self) -> float:
        return len(self.latencies) / self.seconds


def serial(latencies: Iterable[float]) -> Sample:
    latencies = list(latencies)
    return Sample(latencies, sum(latencies))


def post(path: str, body: dict, key: str = KEY) -> bytes:
    content = json.dumps(body, ensure_ascii=False).encode()
    head = (
        f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {key}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return head.encode() + content


class Connection(asyncio.Protocol):
    @classmethod
    async def open(cls, url: str) -> "Connection":
        address = urlsplit(url)
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(cls, address.hostname, address.port))[1]

    def connection_made(self, transport) -> None:
        self.transport, self._reply = transport, None
        self._parser = httptools.HttpResponseParser(self)

    def connection_lost(self, _) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError("The server hung up."))

    def data_received(self, data: bytes) -> None:
        self._received += data
        self._parser.feed_data(data)

    def on_message_complete(self) -> None:
        if not self._reply.done():
            self._reply.set_result(perf_counter())

    async def ask(self, request: bytes, expect: bytes = b"") -> tuple[float, bytes]:
        """The latency, and the reply with its headers, which must be a 200 that holds `expect`."""
        self._received, self._reply = b"", asyncio.get_running_loop().create_future()
        began = perf_counter()
        self.transport.write(request)
        ended, reply = await self._reply, self._received
        if self._parser.get_status_code() != 200 or expect not in reply or b"unavailable" in reply:
            raise RuntimeError(f"Expected {expect!r}, so the figures would be wrong: {reply!r}")
        return ended - began, reply


async def drive(
    url: str,
    requests: Iterable[bytes],
    connections: int = 1,
    *,
    expect: bytes = b"",
    seconds: float | None = None,
    replies: dict[bytes, tuple[float, bytes]] | None = None,
) -> Sample:
    """Send each request once or, with `seconds`, round and round for that long."""
    pending = itertools.cycle(requests) if seconds else iter(requests)
    opened = [await Connection.open(url) for _ in range(connections)]
    latencies, began = [], perf_counter()

    async def work(connection: Connection) -> None:
        for request in pending:
            answered = await connection.ask(request, expect)
            latencies.append(answered[0])
            if replies is not None:
                replies[request] = answered
            if seconds and perf_counter() - began > seconds:
                return

    try:
        async with asyncio.timeout(seconds + _PATIENCE if seconds else None):
            await asyncio.gather(*map(work, opened))
    finally:
        for connection in opened:
            connection.transport.close()
    return Sample(latencies, perf_counter() - began)


def json_of(reply: bytes) -> dict:
    return json.loads(reply.partition(b"\r\n\r\n")[2])
