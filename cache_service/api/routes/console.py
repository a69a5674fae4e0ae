"""The console's page, and the routes that it calls. They are its own, and not part of the API.

All are POSTs: a browser then names the page's origin, which a service with no key checks, and
what an operator searches for stays out of URLs.
"""

import asyncio
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field
from pydantic_core import to_json

from cache_service.api.routes.entries import no_such_entry
from cache_service.api.routes.schemas import Body, KeyFields
from cache_service.api.state import body_of, caller_of, service_of
from cache_service.console.answers import answer_text
from cache_service.console.history import Window, periods_of
from cache_service.console.listing import View, list_documents, list_entries
from cache_service.console.reviewing import OutdatedError, Reviewing
from cache_service.console.trial import try_beside, try_question
from cache_service.core.limits import check_text
from cache_service.core.question import Question

router = APIRouter(prefix="/console", include_in_schema=False)

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {file.name: file for file in (files("cache_service.console") / "static").iterdir()}
_HEADERS = {
    # Trusted Types make the browser refuse any string as markup, should the script ever offer one.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Overview(Body):
    window: Window = "hour"


class _Page(Body):
    offset: int = Field(0, ge=0, le=1 << 31)


class _Search(_Page):
    search: str = Field("", max_length=200)


class _Verdict(Body):
    id: str
    correct: bool
    ticket: str | None = None


class _Try(KeyFields):
    query: str
    beside: str | None = None
    """An entry's id, in place of the key fields."""


def _view(request: Request) -> View:
    caller = caller_of(request, "admin")
    return View(caller.tenant, caller.scopes, caller.may_use)


def _json(value: object) -> Response:
    return Response(to_json(value), headers=_HEADERS, media_type="application/json")


@router.get("")
def page() -> Response:
    return asset("index.html")


@router.get("/{name}")
def asset(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404, "The console has no such file.")
    content = _FILES[name].read_bytes()
    return Response(content, headers=_HEADERS, media_type=_TYPES.get(PurePath(name).suffix))


@router.post("/api/session")
async def session(request: Request) -> Response:
    view, service = _view(request), service_of(request)
    return _json(
        {
            "tenant": view.tenant,
            "scopes": None if view.scopes is None else sorted(view.scopes),
            "mode": service.settings.tenants[view.tenant].mode,
            "warnings": service.policies.warnings if view.scopes is None else [],
        }
    )


@router.post("/api/overview")
async def overview(request: Request) -> Response:
    view, service = _view(request), service_of(request)
    if view.scopes is not None:
        raise HTTPException(403, "Statistics cover every scope, and this key is limited to some.")
    window = (await body_of(request, _Overview)).window
    await request.app.state.recorder.save()
    counts = await service.ledger.counts(view.tenant)
    total, periods = periods_of(counts, window, service.clock())
    sample = await Reviewing(service, view).sample()
    return _json(
        {
            "total": total,
            "periods": periods,
            "estimate": await asyncio.to_thread(sample.estimate),
            "proxy": await request.app.state.gateway.accounts.report(view.tenant),
        }
    )


@router.post("/api/entries")
async def entries(request: Request) -> Response:
    view, service, body = _view(request), service_of(request), await body_of(request, _Search)
    now = service.clock()
    return _json(await list_entries(service.ledger, view, body.search, body.offset, now))


@router.post("/api/documents")
async def documents(request: Request) -> Response:
    view, service, body = _view(request), service_of(request), await body_of(request, _Search)
    return _json(await list_documents(service.ledger, view, body.search, body.offset))


@router.post("/api/reviews")
async def reviews(request: Request) -> Response:
    reviewing = Reviewing(service_of(request), _view(request))
    return _json(await reviewing.page((await body_of(request, _Page)).offset))


@router.post("/api/verdict")
async def verdict(request: Request) -> Response:
    reviewing = Reviewing(service_of(request), _view(request))
    body = await body_of(request, _Verdict)
    try:
        await reviewing.judge(body.id, correct=body.correct, ticket=body.ticket)
    except OutdatedError as error:
        raise HTTPException(409, f"{error}.") from None
    return _json({"recorded": True})


@router.post("/api/try")
async def try_one(request: Request) -> Response:
    caller, service = caller_of(request, "admin"), service_of(request)
    body = await body_of(request, _Try)
    if body.beside is None:
        caller.require_scope(body.scope)
        fields = body.model_dump(exclude={"beside"}, exclude_none=True)
        result = await try_question(service, Question(tenant=caller.tenant, **fields))
    else:
        check_text("beside", body.beside)
        entry = await service.ledger.get(caller.tenant, body.beside)
        if entry is None or not caller.may_use(entry.key.audience.scope):
            raise no_such_entry()
        result = await try_beside(service, entry, body.query)
    return _json(
        {
            "hit": result.hit,
            "reason": result.reason,
            "language": result.language,
            "threshold": result.threshold,
            "candidates": result.candidates,
            "answer": result.answer_json and answer_text(result.answer_json),
        }
    )
