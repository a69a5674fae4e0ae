"""A tenant's entries: searched, paged, and one at a time."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from cache_service.console.answers import answer_text, cut
from cache_service.console.search import Search
from cache_service.console.view import PAGE, View
from cache_service.console.writing import form_of
from cache_service.core.admission import not_current
from cache_service.core.answers import text_of
from cache_service.core.documents import UNKNOWN
from cache_service.core.entries import Entry, Snapshot
from cache_service.wiring import Service


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _searched_text(entry: Entry) -> str:
    """What the console shows of an entry. JSON is shown escaped, and is searched both ways."""
    audience, cited = entry.key.audience, (citation.document for citation in entry.citations)
    if entry.wording_of:
        return entry.query
    form = form_of(entry)
    unescaped = _strings(json.loads(entry.answer)) if form == "json" else ()
    texts = (entry.query, "" if form == "embedding" else text_of(entry.answer), *unescaped)
    return "\0".join((*texts, audience.user or "", *audience.scope, *cited))


async def list_entries(
    service: Service, view: View, typed: str, before: int | None
) -> dict[str, Any]:
    """A page of those that the search finds, newest first. `next` is the next page's `before`.

    A further wording is not listed, but a search for it finds its entry.
    """
    ledger, search, found = service.ledger, Search.of(typed), list[tuple[int, Entry]]()
    if typed.strip().isalnum() and (named := await view.entry(ledger, typed.strip())):
        found.append((0, named))
    else:
        async for number, entry in view.entries(ledger, before, PAGE + 1):
            wanted = search.finds(_searched_text(entry)) if typed else entry.wording_of is None
            if not wanted:
                continue
            answering = await view.answering(ledger, entry)
            if answering and all(answering.id != other.id for _, other in found):
                found.append((number, answering))
            if len(found) > PAGE:
                break
    entries, more = [entry for _, entry in found[:PAGE]], len(found) > PAGE
    await service.hits.save()
    held, hits = await ledger.usage(view.tenant, [entry.id for entry in entries])
    seen = await read_around(service, view, entries)
    return {
        "total": None if more or before else len(entries),
        "held": held if view.scopes is None else None,
        "next": found[PAGE - 1][0] if more else None,
        "items": [_summary(e, seen, hits.get(e.id, 0), service.clock()) for e in entries],
    }


async def read_around(service: Service, view: View, entries: Sequence[Entry]) -> Snapshot:
    """All that decides whether these entries are current."""
    return await service.ledger.read(
        view.tenant,
        questions={entry.key.question for entry in entries},
        documents={citation.document for entry in entries for citation in entry.citations},
    )


def _summary(entry: Entry, seen: Snapshot, hits: int, now: float) -> dict[str, Any]:
    visible, form = any(other.id == entry.id for other in seen.entries), form_of(entry)
    return {
        "id": entry.id,
        "query": cut(entry.query),
        "answer": "" if form == "embedding" else answer_text(entry.answer),
        "form": form,
        "audience": entry.key.audience,
        "documents": {c.document: c.version for c in entry.citations if c.document},
        "created": entry.created,
        "expires": entry.expires,
        "hits": hits,
        "state": not_current(entry, seen, now) or ("live" if visible else "waiting"),
    }


async def describe_entry(service: Service, view: View, entry: Entry) -> dict[str, Any]:
    """With its whole text, which the forms to try and to correct it begin from."""
    await service.hits.save()
    _, hits = await service.ledger.usage(view.tenant, [entry.id])
    seen = await read_around(service, view, [entry])
    citations = [
        {
            "document": citation.document,
            "version": citation.version,
            "is_collection": citation.is_collection,
            "announced": seen.states.get(citation.document, UNKNOWN).version,
            "current": citation.is_current(seen.states),
        }
        for citation in entry.citations
        if citation.document
    ]
    return _summary(entry, seen, hits.get(entry.id, 0), service.clock()) | {
        "query": entry.query,
        "answer": text_of(entry.answer),
        "citations": citations,
    }
