"""Questions that missed, kept so that an operator can see which are worth fixing."""

from dataclasses import dataclass

from cache_service.core.documents import Citation
from cache_service.core.purge import tags_of
from cache_service.core.question import Key
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.core.results import LookupResult, weighed

MAX_MISSES = 1_000
"""Wordings kept for each tenant."""

MISS_LIFETIME = 7 * 86_400
"""From the last time that it missed."""

_MAX_QUERY_CHARS, _MAX_DOCUMENTS, _MAX_CHARS = 2_000, 50, 16_000
_UNLISTED = (Reason.PERSONAL, Reason.TOOLS, Reason.UNAVAILABLE, Reason.BUSY)


@dataclass(frozen=True, slots=True)
class Miss:
    """One wording in one partition. All but `count` and `cost` are of its latest lookup."""

    key: Key
    query: str
    reason: str
    """Not a `Reason`, since a replica of a later release may have written it."""
    time: float
    nearest: str | None
    """An entry's id. Its text is not copied here, so it goes when the entry does."""
    similarity: float | None
    confidence: float | None
    documents: dict[str, str | None] | None
    collections: tuple[str, ...]
    proxied: bool
    count: int = 1
    cost: int = 0
    """Of the proxy's calls that had a known price, in billionths of a US dollar."""

    @property
    def tags(self) -> frozenset[str]:
        """A purge covers a miss if it would cover an answer that cites all that the miss lists."""
        listed = (*(self.documents or ()), *self.collections)
        return tags_of(self.key.audience, (Citation(name, None, 0) for name in listed))


def miss_of(request: CacheRequest, result: LookupResult, now: float) -> Miss | None:
    """None for a lookup that the list leaves out."""
    question, audience = request.question, request.key.audience
    if result.hit or result.reason in _UNLISTED or len(question.query) > _MAX_QUERY_CHARS:
        return None
    listed = question.documents
    documents = None if listed is None else dict(list(listed.items())[:_MAX_DOCUMENTS])
    if len(repr((audience, documents, request.collections))) > _MAX_CHARS:
        return None
    nearest = next((one for one in weighed(result.candidates) if one.entry_id), None)
    return Miss(
        key=request.key,
        query=question.query,
        reason=result.reason,
        time=now,
        nearest=nearest.entry_id if nearest else None,
        similarity=nearest.similarity if nearest else None,
        confidence=nearest.confidence if nearest else None,
        documents=documents,
        collections=tuple(request.collections),
        proxied=request.proxied,
    )
