"""Reads a log of requests to a provider, or the service's own request log."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cache_service.core.errors import InvalidInputError
from cache_service.core.reasons import Reason
from cache_service.files.tables import Row, json_records, read_text
from cache_service.gateway.protocols import APIS
from cache_service.gateway.requests.call import Call, Options
from cache_service.gateway.requests.directives import is_bypass, parse_directives
from cache_service.gateway.wire import MISSHAPEN, Json, without
from cache_service.tuning.files.inputs import Request, request_in

ReadOptions = Callable[[object, list[str]], tuple[Options, list[str]]]

_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers", ".parquet", ".gz", ".zip")
_WRAPPERS = ("body", "request", "request_body", "params")
_NOTES = {
    "time": ("time", "timestamp", "created", "created_at"),
    "label": ("label", "intent"),
    "cost": ("cost",),
}
_BESIDE_A_BODY = (*(name for names in _NOTES.values() for name in names), "response", "url", "path")


@dataclass(frozen=True, slots=True)
class Logged:
    """One request. `request` has its time, label and cost, and for our own log its question."""

    request: Request
    call: Call | None = None
    refusal: Reason | None = None
    """Why its answer was not one to store."""
    helps: tuple[str, ...] = ()
    """The settings that the service noted might have made it a hit."""


def read_calls(path: Path, tenant: str, options: ReadOptions, encoding: str) -> list[Logged] | None:
    """Oldest first. None if the file is neither kind of log."""
    if path.suffix.lower() in _TABLES:
        return None
    text = read_text(path, encoding)
    own = [*_own_lines(str(path), text)]
    if own:
        found = [logged for where, line in own if (logged := _own(where, line))]
        if not found:
            raise InvalidInputError(
                str(path), "has no questions; run the service with logs.requests and logs.questions"
            )
    elif _has_calls(str(path), text):
        found = [_call(*record, tenant, options) for record in json_records(str(path), text)]
    else:
        return None
    return sorted(found, key=lambda logged: logged.request.time or 0)


def _own_lines(name: str, text: str) -> Iterator[tuple[str, Json]]:
    """Other programs may write to the same stream, so lines that are not ours are skipped."""
    for number, line in enumerate(text.split("\n"), 1):
        if '"logger"' in line:
            with suppress(*MISSHAPEN):
                if (record := json.loads(line))["logger"].startswith("cache_service."):
                    yield f"{name}, line {number}", record


def _own(where: str, line: Json) -> Logged | None:
    reason = Reason.__members__.get(str(line.get("reason")).upper())
    bypass = reason if reason and is_bypass(reason) and reason is not Reason.UNAVAILABLE else None
    if not line.get("question") and not bypass:
        return None
    cells = {
        "query": line.get("question") or "-",
        "time": line.get("time"),
        "context": line.get("partition"),
    }
    request = request_in(Row(where, cells), timed=True)
    helps = line.get("would_help")
    return Logged(
        request, refusal=bypass, helps=(*map(str, helps),) if isinstance(helps, list) else ()
    )


def _has_calls(name: str, text: str) -> bool:
    with suppress(InvalidInputError, StopIteration):
        return _body_of(next(json_records(name, text))[1]) is not None
    return False


def _body_of(record: object) -> Json | None:
    if not isinstance(record, dict):
        return None
    for name in _WRAPPERS:
        inner = record.get(name)
        with suppress(*MISSHAPEN):
            inner = json.loads(inner) if isinstance(inner, str) else inner
        if body := _body_of(inner):
            return body
    has_turns = any(isinstance(record.get(name), list) for name in ("messages", "contents"))
    if has_turns or {"input", "model"} <= record.keys():
        return without(record, *_BESIDE_A_BODY)
    return None


def _call(where: str, record: object, tenant: str, read_options: ReadOptions) -> Logged:
    if not isinstance(record, dict) or (body := _body_of(record)) is None:
        raise InvalidInputError(where, "has no request with `messages`, `input` or `contents`")
    try:
        options, controls = read_options(body.get("cache"), [])
    except InvalidInputError as error:
        raise InvalidInputError(where, f"`{error.field}` {error.message}") from None
    url = str(record.get("url") or record.get("path") or "")
    api, body = APIS[_api_of(body, url)], without(body, "cache")
    call = Call(
        tenant=tenant,
        backends=None,
        api=api,
        method="POST",
        path=url.rpartition("/")[2] if api.protocol == "gemini" else api.name,
        params=[("alt", "sse")],
        headers={},
        model=str(body.get("model") or record.get("model") or ""),
        stream=False,
        body=body,
        raw=b"",
        options=options,
        directives=parse_directives(", ".join(controls)),
    )
    notes = {
        field: record[name]
        for field, names in _NOTES.items()
        for name in reversed(names)
        if record.get(name) is not None
    }
    request = request_in(Row(where, {"query": "-", **notes}), timed="time" in notes)
    answer, unfit = record.get("response") or "", None
    if not isinstance(answer, str):
        try:
            reply = answer.get("body", answer)
            answer, unfit = "\n".join(api.texts(reply)), api.unfit(reply)
        except MISSHAPEN:
            answer, unfit = "", Reason.INCOMPLETE
    return Logged(replace(request, answer=answer or None), call, unfit)


def _api_of(body: Json, url: str) -> str:
    if "messages" not in body:
        return "gemini" if "contents" in body else "responses"
    if url:
        return "messages" if url.partition("?")[0].endswith("/messages") else "chat"
    tools = body.get("tools") if isinstance(body.get("tools"), list) else []
    has_own_tools = any(isinstance(tool, dict) and "input_schema" in tool for tool in tools or ())
    return "messages" if "system" in body or has_own_tools else "chat"
