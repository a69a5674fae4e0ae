"""Liveness, readiness and metrics. None of them needs a key."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel

from cache_service.api.routes.schemas import example
from cache_service.api.state import service_of
from cache_service.cache.maintenance.health import check_health

router = APIRouter(tags=["Health"])


class Readiness(BaseModel):
    model_config = example(
        ready=True,
        components={"ledger": "ok", "index": "ok", "embedder": "ok", "judge": "ok"},
        warnings=[],
    )

    ready: bool
    components: dict[str, str]
    warnings: list[str]


@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Readiness}})
async def readyz(request: Request, response: Response) -> Readiness:
    """200 while the models and stores work, and 503 with the fault while one does not."""
    service = service_of(request)
    faults = await check_health(service)
    ready = not any(faults.values())
    response.status_code = 200 if ready else 503
    components = {component: fault or "ok" for component, fault in faults.items()}
    return Readiness(ready=ready, components=components, warnings=service.policies.warnings)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    service = service_of(request)
    await check_health(service)
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
