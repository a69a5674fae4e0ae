"""What may be served, and what may be stored. Each function gives the reason why not, or None.

No score has a say here.
"""

import math
from collections.abc import Iterable, Mapping, Sequence, Set

from cache_service.core.documents import Citation, States, check_listed, revised_since
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.purge import tags_of
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest

Kinds = Set[Reason]
"""What `matching/kinds.py` found in a question: personal, time-bound, creative or wording."""

NEVER_STORED = (Reason.PERSONAL, Reason.TIME_BOUND, Reason.CREATIVE)


def bypass(request: CacheRequest) -> Reason | None:
    """Why a request goes round the cache before any model has read it."""
    if request.question.tools:
        return Reason.TOOLS
    return Reason.RULE_BYPASS if request.ruling.action == "bypass" else None


def exact_only(request: CacheRequest) -> Reason | None:
    if request.ruling.action == "exact":
        return Reason.RULE_EXACT
    return Reason.EXACT_ONLY if "exact" in (request.match, request.rules.mode) else None


def is_guarded(request: CacheRequest, guard: Reason) -> bool:
    return guard not in request.rules.disabled_guards


def never_served(request: CacheRequest, kinds: Kinds) -> Reason | None:
    """Why no entry could serve a question of these kinds."""
    unowned = request.question.user is None and not request.plain
    by_chance = request.proxied and not request.prompt.is_repeatable and not request.explicit_ttl
    return _first(request, kinds, {Reason.PERSONAL: unowned, Reason.CREATIVE: by_chance})


def not_reusable(request: CacheRequest, kinds: Kinds, entry: Entry, now: float) -> Reason | None:
    """Why `entry` cannot serve, given its question's kinds and the new one's."""
    dated = entry.explicit_ttl
    if dated is None:
        dated = entry.expires - entry.created < request.rules.ttl - 1
    expired = now >= entry.expires
    refused = {Reason.PERSONAL: expired, Reason.TIME_BOUND: expired or not dated}
    return never_served(request, kinds) or _first(request, kinds, refused)


def never_stored(request: CacheRequest, kinds: Kinds, *, general: bool = True) -> Reason | None:
    """Why no answer is kept. `general` is False for one that states the asker's own records."""
    undated = request.explicit_ttl is None
    private = request.question.user is not None and not undated
    refused = {
        Reason.PERSONAL: not (private or (request.plain and general)),
        Reason.TIME_BOUND: undated,
    }
    return _first(request, kinds, refused) or never_served(request, kinds)


def _first(request: CacheRequest, kinds: Kinds, refused: Mapping[Reason, bool]) -> Reason | None:
    for kind, is_refused in refused.items():
        if is_refused and kind in kinds and is_guarded(request, kind):
            return kind
    return None


def not_servable(
    request: CacheRequest, entry: Entry, snapshot: Snapshot, now: float
) -> Reason | None:
    """Why `entry` is not allowed or not current for this request."""
    key, listed = request.key, request.question.documents
    if entry.key.partition != key.partition or entry.key.audience != key.audience:
        return Reason.NO_CANDIDATE
    if listed is not None and (reason := check_listed(entry.citations, listed, snapshot.states)):
        return reason
    too_old = now - entry.created >= (request.ruling.ttl or math.inf)
    return not_current(entry, snapshot, now) or (Reason.EXPIRED if too_old else None)


def not_current(entry: Entry, snapshot: Snapshot, now: float) -> Reason | None:
    if entry.epoch != snapshot.epoch or not _are_current(entry.citations, snapshot.states):
        return Reason.STALE
    return Reason.EXPIRED if now >= entry.expires else None


def not_storable(request: CacheRequest, entry: Entry, snapshot: Snapshot) -> Reason | None:
    if not _are_current(entry.citations, snapshot.states):
        return Reason.STALE
    return Reason.TOO_LARGE if entry.size > request.rules.max_bytes else None


def evicts(request: CacheRequest, entry: Entry, snapshot: Snapshot) -> bool:
    """Whether the tenant may have no room for `entry`."""
    rules = request.rules
    return snapshot.held >= rules.max_entries or snapshot.held_bytes + entry.size > rules.max_bytes


def overtaken(
    request: CacheRequest,
    citations: Sequence[Citation],
    since: int,
    states: States,
    purges: Iterable[frozenset[str]],
) -> Reason | None:
    """Whether a revision, or one of the `purges`, has voided a lease that dates from `since`."""
    tags, documents = tags_of(request.key.audience, citations), request.question.documents or {}
    purged = any(purge <= tags for purge in purges)
    return Reason.STALE if purged or revised_since(since, citations, documents, states) else None


def lists_old_version(request: CacheRequest, states: States) -> bool:
    """Whether the caller lists a document that has since been revised or deleted."""
    return any(
        (state := states.get(name))
        and (state.deleted or (version and state.version and version != state.version))
        for name, version in (request.question.documents or {}).items()
    )


def _are_current(citations: Iterable[Citation], states: States) -> bool:
    return all(citation.is_current(states) for citation in citations)
