"""A question as the cache works on it."""

from collections.abc import Collection
from dataclasses import dataclass

from cache_service.core import limits
from cache_service.core.errors import InvalidInputError
from cache_service.core.policy import TenantRules
from cache_service.core.question import Key, Question


@dataclass(frozen=True, slots=True)
class CacheRequest:
    """A question with its key, its tenant's rules, and the caller's options."""

    question: Question
    key: Key
    rules: TenantRules
    min_confidence: float = 0.0
    ttl: float | None = None
    collections: Collection[str] = ()
    proxied: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise InvalidInputError("min_confidence", "must be from 0 to 1")
        check_store_options(self.ttl, self.collections)

    @property
    def tenant(self) -> str:
        return self.key.audience.tenant


def check_store_options(ttl: float | None, collections: Collection[str]) -> None:
    if ttl is not None and not 0 < ttl <= limits.MAX_TTL:
        raise InvalidInputError("ttl", f"must be above 0 and at most {limits.MAX_TTL} seconds")
    limits.check_names("collections", collections, limits.MAX_DOCUMENTS)
