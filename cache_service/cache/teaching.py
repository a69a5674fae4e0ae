"""What a verdict on a match changes."""

import asyncio
from dataclasses import replace

from cache_service.cache import lookup, store
from cache_service.cache.keys import request_beside
from cache_service.cache.parts import Parts
from cache_service.core import admission
from cache_service.core.answers import said_in
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import InvalidInputError
from cache_service.core.feedback import MAX_FEEDBACK_BYTES, Feedback, marks_against
from cache_service.core.limits import check_name, check_query
from cache_service.core.question import wording_key
from cache_service.core.reasons import Reason
from cache_service.core.text import normalise
from cache_service.matching.guards.echo import repeats_details


async def give_verdict(
    parts: Parts,
    verdict: Feedback,
    entry: Entry | None,
    *,
    final: bool = False,
    since: Snapshot | None = None,
) -> bool:
    """`entry` is the one judged, unless it is gone. A `final` verdict replaces an earlier one.

    False if a purge came first, or after `since`, from when the verdict's texts date.
    """
    if normalise(verdict.query) == normalise(verdict.stored_query):
        if entry and not verdict.correct:
            # Wrong for its own question: the fault is in the answer, and not in the match.
            await store.delete(parts, entry)
        return True
    if final and verdict.correct:
        await parts.ledger.drop_feedback(_within_reach(verdict))
    tenant = verdict.audience.tenant
    max_bytes = min(parts.rules(tenant).max_bytes, MAX_FEEDBACK_BYTES)
    while True:
        seen = since or await parts.ledger.read(tenant)
        # After a purge has taken the entry, the verdict would bring a user's text back.
        if entry and await parts.ledger.get(tenant, entry.id) is None:
            return False
        if await parts.ledger.add_feedback(verdict, seen, max_bytes):
            break
        # Only a purge that would have taken the entry too is known to have spared the verdict.
        if since or entry is None or not _is_filed_with(verdict, entry):
            return False
    if entry is not None and not verdict.correct:
        await _unteach(parts, entry, verdict.query)
    # A purge of the asker could not reach a wording of an entry that is not theirs.
    elif entry is not None and _is_filed_with(verdict, entry):
        await _teach(parts, entry, verdict.query)
    return True


def verdict_on(
    parts: Parts, entry: Entry, query: str, user: str | None, *, correct: bool, local: bool = False
) -> Feedback:
    """It is filed under `user`, who asked `query`, so that a purge of that user erases it."""
    check_query(query)
    audience = entry.key.audience
    if user is not None:
        check_name("user", user)
        if audience.user not in (None, user):
            raise InvalidInputError("user", "is not the user whose entry this is")
        audience = replace(audience, user=user)
    return Feedback(audience, entry.query, query, correct, parts.clock(), local)


async def withdraw_verdict(parts: Parts, verdict: Feedback, entry: Entry | None) -> None:
    """Forget a verdict on this pair, right or wrong, and any wording that it taught."""
    await parts.ledger.drop_feedback(_within_reach(verdict))
    if entry is not None:
        await _unteach(parts, entry, verdict.query)


async def lift_reports(parts: Parts, verdict: Feedback) -> None:
    """Drop the users' reports on this pair. They block it for all, and no export names them."""
    tenant, marks = verdict.audience.tenant, {one.mark for one in _within_reach(verdict)}
    if verdict.audience.user or not (await parts.ledger.read(tenant, pairs=marks)).reported:
        return
    given = await parts.ledger.feedback(tenant)

    def is_report(one: Feedback) -> bool:
        is_beside = not one.correct and replace(one.audience, user=None) == verdict.audience
        return is_beside and one.mark in marks

    await parts.ledger.drop_feedback(await asyncio.to_thread(lambda: [*filter(is_report, given)]))


def _is_filed_with(verdict: Feedback, entry: Entry) -> bool:
    return verdict.audience.user == entry.key.audience.user


def _within_reach(verdict: Feedback) -> list[Feedback]:
    """A key that is limited to scopes cannot lift a verdict that holds for the whole tenant."""
    return [replace(verdict, local=local) for local in {True, verdict.local}]


async def _teach(parts: Parts, entry: Entry, query: str) -> None:
    """A question that would hit anyway is not made a wording, so meaning cannot drift."""
    request = request_beside(parts, entry, query)
    found = await lookup.try_request(parts, request)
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
