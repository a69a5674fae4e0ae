"""A tenant's entries and documents, searched and paged. Each listing reads all the entries."""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from typing import Any

from cache_service.console.answers import answer_text, cut
from cache_service.core.admission import not_current
from cache_service.core.documents import EVERY_DOCUMENT, UNKNOWN
from cache_service.core.entries import Entry
from cache_service.storage.ports import Ledger

PAGE = 25
_MAX_VERSIONS = 5


@dataclass(frozen=True, slots=True)
class View:
    """What one key may see. None for `scopes` means all of the tenant."""

    tenant: str
    scopes: frozenset[str] | None
    sees: Callable[[Collection[str]], bool]


async def _entries(ledger: Ledger, view: View) -> AsyncIterator[list[Entry]]:
    async for batch in ledger.entries(view.tenant):
        yield [entry for entry in batch if view.sees(entry.key.audience.scope)]
        # The embedded ledger reads without waiting, and lookups need their turn.
        await asyncio.sleep(0)


def _mentions(entry: Entry, words: Collection[str]) -> bool:
    audience, cited = entry.key.audience, (citation.document for citation in entry.citations)
    fields = (entry.query, entry.answer.decode(), audience.user or "", *audience.scope, *cited)
    text = "\n".join(fields).casefold()
    return all(word in text or word == entry.id for word in words)


async def list_entries(
    ledger: Ledger, view: View, search: str, offset: int, now: float
) -> dict[str, Any]:
    """Those that have every word of `search`, newest first."""
    words, found = set(search.casefold().split()), list[tuple[float, str]]()
    async for batch in _entries(ledger, view):
        found += [(e.created, e.id) for e in batch if not words or _mentions(e, words)]
    ids = [entry_id for _, entry_id in heapq.nlargest(offset + PAGE, found)[offset:]]
    entries = [entry for entry_id in ids if (entry := await ledger.get(view.tenant, entry_id))]
    snapshot = await ledger.read(
        view.tenant,
        questions={entry.key.question for entry in entries},
        documents={citation.document for entry in entries for citation in entry.citations},
    )
    visible = {entry.id for entry in snapshot.entries}
    items = [
        {
            "id": entry.id,
            "query": cut(entry.query),
            "answer": answer_text(entry.answer),
            "audience": entry.key.audience,
            "documents": {c.document: c.version for c in entry.citations if c.document},
            "created": entry.created,
            "expires": entry.expires,
            "state": not_current(entry, snapshot, now)
            or ("live" if entry.id in visible else "waiting"),
        }
        for entry in entries
    ]
    return {"total": len(found), "items": items}


async def list_documents(ledger: Ledger, view: View, search: str, offset: int) -> dict[str, Any]:
    """Documents have no scope, so a key with scopes sees those that its entries cite."""
    states = await ledger.documents(view.tenant)
    current, stale = Counter[str](), Counter[str]()
    versions = defaultdict[str, set[str]](set)
    async for batch in _entries(ledger, view):
        for citation in (citation for entry in batch for citation in entry.citations):
            (current if citation.is_current(states) else stale)[citation.document] += 1
            if citation.version is not None:
                versions[citation.document].add(citation.version)
    known = {*current, *stale, *(states if view.scopes is None else ())} - {EVERY_DOCUMENT}
    wanted = search.strip().casefold()
    names = sorted(name for name in known if wanted in name.casefold())
    items = [
        {
            "id": name,
            "version": (state := states.get(name, UNKNOWN)).version,
            "announced": name in states,
            "deleted": state.deleted,
            "is_collection": state.is_collection,
            "time": state.timestamp,
            "cited_versions": sorted(versions[name])[:_MAX_VERSIONS],
            "current": current[name],
            "stale": stale[name],
        }
        for name in names[offset : offset + PAGE]
    ]
    return {"total": len(names), "items": items}
