"""The FastAPI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from cache_service.api import (
    documents,
    entries,
    feedback,
    health,
    langcache,
    problems,
    proxy,
    revisions,
    stats,
)
from cache_service.api.auth import Keyring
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


def create_app(service: Service) -> FastAPI:
    gateway = Gateway(
        settings=service.settings,
        cache=service.cache,
        ledger=service.ledger,
        upkeep=service.upkeep,
        metrics=service.metrics,
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with gateway.running():
            yield

    app = _App(
        title="cache-service",
        summary="A semantic response cache that verifies every hit",
        version=version("cache-service"),
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.service = service
    app.state.gateway = gateway
    app.state.keyring = Keyring(service.settings)
    problems.install(app, service.upkeep.note_fault)
    for module in (entries, revisions, documents, feedback, langcache, proxy, stats, health):
        app.include_router(module.router)
    return app
