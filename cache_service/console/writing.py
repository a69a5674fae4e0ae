"""Answers that an operator writes or teaches. They take the same paths as any caller's."""

import json
from dataclasses import replace
from typing import Literal

from cache_service.cache.keys import question_at, request_beside, request_of
from cache_service.cache.lookup import try_request
from cache_service.cache.parts import Parts
from cache_service.cache.store import store
from cache_service.cache.teaching import give_verdict, withdraw_verdict
from cache_service.console.view import View
from cache_service.core.admission import not_current
from cache_service.core.documents import EVERY_DOCUMENT, UNKNOWN
from cache_service.core.entries import Entry
from cache_service.core.errors import InvalidInputError
from cache_service.core.feedback import Feedback
from cache_service.core.lease import issue_lease
from cache_service.core.limits import MAX_TTL
from cache_service.core.misses import Miss
from cache_service.core.reasons import Reason
from cache_service.core.results import StoreResult
from cache_service.core.text import normalise
from cache_service.gateway.replies import written

Form = Literal["text", "json", "proxy", "embedding"]


def form_of(entry: Entry) -> Form:
    match json.loads(entry.answer):
        case str():
            return "text"
        case {"format": int(), "reply": _, "usage": _}:
            return "proxy"
        case {"format": int(), "tokens": _, "item": _}:
            return "embedding"
    return "json"


async def answer_miss(
    parts: Parts, miss: Miss, answer: object, cited: list[str], ttl: float | None
) -> StoreResult:
    """`cited` are among the documents that the lookup listed."""
    listed, tenant = miss.documents or {}, miss.key.audience.tenant
    if not set(cited) <= set(listed):
        raise InvalidInputError("documents", "has one that the lookup did not list")
    if miss.documents is not None and not cited:
        raise InvalidInputError(
            "documents",
            "needs one or more: the lookup lists documents, so its answer must cite one",
        )
    seen = await parts.ledger.read(tenant, documents=cited)
    documents = {name: listed[name] or seen.states.get(name, UNKNOWN).version for name in cited}
    request = replace(
        request_of(parts, question_at(miss.key, miss.query, documents or None), miss.key),
        ttl=ttl,
        collections=miss.collections,
        proxied=miss.proxied,
    )
    lease = issue_lease(miss.key, seen, parts.clock())
    result = await store(parts, request, _for_proxy(answer) if miss.proxied else answer, lease)
    if result.stored:
        await parts.ledger.drop_misses(tenant, [miss.key.question])
    return result


async def correct_answer(parts: Parts, entry: Entry, answer: object) -> StoreResult:
    """The new entry replaces the old, with its citations and its expiry, unless that is past."""
    _require_question(entry)
    tenant, proxied = entry.key.audience.tenant, form_of(entry) == "proxy"
    seen = await parts.ledger.read(tenant, questions=[entry.key.question])
    # A store would cite the documents anew, and so revive what a revision or a purge has ended.
    gone = all(other.id != entry.id for other in seen.entries)
    if gone or not_current(entry, seen, parts.clock()) is Reason.STALE:
        return StoreResult(Reason.STALE)
    cited = [citation for citation in entry.citations if citation.document != EVERY_DOCUMENT]
    documents = {c.document: c.version for c in cited if not c.is_collection}
    left = entry.expires - parts.clock()
    request = replace(
        request_beside(parts, entry, entry.query, documents or None),
        ttl=min(left if left > 0 else entry.expires - entry.created, MAX_TTL),
        collections=[citation.document for citation in cited if citation.is_collection],
        proxied=proxied,
    )
    if proxied:
        answer = _for_proxy(answer) | {"usage": json.loads(entry.answer)["usage"]}
    return await store(parts, request, answer, issue_lease(entry.key, seen, parts.clock()))


async def teach(parts: Parts, view: View, entry: Entry, query: str, *, undo: bool) -> Reason:
    """Make a question a wording of an entry, and return what its lookup now gives."""
    _require_question(entry)
    local = view.scopes is not None
    verdict = Feedback(entry.key.audience, entry.query, query, True, parts.clock(), local)
    if undo:
        await withdraw_verdict(parts, verdict, entry)
    else:
        await give_verdict(parts, verdict, entry, final=True)
    result = await try_request(parts, request_beside(parts, entry, query))
    if result.hit and not undo:
        text, missed = normalise(query), await parts.ledger.misses(view.tenant)
        same = (m for m in missed if m.key.partition == entry.key.partition)
        taught = [miss.key.question for miss in same if normalise(miss.query) == text]
        await parts.ledger.drop_misses(view.tenant, taught)
    return result.reason


def _require_question(entry: Entry) -> None:
    if form_of(entry) == "embedding":
        raise InvalidInputError("id", "is a cached embedding, which can only be deleted")


def _for_proxy(answer: object) -> dict[str, object]:
    if not isinstance(answer, str):
        raise InvalidInputError("answer", "must be text, since the proxy serves it")
    return written(answer)
