"""From a provider's request to the cache's question."""

from collections.abc import Sequence
from dataclasses import dataclass

from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import check_json
from cache_service.core.question import Also, Question, digest
from cache_service.core.reasons import Reason
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.conversation import Conversation, Form
from cache_service.gateway.wire import MISSHAPEN
from cache_service.settings.reading import ReadingSettings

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


@dataclass(frozen=True, slots=True)
class Destination:
    """What the answer depends on besides the request."""

    backend: str
    conditions: object
    """Those of its route."""
    plain: bool


def conversation_of(call: Call, settings: ReadingSettings) -> Conversation | Reason:
    """Or the reason to go round the cache."""
    api = call.api
    if call.options.tools:
        return Reason.TOOLS
    if call.stream and api.protocol == "gemini" and ("alt", "sse") not in call.params:
        return Reason.UNSUPPORTED
    try:
        body = api.spelled(call.body)
        if reason := api.bypass(api.without_offered_tools(body) if settings.unused_tools else body):
            return reason
        request = api.canonical(body)
        check_json("body", request)
        return Conversation(api, request, call.options, settings)
    except (InvalidInputError, *MISSHAPEN):
        return Reason.UNSUPPORTED


def users_of(call: Call, *, own_user: bool) -> list[str]:
    named = call.api.end_users(call.api.spelled(call.body)) if own_user else ()
    return list(dict.fromkeys(filter(None, [call.options.user, *named])))


def surroundings(call: Call, to: Destination) -> dict[str, object]:
    return {
        "format": FORMAT,
        "backend": to.backend,
        "path": call.path.partition(":")[0],
        "params": sorted(pair for pair in call.params if pair != ("alt", "sse")),
        "headers": {k: v for k, v in call.headers.items() if k not in _NEUTRAL_HEADERS},
        "terms": to.conditions,
    }


def question_of(
    call: Call, to: Destination, form: Form, users: Sequence[str], also: Also | None = None
) -> Question:
    """One form of a request, for its caller or for a further audience."""
    options = call.options
    context = surroundings(call, to) | {"other_users": [] if also is not None else [*users[1:]]}
    question = Question(
        form.query,
        tenant=call.tenant,
        scope=options.scope,
        user=users[0] if users else None,
        language=options.language,
        # Hashed here, so that a large request is not hashed again at each step.
        context=digest(context, form.request, options.context, options.template),
        documents=options.documents,
    )
    return question if also is None else question.asked_as(also)
