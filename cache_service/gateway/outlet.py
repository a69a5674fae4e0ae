"""Carries a reply from the task that makes it to the client, who may hang up first."""

import asyncio
from collections.abc import AsyncIterator

from cache_service.gateway.errors import ProxyError
from cache_service.gateway.requests.call import Reply


class Outlet:
    def __init__(self) -> None:
        self._reply: asyncio.Future[Reply | BaseException] = (
            asyncio.get_running_loop().create_future()
        )
        self._chunks = asyncio.Queue[bytes | None]()

    def send(self, reply: Reply) -> None:
        self._reply.set_result(reply)

    def begin_stream(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.send(Reply(status, headers, self._stream()))

    def emit(self, chunk: bytes) -> None:
        self._chunks.put_nowait(chunk)

    def close(self, task: asyncio.Task[None]) -> None:
        """The task has ended. If it sent no reply, the client gets its error."""
        self._chunks.put_nowait(None)
        if not self._reply.done():
            error = None if task.cancelled() else task.exception()
            self._reply.set_result(
                error or ProxyError(502, "The service is stopping. Send it again.")
            )

    async def _stream(self) -> AsyncIterator[bytes]:
        while (chunk := await self._chunks.get()) is not None:
            yield chunk

    async def reply(self) -> Reply:
        reply = await asyncio.shield(self._reply)
        if isinstance(reply, BaseException):
            raise reply
        return reply
