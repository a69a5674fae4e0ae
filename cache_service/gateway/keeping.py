"""Whether a reply may be stored, and in what form."""

from dataclasses import asdict, replace

from cache_service.core.reasons import Reason
from cache_service.gateway.call import Call
from cache_service.gateway.keying import FORMAT
from cache_service.gateway.usage import Usage
from cache_service.gateway.wire import Json


def answer_of(call: Call, reply: Json, usage: Usage | None, *, whole: bool = True) -> Json | Reason:
    """What to store for a reply, or why nothing must be. May raise one of `wire.MISSHAPEN`."""
    api = call.api
    if refusal := api.unfit(reply):
        return refusal
    if not (whole and api.has_all_answers(reply, call.body)):
        return Reason.INCOMPLETE
    kept = api.keepsake(reply)
    if call.options.template and "id" in kept:
        # Continuing from the provider's copy would show this prompt to a later caller.
        kept["id"] = "templated"
    # A reply that could not be replayed must fail now, and not on each hit.
    list(api.events(api.renewed(kept, call.body, 0), call.body))
    # A hit saves a call at the standard price, even if this one was in a batch.
    saved = usage and asdict(replace(usage, tier=None) if usage.tier == "batch" else usage)
    return {"format": FORMAT, "reply": kept, "usage": saved}
