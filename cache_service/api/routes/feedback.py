"""Feedback on hits, and the pairs that feedback and shadow mode have gathered."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from pydantic_core import to_json

from cache_service.api.auth import Caller
from cache_service.api.body import described
from cache_service.api.problems import documented
from cache_service.api.routes.entries import require_entry
from cache_service.api.routes.schemas import FeedbackBody, WithdrawalBody, example
from cache_service.api.state import body_of, caller_of, service_of
from cache_service.cache.teaching import give_verdict, lift_reports, verdict_on, withdraw_verdict
from cache_service.core.entries import Entry
from cache_service.core.feedback import Feedback, Review, in_force

router = APIRouter(prefix="/v1", tags=["Feedback"], responses=documented(401, 403, 503))

_JSON_LINES = "application/x-ndjson"
_EXPORT: dict[int | str, dict[str, Any]] = {200: {"content": {_JSON_LINES: {}}}}


class FeedbackReply(BaseModel):
    model_config = example(recorded=True)

    recorded: bool


@router.post(
    "/feedback", responses=documented(400, 404, 413, 422), openapi_extra=described(FeedbackBody)
)
async def give_feedback(request: Request) -> FeedbackReply:
    """Say whether an entry answers a question. Right teaches the match, and wrong blocks it."""
    caller = caller_of(request, "store")
    body = await body_of(request, FeedbackBody)
    entry = await require_entry(request, caller, body.entry_id)
    verdict = _verdict(request, caller, entry, body, correct=body.correct)
    service, final = service_of(request), "admin" in caller.roles
    if final and verdict.correct:
        await lift_reports(service, verdict)
    return FeedbackReply(recorded=await give_verdict(service, verdict, entry, final=final))


@router.post(
    "/feedback/withdraw",
    status_code=204,
    responses=documented(400, 404, 413, 422),
    openapi_extra=described(WithdrawalBody),
)
async def withdraw_feedback(request: Request) -> None:
    """Forget the verdict on a pair, and any wording that it taught."""
    caller = caller_of(request, "admin")
    body = await body_of(request, WithdrawalBody)
    entry = await require_entry(request, caller, body.entry_id)
    verdict = _verdict(request, caller, entry, body, correct=False)
    await lift_reports(service_of(request), verdict)
    await withdraw_verdict(service_of(request), verdict, entry)


def _verdict(
    request: Request, caller: Caller, entry: Entry, body: WithdrawalBody, *, correct: bool
) -> Feedback:
    service, local = service_of(request), caller.scopes is not None
    return verdict_on(service, entry, body.query, body.user, correct=correct, local=local)


def _pair(item: Feedback | Review) -> dict[str, object]:
    return {"a": item.stored_query, "b": item.query, "lang": item.audience.language}


def _lines(rows: Iterable[object]) -> Response:
    return Response(b"".join(to_json(row) + b"\n" for row in rows), media_type=_JSON_LINES)


@router.get("/feedback", response_class=Response, responses=_EXPORT)
async def export_feedback(request: Request) -> Response:
    """All feedback, as an eval set that `cache-service eval` and `tune` read."""
    caller = caller_of(request, "admin")
    return _lines(
        {**_pair(item), "same": item.correct, "kind": item.source}
        for item in in_force(await service_of(request).ledger.feedback(caller.tenant))
        # An audit compares answers and not questions, and is no label until someone confirms it.
        if caller.may_use(item.audience.scope) and item.source != "audit"
    )


@router.get("/shadow", response_class=Response, responses=_EXPORT)
async def export_shadow(request: Request) -> Response:
    """What shadow mode would have served, newest first. Fill in `same` to make an eval set."""
    caller = caller_of(request, "admin")
    return _lines(
        {
            **_pair(item),
            "same": None,
            "entry_id": item.entry_id,
            "similarity": item.similarity,
            "confidence": item.confidence,
            "time": item.created,
        }
        for item in await service_of(request).ledger.reviews(caller.tenant)
        if not item.served and caller.may_use(item.audience.scope)
    )
