"""What has been announced, so that a sender can tell which of its documents have gone."""

from fastapi import APIRouter, Request
from pydantic import BaseModel

from cache_service.api.problems import documented
from cache_service.api.routes.schemas import example
from cache_service.api.state import caller_of, service_of
from cache_service.core.documents import EVERY_DOCUMENT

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


@router.get("/documents")
async def list_documents(request: Request) -> DocumentsReply:
    """The last that was announced of each of the tenant's documents, in order of id."""
    caller = caller_of(request, "revise")
    states = await service_of(request).ledger.documents(caller.tenant)
    return DocumentsReply(
        documents=[
            AnnouncedDocument(
                id=name, version=state.version, deleted=state.deleted, collection=state.member_of
            )
            for name, state in sorted(states.items())
            if name != EVERY_DOCUMENT and not state.is_collection
        ]
    )
