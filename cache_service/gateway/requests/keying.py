"""From a provider's request to the cache's question."""

from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import check_json
from cache_service.core.question import Question, digest
from cache_service.core.reasons import Reason
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.requests.call import Call, Options
from cache_service.gateway.wire import MISSHAPEN, Json

FORMAT = 1
"""Of stored replies. It is part of the key, so a release never meets a format that it lacks."""

_PROVIDER_HEADERS = ("openai-", "anthropic-", "x-goog-")
_NEUTRAL_HEADERS = (
    "user-agent",
    "idempotency-key",
    "traceparent",
    "tracestate",
    "x-client-request-id",
    "x-goog-api-client",
    "x-server-timeout",
)


def is_forwarded(header: str) -> bool:
    """A header is either dropped, known to be neutral, or part of the key."""
    if header.endswith("-key") and header != "idempotency-key":
        return False
    return header in _NEUTRAL_HEADERS or header.startswith(_PROVIDER_HEADERS)


def question_of(
    call: Call, backend: str, conditions: object, *, own_user: bool
) -> Question | Reason:
    """The question to look up, or the reason to go round the cache. `conditions`: its route's."""
    api, options = call.api, call.options
    if options.tools:
        return Reason.TOOLS
    if call.stream and api.protocol == "gemini" and ("alt", "sse") not in call.params:
        return Reason.UNSUPPORTED
    try:
        body = api.spelled(call.body)
        if reason := api.bypass(body):
            return reason
        request = api.canonical(body)
        turn = [turn for turn in request[api.history] if turn.get("role") == "user"][-1]
        query, turn[api.content] = _take_question(turn[api.content], options)
        named = [options.user, *(api.end_users(body) if own_user else ())]
        user, *other_users = list(dict.fromkeys(filter(None, named))) or [None]
        context = {
            "format": FORMAT,
            "backend": backend,
            "path": call.path.partition(":")[0],
            "params": sorted(pair for pair in call.params if pair != ("alt", "sse")),
            "headers": {k: v for k, v in call.headers.items() if k not in _NEUTRAL_HEADERS},
            "other_users": other_users,
            "terms": conditions,
        }
        check_json("body", request)
        return Question(
            query,
            tenant=call.tenant,
            scope=options.scope,
            user=user,
            language=options.language,
            # Hashed here, so that a large request is not hashed again at each step.
            context=digest(context, request, options.context, options.template),
            documents=options.documents,
        )
    except (InvalidInputError, *MISSHAPEN):
        return Reason.UNSUPPORTED


def _take_question(parts: list[Json], options: Options) -> tuple[str, list[Json]]:
    """The text to compare by meaning, and what remains of its message."""
    texts = [index for index, part in enumerate(parts) if isinstance(part.get("text"), str)]
    query = options.query or parts[texts[-1]]["text"]
    holders = [index for index in texts if query in parts[index]["text"]]
    if not holders:
        raise ProxyError(
            400,
            "cache.query: is not in the last user message; give the text exactly as it is there",
        )
    if options.template is not None:
        return query, [part for part in parts if not isinstance(part.get("text"), str)]
    at = holders[-1]
    around = {**parts[at], "text": parts[at]["text"].split(query)}
    if options.query is None and "\n" in query.strip():
        # Probably a template, whose shared text would drown the question: match it exactly.
        around = parts[at]
    return query, [*parts[:at], around, *parts[at + 1 :]]
