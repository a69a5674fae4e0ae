"""From a provider's request to the cache's request, with the further keys that may answer it."""

from dataclasses import replace

from cache_service.cache.keys import request_for
from cache_service.cache.parts import Parts
from cache_service.core import admission
from cache_service.core.errors import InvalidInputError
from cache_service.core.prompt import prompt_in
from cache_service.core.question import Also
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.rules import Ruling
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.conversation import Form
from cache_service.gateway.requests.keying import (
    Destination,
    conversation_of,
    question_of,
    users_of,
)
from cache_service.gateway.wire import MISSHAPEN
from cache_service.settings.root import Settings


def read(parts: Parts, settings: Settings, call: Call, to: Destination) -> CacheRequest | Reason:
    """What an answer would be stored under, or the reason to go round the cache."""
    api, options = call.api, call.options
    conversation = conversation_of(call, settings.reading(call.tenant))
    if isinstance(conversation, Reason):
        return conversation
    prompt, body = prompt_in(call.body, call.model), api.spelled(call.body)
    # A model that has tools may know more than the prompt, even in a reply that calls none.
    plain = to.plain and not api.has_tools(body)

    def request_of(form: Form, also: Also | None = None) -> CacheRequest:
        try:
            users = users_of(call, own_user=settings.tenants[call.tenant].user_from_request)
            question = question_of(call, to, form, users, also)
        except (InvalidInputError, *MISSHAPEN):
            raise _UnkeyableError from None
        request = request_for(
            parts,
            question,
            prompt,
            match=options.match,
            plain=plain,
            min_confidence=options.min_confidence,
            ttl=options.ttl,
            collections=options.collections,
            proxied=True,
            may_teach=not call.directives.no_store,
        )
        if form.instructions:
            system = f"{prompt.system}\n{form.instructions}"
            request = replace(request, prompt=replace(prompt, system=system))
        return request if form is whole else replace(request, omitted=form.omitted)

    try:
        whole = conversation.verbatim()
    except MISSHAPEN:
        return Reason.UNSUPPORTED
    try:
        verbatim = request_of(whole)
        # Where only the same text may be served, a greeting makes it another text.
        trim = verbatim.rules.mode == "semantic" and not admission.exact_only(verbatim)
        try:
            shared = conversation.shared(trim=trim)
            first_turn = conversation.as_first_turn(shared)
        except MISSHAPEN:
            return Reason.UNSUPPORTED
        is_whole = (shared.query, shared.request) == (whole.query, whole.request)
        forms = [whole] if is_whole else [shared, whole]
        forms += [first_turn] if first_turn else []
        own, *further = (
            verbatim if form is whole and also is None else request_of(form, also)
            for also in (None, *options.also)
            for form in forms
        )
    except _UnkeyableError:
        return Reason.UNSUPPORTED
    if further:
        ruling = _strictest(own.ruling, verbatim.ruling)
        also = tuple(replace(request, ruling=ruling) for request in further)
        own = replace(own, ruling=ruling, also=also, verbatim=None if is_whole else also[0])
    return admission.bypass(own) or own


class _UnkeyableError(Exception):
    """The request is past the cache's limits, and can still be forwarded."""


def _strictest(*rulings: Ruling) -> Ruling:
    """An operator's rule holds whether it matches the question or the whole message."""
    action = min((ruling.action for ruling in rulings if ruling.action), default=None)
    return Ruling(action, min((ruling.ttl for ruling in rulings if ruling.ttl), default=None))
