"""A tenant's documents, with the entries that cite each and the questions that it has ended."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from cache_service.console.answers import cut
from cache_service.console.search import fold
from cache_service.console.view import PAGE, View
from cache_service.core.admission import not_current
from cache_service.core.documents import EVERY_DOCUMENT, UNKNOWN, States
from cache_service.core.entries import Entry
from cache_service.core.question import Audience
from cache_service.storage.ports import Lost
from cache_service.wiring import Service

_MAX_VERSIONS, _FIRST_QUESTIONS = 5, 3


@dataclass(slots=True)
class _Citing:
    """What cites each document."""

    states: States
    current: Counter[str] = field(default_factory=Counter)
    versions: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    ended: defaultdict[str, dict[str, tuple[str, Audience]]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    """By document, then by question."""
    answered: set[str] = field(default_factory=set)

    def note(self, item: Entry | Lost, *, ended: bool) -> None:
        for citation in item.citations:
            self.versions[citation.document].update(filter(None, [citation.version]))
            if ended and not citation.is_current(self.states):
                asked = cut(item.query), item.key.audience
                self.ended[citation.document].setdefault(item.key.question, asked)


async def _citing(service: Service, view: View) -> _Citing:
    """An entry that a revision ended is read as itself until the sweep, and as lost after it."""
    ledger, now = service.ledger, service.clock()
    found = _Citing(await ledger.documents(view.tenant))
    seen = replace(await ledger.read(view.tenant), states=found.states)
    async for _, entry in view.entries(ledger):
        found.note(entry, ended=now < entry.expires)
        if not not_current(entry, seen, now):
            found.current.update(c.document for c in entry.citations if not entry.wording_of)
            found.answered.add(entry.key.question)
    for lost in await ledger.lost(view.tenant):
        if view.sees(lost.key.audience.scope):
            found.note(lost, ended=True)
    return found


async def list_documents(service: Service, view: View, search: str, offset: int) -> dict[str, Any]:
    """Documents have no scope, so a key with scopes sees those that its entries cite."""
    citing = await _citing(service, view)
    known = {*citing.versions, *(citing.states if view.scopes is None else ())} - {EVERY_DOCUMENT}
    wanted = fold(search)
    names = sorted(name for name in known if wanted in fold(name))
    items = [
        {
            "id": name,
            "version": (state := citing.states.get(name, UNKNOWN)).version,
            "announced": name in citing.states,
            "deleted": state.deleted,
            "is_collection": state.is_collection,
            "time": state.timestamp,
            "cited_versions": sorted(citing.versions[name])[:_MAX_VERSIONS],
            "current": citing.current[name],
            "ended": len(citing.ended[name]),
            "questions": _ended(citing, name)[:_FIRST_QUESTIONS],
        }
        for name in names[offset : offset + PAGE]
    ]
    return {"total": len(names), "items": items}


async def list_ended(service: Service, view: View, document: str, offset: int) -> dict[str, Any]:
    ended = _ended(await _citing(service, view), document)
    return {"total": len(ended), "items": ended[offset : offset + PAGE]}


def _ended(citing: _Citing, document: str) -> list[dict[str, Any]]:
    """Those that still have no answer come first."""
    ended = citing.ended[document]
    order = sorted(ended, key=lambda name: (name in citing.answered, ended[name][0], name))
    return [
        {"query": ended[name][0], "audience": ended[name][1], "answered": name in citing.answered}
        for name in order
    ]
