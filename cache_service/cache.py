"""The driver: it fetches what the rules in `core` need, and carries out what they decide."""

import asyncio
import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property

from cache_service.core import limits
from cache_service.core.documents import (
    EVERY_DOCUMENT,
    Change,
    Revision,
    States,
    announce,
    cite,
    revised_since,
    touch,
)
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import InvalidInputError
from cache_service.core.feedback import Feedback
from cache_service.core.lease import redeem_lease
from cache_service.core.purge import Purge, tags_of
from cache_service.core.question import DEFAULT_TENANT, Key, Question
from cache_service.core.reasons import Reason
from cache_service.core.results import RevisionResult, StoreResult
from cache_service.core.text import normalise
from cache_service.lookups import Lookups


class Cache(Lookups):
    """Get one from `open_cache`. Its public methods are those listed in docs/python.md.

    Bad input raises InvalidInputError. When a model or a store fails, `lookup` misses with the
    reason `unavailable`, and the other methods raise UnavailableError.
    """

    @cached_property
    def _revising(self) -> defaultdict[str, asyncio.Lock]:
        return defaultdict(asyncio.Lock)

    async def store(
        self,
        question: Question,
        answer: object,
        *,
        ttl: float | None = None,
        lease: str | None = None,
        collections: Collection[str] = (),
    ) -> StoreResult:
        """Keep an answer (any JSON value). `question.documents` are the documents that it cites."""
        key, _ = self._admit(question)
        _check_store(question, answer, ttl, lease, collections)
        result = StoreResult(Reason.TOOLS)
        if not question.tools:
            body = json.dumps(answer, ensure_ascii=False, separators=(",", ":")).encode()
            result = await self._store(question, key, body, ttl, lease, collections)
        self._metrics.stores.labels(question.tenant, result.reason).inc()
        return result

    async def _store(
        self,
        question: Question,
        key: Key,
        answer: bytes,
        ttl: float | None,
        lease: str | None,
        collections: Collection[str],
    ) -> StoreResult:
        rules, documents = self._rules(question.tenant), question.documents or {}
        reading = await self._matcher.read(key.audience, question.query)
        if reading.personal and rules.personal_guard and (question.user is None or ttl is None):
            return StoreResult(Reason.PERSONAL)
        await self._upkeep.save_hits()
        cited = {*documents, *collections, EVERY_DOCUMENT}
        while True:
            snapshot = await self._ledger.read(question.tenant, documents=cited)
            now = self._clock()
            entry = Entry(
                id=uuid.uuid4().hex,
                key=key,
                query=question.query,
                answer=answer,
                citations=cite(documents, collections, snapshot.states),
                epoch=snapshot.epoch,
                created=now,
                expires=now + (ttl or rules.ttl),
                embedder=self._matcher.embedder.manifest.identity,
                vector=reading.vector,
            )
            if not all(citation.is_current(snapshot.states) for citation in entry.citations):
                return StoreResult(Reason.STALE)
            if lease is not None and (why := await self._lapsed(lease, entry, documents, snapshot)):
                return StoreResult(why)
            if entry.size > rules.max_bytes:
                return StoreResult(Reason.TOO_LARGE)
            if await self._ledger.put(entry, snapshot, rules):
                await self._update_index()
                return StoreResult(Reason.STORED, entry.id)

    async def _lapsed(
        self, lease: str, entry: Entry, documents: Mapping[str, str | None], snapshot: Snapshot
    ) -> Reason | None:
        clock = redeem_lease(lease, entry.key, snapshot, entry.created)
        if isinstance(clock, Reason):
            return clock
        if revised_since(clock, entry.citations, documents, snapshot.states):
            return Reason.STALE
        if snapshot.last_purge > clock:
            tags = tags_of(entry.key.audience, entry.citations)
            purges = await self._ledger.purges_since(entry.key.audience.tenant, clock)
            if any(purge <= tags for purge in purges):
                return Reason.STALE
        return None

    async def _update_index(self) -> None:
        """The ledger has the change, so a broken index costs only hits until it is repaired."""
        with self._upkeep.tolerating_faults():
            await self._upkeep.follower.catch_up()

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
    ) -> RevisionResult:
        """Kill the answers that cite these documents (None: any document), and pin no version."""
        names = {EVERY_DOCUMENT} if documents is None else set(documents)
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
        self._rules(tenant)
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
                if await self._ledger.revise(tenant, change.states, snapshot, event_id, now):
                    break
        self._metrics.revisions.labels(tenant, change.reason).inc()
        return RevisionResult(change.reason)

    async def delete(self, entry_id: str, *, tenant: str = DEFAULT_TENANT) -> bool:
        """Remove one entry. False if the tenant has none by that id."""
        deleted = await self._ledger.delete(tenant, entry_id)
        await self._update_index()
        return deleted

    async def purge(self, purge: Purge, *, tenant: str = DEFAULT_TENANT) -> int:
        """Erase the entries that match every filter, and return how many there were."""
        self._rules(tenant)
        purged = await self._ledger.purge(tenant, purge, self._clock())
        if purge.user is not None:
            self._matcher.forget(tenant, purge.user)
        await self._update_index()
        return purged

    async def feedback(
        self, entry_id: str, query: str, *, correct: bool, tenant: str = DEFAULT_TENANT
    ) -> bool:
        """Say whether an entry was the right answer to `query`. False if there is no such entry."""
        limits.check_name("query", query, limits.MAX_QUERY_CHARS)
        entry = await self._ledger.get(tenant, entry_id)
        if entry is None:
            return False
        if normalise(query) != normalise(entry.query):
            feedback = Feedback(entry.key.audience, entry.query, query, correct, self._clock())
            await self._ledger.add_feedback(feedback)
        elif not correct:
            # Wrong for its own question: the fault is in the answer, and not in the match.
            await self.delete(entry_id, tenant=tenant)
        return True


def check_keeping(ttl: float | None, collections: Collection[str]) -> None:
    if ttl is not None and not 0 < ttl <= limits.MAX_TTL:
        raise InvalidInputError("ttl", f"must be above 0 and at most {limits.MAX_TTL} seconds")
    limits.check_names("collections", collections, limits.MAX_DOCUMENTS)


def _check_store(
    question: Question,
    answer: object,
    ttl: float | None,
    lease: str | None,
    collections: Collection[str],
) -> None:
    limits.check_json("answer", answer)
    check_keeping(ttl, collections)
    if lease is None and None in (question.documents or {}).values():
        raise InvalidInputError(
            "documents", "has a null version; cite the version, or pass the lookup's lease"
        )
