"""The cache as Python callers and the routes see it."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Unpack

from cache_service.cache.apart import apart
from cache_service.cache.keys import Options, request_for
from cache_service.cache.lookup import look_up
from cache_service.cache.parts import Parts
from cache_service.cache.store import delete, store
from cache_service.cache.teaching import give_verdict, verdict_on
from cache_service.core import limits
from cache_service.core.documents import (
    EVERY_DOCUMENT,
    Change,
    Revision,
    States,
    Step,
    advance,
    announce,
    touch,
)
from cache_service.core.errors import InvalidInputError
from cache_service.core.large import size_of
from cache_service.core.purge import Purge
from cache_service.core.question import DEFAULT_TENANT, Also, Question, check_also
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest, MatchMode
from cache_service.core.results import LookupResult, RevisionResult, StoreResult


class Cache:
    """Get one from `open_cache`. Its public methods are those listed in docs/python.md.

    Bad input raises InvalidInputError. When a model or a store fails, `lookup` misses with the
    reason `unavailable`, and the other methods raise UnavailableError.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._ledger = parts.ledger
        self._clock = parts.clock
        self._revising = defaultdict[str, asyncio.Lock](asyncio.Lock)

    async def lookup(
        self,
        question: Question,
        *,
        min_confidence: float = 0.0,
        match: MatchMode = "semantic",
        also: Sequence[Also] = (),
    ) -> LookupResult:
        """Find an answer that is allowed, current, and an answer to this question."""
        check_also(also)
        options = Options(min_confidence=min_confidence, match=match)
        request = await self._request(question, **options)
        if also:
            further = [await self._request(question.asked_as(one), **options) for one in also]
            request = replace(request, also=tuple(further))
        return await look_up(self._parts, request)

    async def store(
        self,
        question: Question,
        answer: object,
        *,
        ttl: float | None = None,
        lease: str | None = None,
        collections: Collection[str] = (),
        wordings: Collection[str] = (),
    ) -> StoreResult:
        """Keep an answer (any JSON value). `question.documents` are the documents that it cites."""
        request = await self._request(question, ttl=ttl, collections=collections)
        return await store(self._parts, request, answer, lease, wordings)

    async def _request(self, question: Question, **options: Unpack[Options]) -> CacheRequest:
        size = len(question.query) + size_of(question.context)
        return await apart(size, request_for, self._parts, question, **options)

    async def revise(self, revision: Revision, *, tenant: str = DEFAULT_TENANT) -> RevisionResult:
        """Announce a document's version or deletion. On return, no older answer can be served."""
        names = {revision.document, revision.collection or revision.document}
        return await self._change(
            tenant,
            names,
            revision.event_id,
            lambda states, clock: announce(revision, states, clock=clock, now=self._clock()),
        )

    async def invalidate(
        self,
        documents: Collection[str] | None,
        *,
        tenant: str = DEFAULT_TENANT,
        event_id: str | None = None,
        step: Step | None = None,
    ) -> RevisionResult:
        """Kill the answers that cite these documents (None: any document), and pin no version."""
        names = {EVERY_DOCUMENT} if documents is None else set(documents)
        if step is not None:
            return await self._change(
                tenant,
                {*names, step.source, EVERY_DOCUMENT},
                event_id,
                lambda states, clock: advance(step, names, states, clock=clock),
            )
        return await self._change(
            tenant, names, event_id, lambda states, clock: touch(names, states, clock=clock)
        )

    async def _change(
        self,
        tenant: str,
        names: set[str],
        event_id: str | None,
        decide: Callable[[States, int], Change],
    ) -> RevisionResult:
        most = self._parts.rules(tenant).max_documents
        async with self._revising[tenant]:
            while True:
                snapshot = await self._ledger.read(tenant, documents=names)
                if (
                    parents := {s.member_of for s in snapshot.states.values() if s.member_of}
                    - names
                ):
                    names = names | parents
                    continue
                if event_id is not None and await self._ledger.has_event(tenant, event_id):
                    change = Change(Reason.DUPLICATE, {})
                    break
                change = decide(snapshot.states, snapshot.clock + 1)
                now = self._clock()
                new = change.states.keys() - snapshot.states.keys() - {EVERY_DOCUMENT}
                if new and snapshot.documents + len(new) > most:
                    await self._invalidate_all(tenant)
                    raise InvalidInputError(
                        "data.id",
                        f"would pass the tenant's max_documents of {most}; raise it. No version "
                        "was recorded, so every answer that cites a document was invalidated",
                    )
                if await self._ledger.revise(tenant, change.states, snapshot, event_id, now):
                    break
        self._parts.metrics.revisions.labels(tenant, change.reason).inc()
        return RevisionResult(change.reason)

    async def _invalidate_all(self, tenant: str) -> None:
        while True:
            seen = await self._ledger.read(tenant, documents=[EVERY_DOCUMENT])
            change = touch([EVERY_DOCUMENT], seen.states, clock=seen.clock + 1)
            if await self._ledger.revise(tenant, change.states, seen, None, self._clock()):
                return

    async def delete(self, entry_id: str, *, tenant: str = DEFAULT_TENANT) -> bool:
        """Remove one entry. False if the tenant has none by that id."""
        entry = await self._ledger.get(tenant, entry_id)
        return entry is not None and await delete(self._parts, entry)

    async def purge(self, purge: Purge, *, tenant: str = DEFAULT_TENANT) -> int:
        """Erase the entries that match every filter, and return how many there were."""
        self._parts.rules(tenant)
        try:
            purged = await self._ledger.purge(tenant, purge, self._clock())
        finally:
            if purge.user is not None:
                self._parts.matcher.forget(tenant, purge.user)
        await self._parts.update_index()
        return purged

    async def feedback(
        self,
        entry_id: str,
        query: str,
        *,
        correct: bool,
        user: str | None = None,
        tenant: str = DEFAULT_TENANT,
    ) -> bool:
        """Say whether an entry answers `query`. False if it is gone, or a purge came meanwhile."""
        limits.check_query(query)
        if (entry := await self._ledger.get(tenant, entry_id)) is None:
            return False
        verdict = verdict_on(self._parts, entry, query, user, correct=correct)
        return await give_verdict(self._parts, verdict, entry)
