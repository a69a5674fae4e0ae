"""What has been announced, so that a sender can tell which of its documents have gone."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from cache_service.api.problems import documented
from cache_service.api.routes.schemas import example
from cache_service.api.state import caller_of, service_of
from cache_service.cache.apart import apart
from cache_service.core.documents import EVERY_DOCUMENT, States
from cache_service.core.large import size_of
from cache_service.gateway.wire import encode

router = APIRouter(prefix="/v1", tags=["Revisions"], responses=documented(401, 403, 503))


class AnnouncedDocument(BaseModel):
    id: str
    version: str | None
    deleted: bool
    collection: str | None


class DocumentsReply(BaseModel):
    model_config = example(
        documents=[{"id": "refund-policy", "version": "v8", "deleted": False, "collection": None}]
    )

    documents: list[AnnouncedDocument]


@router.get("/documents", response_model=DocumentsReply)
async def list_documents(request: Request) -> Response:
    """The last that was announced of each of the tenant's documents, in order of id."""
    caller = caller_of(request, "revise")
    states = await service_of(request).ledger.documents(caller.tenant)
    return Response(await apart(size_of(states), _listed, states), media_type="application/json")


def _listed(states: States) -> bytes:
    documents = [
        {"id": name, "version": s.version, "deleted": s.deleted, "collection": s.member_of}
        for name in sorted(states)
        if name != EVERY_DOCUMENT and not (s := states[name]).is_collection
    ]
    return encode({"documents": documents})
