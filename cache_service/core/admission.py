"""What may be served, and what may be stored. Each function gives the reason why not, or None.

No score has a say here.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from cache_service.core.documents import Citation, States, check_listed, revised_since
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.purge import tags_of
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest

Use = Literal["serve", "store", "serve_expired"]


def bypass(request: CacheRequest) -> Reason | None:
    """Why a request goes round the cache before any model has read it."""
    return Reason.TOOLS if request.question.tools else None


def not_reusable(request: CacheRequest, use: Use, *, personal: bool) -> Reason | None:
    """An answer from the asker's own records is kept for one user, for as long as they said."""
    own = request.question.user is not None
    allowed = {"serve": own, "store": own and request.ttl is not None, "serve_expired": False}
    return (
        Reason.PERSONAL if personal and request.rules.personal_guard and not allowed[use] else None
    )


def not_servable(
    request: CacheRequest, entry: Entry, snapshot: Snapshot, now: float
) -> Reason | None:
    """Why `entry` is not allowed or not current for this request."""
    key, listed = request.key, request.question.documents
    if entry.key.partition != key.partition or entry.key.audience != key.audience:
        return Reason.NO_CANDIDATE
    if listed is not None and (reason := check_listed(entry.citations, listed, snapshot.states)):
        return reason
    return not_current(entry, snapshot, now)


def not_current(entry: Entry, snapshot: Snapshot, now: float) -> Reason | None:
    if entry.epoch != snapshot.epoch or not _are_current(entry.citations, snapshot.states):
        return Reason.STALE
    return Reason.EXPIRED if now >= entry.expires else None


def not_storable(request: CacheRequest, entry: Entry, snapshot: Snapshot) -> Reason | None:
    if not _are_current(entry.citations, snapshot.states):
        return Reason.STALE
    return Reason.TOO_LARGE if entry.size > request.rules.max_bytes else None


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
