"""Which parts of proxied requests keep them from answers that the tenant holds."""

from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel, Field

from cache_service.api.problems import documented
from cache_service.api.state import caller_of, service_of
from cache_service.gateway.proxy import Gateway

router = APIRouter(prefix="/v1", tags=["Proxy"], responses=documented(401, 403, 503))


class MissedBy(BaseModel):
    parts: list[str] = Field(description="The parts of the request that differed")
    settings: list[str] = Field(description="What might make these hits; empty if nothing would")
    count: int = Field(description="On this replica, since it started")
    entry_id: str | None = Field(description="The entry last missed so, if it is still kept")
    query: str | None = Field(description="That entry's question")


class DifferencesReply(BaseModel):
    differences: list[MissedBy]


@router.get("/stats/differences")
async def differences(request: Request) -> DifferencesReply:
    """Misses on questions that are held under another history, prompt, model or option."""
    caller = caller_of(request, "admin")
    if caller.scopes is not None:
        raise HTTPException(403, "This covers every scope, and this key is limited to some.")
    gateway: Gateway = request.app.state.gateway
    rows = []
    for difference, count, entry_id in gateway.differences.commonest(caller.tenant):
        entry = await service_of(request).ledger.get(caller.tenant, entry_id) if entry_id else None
        rows.append(
            MissedBy(
                parts=[*difference.parts],
                settings=[*difference.settings],
                count=count,
                entry_id=entry.id if entry else None,
                query=entry.query[-1_000:] if entry else None,
            )
        )
    return DifferencesReply(differences=rows)
