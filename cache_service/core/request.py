"""A question as the cache works on it."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal

from cache_service.core import limits
from cache_service.core.errors import InvalidInputError
from cache_service.core.policy import TenantRules
from cache_service.core.prompt import Prompt
from cache_service.core.question import Audience, Key, Question, wording_key
from cache_service.core.rules import Ruling

MatchMode = Literal["semantic", "exact"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Omitted:
    """What a key leaves out of a provider's request."""

    texts: tuple[str, ...] = ()
    """Names, signatures and ignored parts. An answer that uses one is not shared."""
    lines: bool = False
    """Whether courtesies were taken off the question."""
    numbering: bool = False
    """Whether passages had numbers, by which an answer may cite them."""
    questions: tuple[str, ...] = ()
    """The user's earlier questions, which this one must not continue."""
    is_private: bool = False
    """Whether no answer may be shared, whatever it says."""


@dataclass(frozen=True)
class CacheRequest:
    """A question with its key, its tenant's rules, and the caller's options."""

    question: Question
    key: Key
    rules: TenantRules
    _: KW_ONLY
    prompt: Prompt = field(default_factory=Prompt)
    ruling: Ruling = field(default_factory=Ruling)
    match: MatchMode = "semantic"
    min_confidence: float = 0.0
    ttl: float | None = None
    collections: Collection[str] = ()
    proxied: bool = False
    caller: Audience | None = None
    """Under a further key: whose own reports on a match hold too."""
    plain: bool = False
    """Whether the model that answers sees nothing but the request."""
    may_teach: bool = True
    """Whether its question may be sent to a referee, and kept with the verdict."""
    omitted: Omitted = Omitted()
    also: tuple["CacheRequest", ...] = ()
    """Further keys to look under, in order. Nothing is stored under them."""
    verbatim: "CacheRequest | None" = None
    """The same with nothing omitted, for an answer that needs all of it."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_confidence <= 1:
            raise InvalidInputError("min_confidence", "must be from 0 to 1")
        if self.match not in ("semantic", "exact"):
            raise InvalidInputError("match", 'must be "semantic" or "exact"')
        check_store_options(self.ttl, self.collections)

    @property
    def tenant(self) -> str:
        return self.key.audience.tenant

    @cached_property
    def exact_keys(self) -> tuple[str, str]:
        """Where its own entry would be, and where it would be as another entry's wording."""
        return self.key.question, wording_key(self.key, self.question.query).question

    @property
    def explicit_ttl(self) -> float | None:
        """The caller's or a rule's, whichever is shorter."""
        return min(filter(None, (self.ttl, self.ruling.ttl)), default=None)


def check_store_options(ttl: float | None, collections: Collection[str]) -> None:
    if ttl is not None and not 0 < ttl <= limits.MAX_TTL:
        raise InvalidInputError("ttl", f"must be above 0 and at most {limits.MAX_TTL} seconds")
    limits.check_names("collections", collections, limits.MAX_DOCUMENTS)
