"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.types import ASGIApp

from cache_service.api import problems
from cache_service.api.auth import Keyring
from cache_service.api.langcache import routes as langcache
from cache_service.api.observe import Observed
from cache_service.api.providers import routes as proxy
from cache_service.api.routes import (
    differences,
    documents,
    entries,
    feedback,
    health,
    revisions,
    stats,
    warming,
)
from cache_service.api.routes.console import router as console_router
from cache_service.console.recorder import Recorder
from cache_service.gateway.proxy import Gateway
from cache_service.wiring import Service

_OPEN_PATHS = ("/healthz", "/readyz", "/metrics", "/v1/webhooks/")


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Routes check keys themselves, so the scheme is added to the document here."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in () if path.startswith(_OPEN_PATHS) else operations.values():
                operation["security"] = [{"key": []}]
        return document

    def build_middleware_stack(self) -> ASGIApp:
        """Outside the handler of last resort, so that a 500 has its request id too."""
        service: Service = self.state.service
        stack = super().build_middleware_stack()
        return Observed(stack, service.metrics, service.settings.logs)


def create_app(service: Service, earlier: FastAPI | None = None) -> FastAPI:
    """`earlier` is the application that this one replaces, after a change of settings."""
    gateway = Gateway(service.settings, service)
    recorder = earlier.state.recorder if earlier else Recorder(service)
    if earlier:
        gateway.continue_from(earlier.state.gateway)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with recorder.running(), gateway.running():
            yield

    app = _App(
        title="cache-service",
        summary="A semantic response cache that verifies every hit",
        version=version("cache-service"),
        redoc_url=None,
        lifespan=lifespan,
        # FastAPI's own spans record the query string, where Gemini's clients put their key.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.state.gateway = gateway
    app.state.recorder = recorder
    app.state.keyring = Keyring(service.settings)
    problems.install(app, service.faults.note)
    proxy.shape_routing_errors(app)
    for module in (entries, revisions, documents, feedback, langcache, proxy, stats, health):
        app.include_router(module.router)
    app.include_router(differences.router)
    app.include_router(console_router)
    app.include_router(warming.router)
    return app
