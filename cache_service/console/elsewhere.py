"""Where else a tried question is stored, and which part of the key keeps it from there."""

import heapq
from dataclasses import replace
from typing import Any

from cache_service.cache.keys import question_at
from cache_service.console.search import fold
from cache_service.console.view import View
from cache_service.console.writing import form_of
from cache_service.core.entries import Entry
from cache_service.core.question import Key, Question, key_of
from cache_service.core.text import normalise
from cache_service.storage.ports import Ledger

_SHOWN = 5


async def stored_elsewhere(
    ledger: Ledger, view: View, question: Question, key: Key
) -> list[dict[str, Any]]:
    """The entries for this text that a lookup cannot find by it, the least different first."""
    wanted, found = _loosely(question.query), []
    async for number, entry in view.entries(ledger):
        if _loosely(entry.query) != wanted or not (
            answering := await view.answering(ledger, entry)
        ):
            continue
        if parts := _differences(question, key, entry, proxied=form_of(answering) == "proxy"):
            distance = sum(1 if part["slight"] else 2 for part in parts)
            found.append((distance, -number, {"id": entry.id, "differences": parts}))
    return [item for _, _, item in heapq.nsmallest(_SHOWN, found, key=lambda item: item[:2])]


def _loosely(text: str) -> str:
    return fold(text).rstrip(" ?.。")


def _differences(
    question: Question, key: Key, entry: Entry, *, proxied: bool
) -> list[dict[str, Any]]:
    """One is `slight` if it is only of spacing, letter case or the like."""
    asked, held = key.audience, entry.key.audience
    found = [
        {"part": part, "asked": a, "stored": b, "slight": _folded(a) == _folded(b)}
        for part, a, b in (
            ("scope", asked.scope, held.scope),
            ("user", asked.user, held.user),
            ("language", asked.language, held.language),
        )
        if a != b
    ]
    if normalise(question.query) != normalise(entry.query):
        found.append(
            {"part": "question", "asked": question.query, "stored": entry.query, "slight": True}
        )
    if key.partition == entry.key.partition:
        return found
    # Only a hash of the context is kept, so the entry's key is made again with the one asked.
    again = replace(question_at(entry.key, entry.query), context=question.context)
    if key_of(again, held.language).partition != entry.key.partition:
        found.append({"part": "proxy" if proxied else "context", "slight": False})
    return found


def _folded(value: str | tuple[str, ...] | None) -> list[str]:
    return sorted(map(fold, [value] if isinstance(value, str) else value or ()))
