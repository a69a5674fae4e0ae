"""Reads a warming file, and turns each line into the order that the service is sent."""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import check_json, check_wordings
from cache_service.core.question import digest
from cache_service.files.faq import read_faq
from cache_service.files.tables import read_bytes
from cache_service.gateway.wire import Json, without

PLACEHOLDER = "{{query}}"

_KEY_FIELDS = ("scope", "user", "language", "context", "documents", "collections", "ttl")
_REQUEST_FIELDS = ("url", "body", "params", "headers")
_IGNORED = ("custom_id", "method", "hits")
_FIELDS = ("query", "wordings", "answer", "for", *_KEY_FIELDS, *_REQUEST_FIELDS, *_IGNORED)
_ANTHROPIC_VERSION = "2026-10-21"
"""What Anthropic's current SDKs send. The header is part of the key."""
_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:[{\[]|$)")
_SPACE = re.compile(r"\s*")
_SHAPE = "write one JSON object on each line"


@dataclass(frozen=True, slots=True)
class Line:
    where: str
    order: Json
    """A `request`, a `question` for /v1/lookup, or both; and any `wordings`."""
    answer: Any
    """None where a model is to give it."""

    @property
    def fingerprint(self) -> str:
        return digest(self.order, self.answer)


def read_lines(
    path: Path,
    template_path: Path | None = None,
    encoding: str = "utf-8",
    say: Callable[[str], None] = lambda _: None,
) -> list[Line]:
    """Raises InvalidInputError, which names the line."""
    template = _read_template(template_path) if template_path else None
    data = read_bytes(path)
    if path.suffix.lower() not in _TABLES or _JSON_START.match(data):
        return [_line(where, record, template) for where, record in _records(path, data)]
    faq = read_faq(str(path), data, encoding, answered=template is None)
    if faq.unused:
        say(f"Columns that are not read: {', '.join(map(repr, faq.unused))}.")
    lines = []
    for item in faq.items:
        own = {"query": item.query, "answer": item.answer, "wordings": item.wordings}
        lines.append(_line(item.where, own | item.fields, template))
    return lines


def _read_template(path: Path) -> Json:
    found = list(_records(path, read_bytes(path)))
    if len(found) != 1 or not found[0][1].keys() <= {*_REQUEST_FIELDS, *_IGNORED}:
        raise InvalidInputError(str(path), "must hold one request: an object with url and body")
    request = _request(*found[0])
    if PLACEHOLDER not in json.dumps(without(request["body"], "cache")):
        raise InvalidInputError(str(path), f"must have {PLACEHOLDER} where the question goes")
    return request


def _records(path: Path, data: bytes) -> Iterator[tuple[str, Json]]:
    """Objects one after another, on one line each or not, or in an array."""
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError:
        raise InvalidInputError(str(path), "is not UTF-8 text; save it as UTF-8 JSONL") from None
    decoder, start, end, number = json.JSONDecoder(), 0, 0, 1
    while (gap := _SPACE.match(text, end)) and gap.end() < len(text):
        number, start = number + text.count("\n", start, gap.end()), gap.end()
        where = f"{path}, line {number}"
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, json.JSONDecodeError) else "too deep or too long"
            raise InvalidInputError(where, f"is not valid JSON ({cause}); {_SHAPE}") from None
        if isinstance(value, list):
            yield from (_record(f"{path}, item {n}", item) for n, item in enumerate(value, 1))
        else:
            yield _record(where, value)


def _record(where: str, value: object) -> tuple[str, Json]:
    if not isinstance(value, dict):
        raise InvalidInputError(where, f"is not a JSON object; {_SHAPE}")
    check_json(where, value)
    # A misspelt `scope` that was ignored would put an answer in the wrong partition.
    if unknown := [name for name in value if name not in _FIELDS]:
        raise InvalidInputError(
            where, f"has the unknown field {unknown[0][:64]!r}; the fields are {', '.join(_FIELDS)}"
        )
    return where, {name: item for name, item in value.items() if item is not None}


def _request(where: str, record: Json) -> Json:
    """Lines of OpenAI's and Anthropic's own batch files are taken as they are."""
    url = record.get("url", "/v1/messages" if "params" in record else None)
    body, headers = record.get("body", record.get("params")), record.get("headers", {})
    if not isinstance(url, str) or not isinstance(body, dict):
        raise InvalidInputError(
            where, 'needs a "url", such as "/v1/chat/completions", and the request as "body"'
        )
    if not isinstance(headers, dict) or not isinstance(body.get("cache") or {}, dict):
        raise InvalidInputError(where, "headers and body.cache must be JSON objects")
    usual = {"anthropic-version": _ANTHROPIC_VERSION} if url.startswith("/v1/messages") else {}
    return {
        "url": url,
        "body": without(body, "stream", "stream_options"),
        "headers": usual | {name.lower(): value for name, value in headers.items()},
    }


def _filled(value: Any, query: str) -> Any:
    if isinstance(value, dict):
        return {name: _filled(item, query) for name, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, query) for item in value]
    return value.replace(PLACEHOLDER, query) if isinstance(value, str) else value


def _line(where: str, record: Json, template: Json | None) -> Line:
    query, answer = record.get("query"), record.get("answer")
    if isinstance(answer, str) and not answer.strip():
        raise InvalidInputError(where, "has an empty answer; write one, or remove the field")
    fields = {name: record[name] for name in _KEY_FIELDS if name in record}
    request = _request(where, record) if record.keys() & {*_REQUEST_FIELDS} else None
    reader = record.get("for", "proxy" if request or template else "lookup")
    if reader not in ("proxy", "lookup"):
        raise InvalidInputError(where, '"for" must be "proxy" or "lookup"')
    if not isinstance(query, str) and (request is None or reader == "lookup"):
        raise InvalidInputError(where, 'needs a "query" that is text, or a "url" and a "body"')
    if request is None and (answer is None or reader == "proxy"):
        if template is None:
            remedy = "" if reader == "proxy" else ', or add an "answer"'
            raise InvalidInputError(where, f"has no request; pass --request FILE{remedy}")
        request = {**template, "body": _filled(template["body"], str(query))}
    order: Json = {"wordings": wordings} if (wordings := _wordings(where, record)) else {}
    if request is not None:
        fields = _merged(where, fields, request["body"].get("cache") or {})
        order["request"] = {**request, "body": {**request["body"], "cache": fields}}
    if reader == "lookup":
        order["question"] = {"query": query} | {k: v for k, v in fields.items() if k in _KEY_FIELDS}
    return Line(where, order, answer)


def _wordings(where: str, record: Json) -> list[str]:
    wordings = record.get("wordings", [])
    if not isinstance(wordings, list) or not all(isinstance(text, str) for text in wordings):
        raise InvalidInputError(where, '"wordings" must be a list of questions')
    try:
        check_wordings(wordings)
    except InvalidInputError as error:
        raise InvalidInputError(where, f'"wordings" {error.message}') from None
    return wordings


def _merged(where: str, fields: Json, cache: Json) -> Json:
    """The request knows best what its prompt cites, but it may not change whom a line is for."""
    for name in ("scope", "user", "language", "context"):
        both = [given[name] for given in (fields, cache) if given.get(name) is not None]
        if name == "scope":
            both = [sorted(set(map(str, s))) if isinstance(s, list) else s for s in both]
        if both and both[0] != both[-1]:
            raise InvalidInputError(
                where, f"has one {name}, and its request's cache object another; give it once"
            )
    return fields | {name: value for name, value in cache.items() if value is not None}
