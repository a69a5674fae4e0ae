"""The HTTP server, whose stop takes a bounded time."""

import asyncio
import logging
import socket

import uvicorn

from cache_service.api.reload import Reloadable

_BODY_WAIT = 3.0
"""Seconds from a stop for a request's body to arrive. Nothing has been done for it until then."""
_CLEANUP = 2

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, app: Reloadable) -> None:
        # Access logs are off: they cost time on every hit, and a URL can carry a key.
        super().__init__(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off"))
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A request whose connection is closed ends as if its client had left, and is billed."""
        loop, timeout = asyncio.get_running_loop(), self._app.settings.server.stop_timeout
        self.config.timeout_graceful_shutdown = int(timeout) + 1 + _CLEANUP
        timers = [
            loop.call_later(min(_BODY_WAIT, timeout), self._close_incomplete),
            loop.call_later(timeout, self._close_all),
        ]
        try:
            await super().shutdown(sockets)
        finally:
            for timer in timers:
                timer.cancel()

    def _close_incomplete(self) -> None:
        for connection in list(self.server_state.connections):
            if (request := getattr(connection, "cycle", None)) and request.more_body:
                log.warning("Stopping: closed a connection whose request body had not arrived")
                connection.transport.abort()

    def _close_all(self) -> None:
        if connections := list(self.server_state.connections):
            log.warning("Stopping: closed %d connections at server.stop_timeout", len(connections))
        for connection in connections:
            connection.transport.abort()
