"""The proxy's statistics."""

from fastapi import APIRouter, HTTPException, Request

from cache_service.api.problems import documented
from cache_service.api.state import caller_of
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
    return await gateway.accounts.report(caller.tenant)
