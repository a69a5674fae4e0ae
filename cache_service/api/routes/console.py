"""The console's page, and the routes that it calls. They are its own, and not part of the API.

All are POSTs: a browser then names the page's origin, which a service with no key checks, and
what an operator searches for stays out of URLs.
"""

import asyncio
import json
from dataclasses import asdict
from importlib.resources import files
from pathlib import PurePath
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import Field
from pydantic_core import to_json

from cache_service.api.body import parse
from cache_service.api.routes.schemas import Body, KeyFields, StoreBody
from cache_service.api.state import body_of, caller_of, raw_body_of, service_of
from cache_service.cache.apart import apart
from cache_service.cache.keys import request_beside, request_of
from cache_service.cache.lookup import try_request
from cache_service.console.answers import answer_text
from cache_service.console.documents import list_documents, list_ended
from cache_service.console.elsewhere import stored_elsewhere
from cache_service.console.entries import describe_entry, list_entries
from cache_service.console.history import Window, periods_of
from cache_service.console.importing import read_upload
from cache_service.console.misses import held_misses, list_misses
from cache_service.console.related import related_to
from cache_service.console.reviewing import BlockedError, OutdatedError, Reviewing
from cache_service.console.view import PAGE, View
from cache_service.console.writing import answer_miss, correct_answer, teach
from cache_service.core.entries import Entry
from cache_service.core.large import size_of
from cache_service.core.limits import check_name, check_query, check_text
from cache_service.core.misses import Miss
from cache_service.core.question import Question
from cache_service.core.request import CacheRequest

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


class _EntrySearch(Body):
    search: str = Field("", max_length=200)
    before: int | None = Field(None, ge=1, le=1 << 53)


class _Named(Body):
    id: str


class _Ended(_Named, _Page):
    pass


class _Correction(_Named):
    answer: Any


class _Answer(_Correction):
    documents: list[str] = Field(default_factory=list, max_length=100)
    ttl: float | None = None


class _Verdict(_Named):
    correct: bool | None
    ticket: str | None = None
    counted: bool = True


class _Teach(_Named):
    query: str
    undo: bool = False


class _Upload(Body):
    name: str
    encoding: Literal["utf-8", "utf-16", "gb18030", "cp950", "cp1252"] = "utf-8"


class _Try(KeyFields):
    query: str
    beside: str | None = None
    """An entry's id, in place of the scope, user, language and context."""


def _view(request: Request) -> View:
    caller = caller_of(request, "admin")
    return View(caller.tenant, caller.scopes, caller.may_use)


async def _entry(request: Request, entry_id: str, field: str = "id") -> Entry:
    check_text(field, entry_id)
    if (entry := await _view(request).entry(service_of(request).ledger, entry_id)) is None:
        raise HTTPException(404, "That entry is no longer stored.")
    return entry


async def _miss(request: Request, question: str) -> Miss:
    for miss in await held_misses(service_of(request), _view(request)):
        if miss.key.question == question:
            return miss
    raise HTTPException(404, "That question is no longer in the list of misses.")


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
            "require_documents": service.rules(view.tenant).require_documents,
            "keyless": service.settings.keyless,
            "max_file_bytes": service.settings.server.max_body_bytes,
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
    stored, _ = await service.ledger.usage(view.tenant, ())
    gateway = request.app.state.gateway
    report = await gateway.accounts.report(view.tenant)
    report.false_hits = await gateway.oversight.false_hits(view.tenant)
    return _json(
        {
            "is_new": not stored and not periods_of(counts, "month", service.clock())[0].lookups,
            "total": total,
            "periods": periods,
            "estimate": await asyncio.to_thread(sample.estimate),
            "proxy": report,
        }
    )


@router.post("/api/misses")
async def misses(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _Page)
    return _json(await list_misses(service_of(request), view, body.offset, PAGE))


@router.post("/api/answer")
async def answer(request: Request) -> Response:
    _view(request)
    body = await body_of(request, _Answer)
    miss = await _miss(request, body.id)
    return _json(
        await answer_miss(service_of(request), miss, body.answer, body.documents, body.ttl)
    )


