"""New settings for a running service.

Each reading of the settings gets an application of its own, over the same stores and models. A
request stays with the application that it began in, so it never sees half of a change.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from cache_service.api.app import create_app
from cache_service.core.errors import SetupError
from cache_service.settings.changes import differences, reloadable
from cache_service.settings.root import Settings
from cache_service.wiring import Service, maintaining

_DRAIN_POLL = 0.1

log = logging.getLogger(__name__)


class _Running:
    """An application, with the count of its requests and what must be closed after the last."""

    def __init__(self, app: FastAPI) -> None:
        self.app = app
        self.service: Service = app.state.service
        self.requests = 0
        self.lifespan = AsyncExitStack()
        self.maintenance = AsyncExitStack()

    async def start(self) -> None:
        await self.lifespan.enter_async_context(self.app.router.lifespan_context(self.app))
        self.lifespan.push_async_callback(self.maintenance.aclose)
        try:
            await self.maintenance.enter_async_context(maintaining(self.service))
        except BaseException:
            await self.lifespan.aclose()
            raise


class Reloadable:
    """An ASGI application that hands each request to the one with the newest settings."""

    def __init__(self, service: Service, read: Callable[[], Settings]) -> None:
        self._read = read
        self._current = _Running(create_app(service))
        self._retiring: set[asyncio.Task[None]] = set()
        self._reloading = asyncio.Lock()
        self._stopping = False
        self._reloads = service.metrics.reloads

    @property
    def settings(self) -> Settings:
        return self._current.service.settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        running = self._current
        running.requests += 1
        try:
            await running.app(scope, receive, send)
        finally:
            running.requests -= 1

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self._current.start()
        try:
            yield
        finally:
            async with self._reloading:
                self._stopping = True
                await asyncio.gather(*self._retiring, self._current.lifespan.aclose())

    async def reload(self) -> None:
        """Read the settings again. If anything fails, those in force stay in force."""
        async with self._reloading:
            if self._stopping:
                return
            try:
                await self._replace()
            except Exception as error:
                self._reloads.labels("refused").inc()
                unexpected = not isinstance(error, SetupError)
                log.error("Reload refused, and nothing changed. %s", error, exc_info=unexpected)
            else:
                self._reloads.labels("applied").inc()

    async def _replace(self) -> None:
        old = self._current
        settings, waiting = reloadable(self.settings, await asyncio.to_thread(self._read))
        if changed := differences(self.settings, settings):
            service = old.service.with_settings(settings)
            new = _Running(await asyncio.to_thread(create_app, service, old.app))
            await new.start()
            self._current = new
            # A remembered key holds a language that was detected under the old settings.
            service.matcher.keys.clear()
            task = asyncio.create_task(self._retire(old))
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)
        if waiting:
            log.warning("These settings change only at a restart: %s", ", ".join(waiting))
        log.info("Reloaded the settings. Changed: %s", ", ".join(changed) or "nothing")

    async def _retire(self, old: _Running) -> None:
        await old.maintenance.aclose()
        while old.requests and not self._stopping:  # noqa: ASYNC110
            await asyncio.sleep(_DRAIN_POLL)
        old.service.matcher.keys.clear()
        await old.lifespan.aclose()
