"""From a backend's reply to a stored answer, and from either to the client's reply."""

import uuid
from contextlib import suppress
from dataclasses import replace

from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.core.request import Omitted
from cache_service.core.results import LookupResult, StoreResult
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.outlet import Outlet
from cache_service.gateway.protocols.answers import reply_saying
from cache_service.gateway.protocols.schemas import contradicts, property_orders
from cache_service.gateway.requests.call import Call, Reply
from cache_service.gateway.requests.directives import hit_status, with_forward_status
from cache_service.gateway.requests.keying import FORMAT
from cache_service.gateway.upstream.forwarding import Answer, usage_of
from cache_service.gateway.wire import MISSHAPEN, Json, encode


def to_store(call: Call, reply: Json, omitted: Omitted, *, whole: bool = True) -> Json | Reason:
    """What to store for a reply, or why nothing must be."""
    api, usage = call.api, usage_of(call, reply)
    try:
        if refusal := api.unfit(reply):
            return refusal
        if not (whole and api.has_all_answers(reply, call.body)):
            return Reason.INCOMPLETE
        kept = api.storable(reply)
        hides = call.options.template or (omitted.texts and not omitted.is_private)
        if hides and "id" in kept:
            # Continuing from the provider's copy would show this prompt to a later caller.
            kept["id"] = "templated"
        # A reply that could not be replayed must fail now, and not on each hit.
        list(api.events(api.renewed(kept, call.body, 0), call.body))
        origin = {} if api.without_reasoning(kept) == kept else {"request": _fingerprint(call)}
    except MISSHAPEN:
        return Reason.UNSUPPORTED
    # A hit saves a call at the standard price, even if this one was in a batch.
    saved = usage and (replace(usage, tier=None) if usage.tier == "batch" else usage).stored()
    return {"format": FORMAT, "reply": kept, "usage": saved, **origin}


def _fingerprint(call: Call) -> str:
    return digest(call.api.canonical(call.api.spelled(call.body)))


def _is_same_request(call: Call, hit: LookupResult, stored: Json) -> bool:
    """Reasoning quotes its asker, and its signature holds only in that very conversation."""
    if "request" in stored:
        return bool(stored["request"] == _fingerprint(call))
    # Older entries do not say.
    return hit.match is not None and hit.match.kind == "exact" and not call.options.template


def follows_schema(call: Call, hit: LookupResult) -> bool:
    """For an entry whose key does not have the order of the schema's properties."""
    orders = property_orders(call.api, call.body)
    with suppress(*MISSHAPEN):
        return not any(contradicts(text, orders) for text in call.api.texts(hit.answer["reply"]))
    return False


def written(text: str) -> Json:
    """What to store for an answer that a person wrote. A hit gives it the form of its own API."""
    return {"format": FORMAT, "reply": text, "usage": None}


def replay(
    call: Call, hit: LookupResult, now: float, *, collapsed: bool
) -> tuple[Reply, Usage | None]:
    """The reply for a hit, and the usage that it saves."""
    api, stored = call.api, hit.answer
    kept = stored["reply"]
    if isinstance(kept, str):
        kept = reply_saying(api, call.model, kept)
    elif not _is_same_request(call, hit, stored):
        kept = api.without_reasoning(kept)
    reply = api.renewed(kept, call.body, now)
    body = b"".join(api.events(reply, call.body)) if call.stream else encode(reply)
    headers = [
        ("content-type", "text/event-stream" if call.stream else "application/json"),
        ("cache-status", hit_status(hit, collapsed=collapsed)),
        ("age", str(int(hit.age or 0))),
        (
            "request-id" if api.protocol == "anthropic" else "x-request-id",
            f"req_{uuid.uuid4().hex}",
        ),
    ]
    return Reply(200, headers, body), stored["usage"] and Usage(**stored["usage"])


def send_miss(answer: Answer, result: StoreResult | None, outlet: Outlet) -> None:
    """A stream's closing events go last, so a client that has seen them finds the answer cached."""
    if answer.streamed:
        outlet.emit(answer.body)
        return
    if answer.failed_check:
        result = StoreResult(Reason.CHECK_FAILED)
    headers = with_forward_status(answer.headers, answer.miss.reason, answer.status, result)
    reply = Reply(answer.status, headers, answer.body)
    outlet.send(reply.noting(f"check={answer.failed_check}") if answer.failed_check else reply)