@router.post("/api/teach")
async def teach_match(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _Teach)
    check_query(body.query)
    found = await _entry(request, body.id)
    reason = await teach(service_of(request), view, found, body.query, undo=body.undo)
    return _json({"reason": reason})


@router.post("/api/entries")
async def entries(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _EntrySearch)
    return _json(await list_entries(service_of(request), view, body.search, body.before))


@router.post("/api/entry")
async def entry(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _Named)
    return _json(await describe_entry(service_of(request), view, await _entry(request, body.id)))


@router.post("/api/related")
async def related(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _Named)
    return _json(await related_to(service_of(request), view, await _entry(request, body.id)))


@router.post("/api/correct")
async def correct(request: Request) -> Response:
    _view(request)
    body = await body_of(request, _Correction)
    found = await _entry(request, body.id)
    return _json(await correct_answer(service_of(request), found, body.answer))


@router.post("/api/faq")
async def faq(request: Request) -> Response:
    """The body is the file. Its rows come back unstored, so that no request lasts long."""
    _view(request)
    upload = parse(_Upload, to_json(dict(request.query_params)))
    check_name("name", upload.name)
    data = await raw_body_of(request)
    # Unlike `to_json`, this can write a lone surrogate, for which only its own row is refused.
    rows = await asyncio.to_thread(
        lambda: json.dumps(asdict(read_upload(upload.name, data, upload.encoding)))
    )
    return Response(rows, headers=_HEADERS, media_type="application/json")


@router.post("/api/store")
async def store(request: Request) -> Response:
    """As `/v1/store`, for a key that may have no role but `admin`."""
    caller, body = caller_of(request, "admin"), await body_of(request, StoreBody)
    caller.require_scope(body.scope)
    result = await service_of(request).cache.store(
        body.question(caller.tenant),
        body.answer,
        ttl=body.ttl,
        lease=body.lease,
        collections=body.collections or (),
        wordings=body.wordings or (),
    )
    return _json(result)


@router.post("/api/documents")
async def documents(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _Search)
    return _json(await list_documents(service_of(request), view, body.search, body.offset))


@router.post("/api/ended")
async def ended(request: Request) -> Response:
    view, body = _view(request), await body_of(request, _Ended)
    return _json(await list_ended(service_of(request), view, body.id, body.offset))


@router.post("/api/reviews")
async def reviews(request: Request) -> Response:
    reviewing = Reviewing(service_of(request), _view(request))
    return _json(await reviewing.page((await body_of(request, _Page)).offset))


@router.post("/api/verdict")
async def verdict(request: Request) -> Response:
    reviewing = Reviewing(service_of(request), _view(request))
    body = await body_of(request, _Verdict)
    try:
        if body.ticket is not None and body.correct is not None:
            return _json(await reviewing.judge_drawn(body.id, body.ticket, correct=body.correct))
        await reviewing.judge(body.id, correct=body.correct, counted=body.counted)
    except BlockedError as error:
        raise HTTPException(403, f"{error}.") from None
    except OutdatedError as error:
        raise HTTPException(409, f"{error}.") from None
    return _json({"recorded": True})


async def _tried(request: Request) -> CacheRequest:
    caller, service = caller_of(request, "admin"), service_of(request)
    body = await body_of(request, _Try)
    if body.beside is not None:
        found = await _entry(request, body.beside, "beside")
        return request_beside(service, found, body.query, body.documents)
    caller.require_scope(body.scope)
    fields = body.model_dump(exclude={"beside"}, exclude_none=True)
    return await apart(
        size_of(fields), lambda: request_of(service, Question(tenant=caller.tenant, **fields))
    )


@router.post("/api/try")
async def try_one(request: Request) -> Response:
    result = await try_request(service_of(request), await _tried(request))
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


@router.post("/api/elsewhere")
async def elsewhere(request: Request) -> Response:
    """Apart from the trial, which need not wait for all the entries to be read."""
    tried, ledger = await _tried(request), service_of(request).ledger
    return _json(await stored_elsewhere(ledger, _view(request), tried.question, tried.key))
