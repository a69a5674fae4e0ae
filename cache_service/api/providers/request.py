"""Reads a request on a provider's route."""

from typing import Any

from fastapi import HTTPException, Request
from pydantic import ValidationError

from cache_service.api.auth import Keyring
from cache_service.api.body import DECODER, read_body
from cache_service.api.problems import invalid
from cache_service.api.providers.litellm import from_litellm
from cache_service.api.providers.paths import Address
from cache_service.api.providers.uploads import form_of, is_form, stream_of
from cache_service.api.routes.schemas import Audiences, KeyFields, Names, audiences
from cache_service.api.state import service_of
from cache_service.cache.apart import apart
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.large import decoded, size_of
from cache_service.core.limits import check_name
from cache_service.core.question import Question, check_also
from cache_service.core.request import MatchMode, check_store_options
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.call import Call, Options
from cache_service.gateway.requests.directives import parse_directives
from cache_service.gateway.requests.keying import is_forwarded
from cache_service.gateway.wire import Json, encode, without
from cache_service.settings.limits import PhraseChecks

_HEADER = "X-Cache-Options"


class _CacheObject(KeyFields):
    tools: bool | list[Any] | None = None
    collections: Names | None = None
    ttl: float | None = None
    min_confidence: float | None = None
    match: MatchMode | None = None
    also: Audiences | None = None
    query: str | None = None
    template: str | None = None
    task: str | None = None
    checks: PhraseChecks | None = None


async def read_call(request: Request, address: Address) -> Call:
    api, kind, model, headers = address.api, address.kind, address.model, request.headers
    keyring: Keyring = request.app.state.keyring
    url_key = request.query_params.get("key") if api.protocol == "gemini" else None
    caller = keyring.caller(request, "proxy", url_key)
    raw, body, upload = b"", {}, None
    limit = service_of(request).settings.proxy.max_body_bytes
    if kind is Kind.STATEFUL:
        if caller.scopes is not None:
            raise HTTPException(
                403, "This key is limited to scopes, and what a provider holds has none."
            )
        upload = stream_of(request)
    elif kind in (Kind.STATELESS, Kind.FREE) and is_form(request):
        upload, model = await form_of(request, model, limit)
    elif request.method == "POST":
        raw = await read_body(request, limit)
        body = await apart(len(raw), _json_object, "body", raw)
    sent, inline = without(body, "cache"), body.get("cache")
    if address.azure and model and body:
        sent["model"] = model
    if sent != body:
        body, raw = sent, await apart(len(raw), encode, sent)
    options, controls = await apart(size_of(inline), options_of, inline, headers.getlist(_HEADER))
    if kind in (Kind.ANSWER, Kind.EMBEDDING):
        caller.require_scope(options.scope, options.also)
    model = model or body.get("model")
    if not isinstance(model, str | None):
        raise InvalidInputError("model", "must be a string")
    own_params = ("key", "api-version") if address.azure else ("key",)
    of_files = ("accept", "range") if kind in (Kind.STATELESS, Kind.STATEFUL) else ()
    forwarded = [name for name in headers if is_forwarded(name) or name in of_files]
    return Call(
        tenant=caller.tenant,
        backends=caller.backends,
        api=api,
        method=request.method,
        path=address.path,
        params=[pair for pair in request.query_params.multi_items() if pair[0] not in own_params],
        headers={name: ", ".join(headers.getlist(name)) for name in forwarded},
        model=model,
        stream=address.path.endswith(":streamGenerateContent") or bool(body.get("stream")),
        body=body,
        raw=raw,
        options=options,
        directives=parse_directives(", ".join([*headers.getlist("cache-control"), *controls])),
        kind=kind,
        upload=upload,
        api_version=request.query_params.get("api-version") if address.azure else None,
    )


def _json_object(field: str, raw: bytes) -> Json:
    """More lenient than the service's own routes: what cannot be cached can still be forwarded."""
    try:
        value = decoded(raw.decode("utf-8-sig"), DECODER)
    except RecursionError:
        raise InvalidInputError(field, "is nested too deeply to be read") from None
    except ValueError as error:
        raise InvalidInputError(field, f"is not valid UTF-8 JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidInputError(field, "must be a JSON object")
    return value


def options_of(inline: object, headers: list[str]) -> tuple[Options, list[str]]:
    """With the directives of Cache-Control that the object stands for."""
    if not isinstance(inline, dict | None):
        raise InvalidInputError("cache", "must be a JSON object")
    fields = dict(inline or {})
    for header in headers:
        for name, value in _json_object(_HEADER, header.encode("latin-1")).items():
            if fields.setdefault(name, value) != value:
                raise InvalidInputError(
                    f"cache.{name[:64]}", f"has another value in {_HEADER}; give it once"
                )
    try:
        fields, controls = from_litellm(fields)
        return _checked(fields) if fields else Options(), controls
    except InvalidInputError as error:
        raise InvalidInputError(f"cache.{error.field}", error.message) from None


def _checked(fields: Json) -> Options:
    """A fault in the options is the caller's to fix, so it is found before any call is paid for."""
    try:
        given = _CacheObject.model_validate(fields)
    except ValidationError as error:
        raise invalid(error.errors(include_input=False, include_url=False)) from None
    values: Json = {name: value for name, value in given if value is not None}
    values["tools"] = bool(given.tools)
    values["also"] = audiences(given.also)
    options = Options(**values)
    check_also(options.also)
    Question(
        "?", scope=options.scope, user=given.user, context=given.context, documents=given.documents
    )
    check_store_options(options.ttl, options.collections)
    if options.language is not None:
        normalise_language(options.language)
    if not 0 <= options.min_confidence <= 1:
        raise InvalidInputError("min_confidence", "must be from 0 to 1")
    if options.query is not None and not options.query.strip():
        raise InvalidInputError("query", "must not be empty")
    if options.task is not None:
        check_name("task", options.task)
    if options.template is not None:
        check_name("template", options.template, limit=100_000)
        if options.query is None or options.documents is None:
            raise InvalidInputError(
                "template", "needs query and documents, since it leaves the prompt out of the key"
            )
    return options
