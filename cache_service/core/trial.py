"""A question that an operator tries, to see what the cache would do with it."""

from dataclasses import dataclass

from cache_service.core.entries import Entry
from cache_service.core.question import Key, Question, digest
from cache_service.core.text import normalise


@dataclass(frozen=True, slots=True, kw_only=True)
class Trial(Question):
    """It is not traffic: no statistic counts it, and it never enters the review queue."""

    key: Key | None = None
    """Set to look in a partition whose context is not known."""


def trial_beside(entry: Entry, query: str) -> Trial:
    """Ask in an entry's own partition. Only the hash of its context is kept, so none is given."""
    key, audience = entry.key, entry.key.audience
    Question(query)  # Refuses text that `normalise` is not to be given.
    if normalise(query) != normalise(entry.query):
        key = Key(audience, key.partition, digest(key.partition, normalise(query)))
    return Trial(query, tenant=audience.tenant, scope=audience.scope, user=audience.user, key=key)
