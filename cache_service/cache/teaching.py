"""What a verdict on a match changes."""

from dataclasses import replace

from cache_service.cache import lookup, store
from cache_service.cache.keys import request_beside
from cache_service.cache.parts import Parts
from cache_service.core import admission
from cache_service.core.answers import said_in
from cache_service.core.entries import Entry
from cache_service.core.feedback import MAX_FEEDBACK_BYTES, Feedback, marks_against
from cache_service.core.question import wording_key
from cache_service.core.reasons import Reason
from cache_service.core.text import normalise
from cache_service.matching.guards.echo import repeats_details


async def give_verdict(
    parts: Parts, verdict: Feedback, entry: Entry | None, *, final: bool = False
) -> None:
    """`entry` is the one judged, unless it is gone. A `final` verdict replaces an earlier one."""
    if normalise(verdict.query) == normalise(verdict.stored_query):
        if entry and not verdict.correct:
            # Wrong for its own question: the fault is in the answer, and not in the match.
            await store.delete(parts, entry)
        return
    if final and verdict.correct:
        await parts.ledger.drop_feedback(_within_reach(verdict))
    tenant = verdict.audience.tenant
    max_bytes = min(parts.rules(tenant).max_bytes, MAX_FEEDBACK_BYTES)
    while True:
        seen = await parts.ledger.read(tenant)
        # After a purge has taken the entry, the verdict would bring a user's text back.
        if entry and await parts.ledger.get(tenant, entry.id) is None:
            return
        if await parts.ledger.add_feedback(verdict, seen, max_bytes):
            break
        if entry is None:
            return
    if entry is not None:
        await (_teach if verdict.correct else _unteach)(parts, entry, verdict.query)


async def withdraw_verdict(parts: Parts, verdict: Feedback, entry: Entry | None) -> None:
    """Forget a verdict on this pair, right or wrong, and any wording that it taught."""
    await parts.ledger.drop_feedback(_within_reach(verdict))
    if entry is not None:
        await _unteach(parts, entry, verdict.query)


def _within_reach(verdict: Feedback) -> list[Feedback]:
    """A key that is limited to scopes cannot lift a verdict that holds for the whole tenant."""
    return [replace(verdict, local=local) for local in {True, verdict.local}]


async def _teach(parts: Parts, entry: Entry, query: str) -> None:
    """A question that would hit anyway is not made a wording, so meaning cannot drift."""
    request = request_beside(parts, entry, query)
    found = lookup.result_of(parts, request, await lookup.find(parts, request))
    marks = marks_against(entry.key.audience, entry.query, query)
    blocked = (await parts.ledger.read(request.tenant, pairs=marks)).reported
    is_private = admission.is_guarded(request, Reason.ABOUT_ASKER) and repeats_details(
        entry.query, said_in(entry.answer), query
    )
    if found.entry_id != entry.id and not blocked and not is_private:
        await store.add_wordings(parts, entry, [query])


async def _unteach(parts: Parts, entry: Entry, query: str) -> None:
    tenant, key = entry.key.audience.tenant, wording_key(entry.key, query)
    for wording in (await parts.ledger.read(tenant, questions=[key.question])).entries:
        if wording.wording_of == entry.key.question:
            await store.delete(parts, wording)
