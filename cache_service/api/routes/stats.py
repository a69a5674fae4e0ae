"""The proxy's statistics, and the questions that miss."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request

from cache_service.api.problems import documented
from cache_service.api.state import caller_of, service_of
from cache_service.console.misses import Misses, list_misses
from cache_service.console.view import View
from cache_service.core.misses import MAX_MISSES
from cache_service.gateway.billing.report import Report
from cache_service.gateway.proxy import Gateway

router = APIRouter(prefix="/v1", tags=["Proxy"], responses=documented(401, 403, 503))


@router.get("/stats")
async def stats(request: Request) -> Report:
    """Tokens and money spent and saved through the proxy, for the key's tenant, by model."""
    caller = caller_of(request, "admin")
    if caller.scopes is not None:
        raise HTTPException(403, "Statistics cover every scope, and this key is limited to some.")
    gateway: Gateway = request.app.state.gateway
    report = await gateway.accounts.report(caller.tenant)
    report.false_hits = await gateway.oversight.false_hits(caller.tenant)
    return report


@router.get("/stats/misses", responses=documented(422))
async def misses(
    request: Request, limit: Annotated[int, Query(ge=1, le=MAX_MISSES)] = 50
) -> Misses:
    """The most frequent missed questions in the key's scopes, grouped by meaning."""
    caller = caller_of(request, "admin")
    view = View(caller.tenant, caller.scopes, caller.may_use)
    return await list_misses(service_of(request), view, 0, limit)
