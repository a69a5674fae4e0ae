"""LangCache's bodies, and what its cache ids and attributes mean to this cache."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from cache_service.api.routes.schemas import Body, Names, example
from cache_service.core.limits import MAX_TTL
from cache_service.core.purge import Purge
from cache_service.core.question import Question, digest
from cache_service.core.results import LookupResult

FORMAT = 1
"""Part of the key, so a release never meets an entry that it cannot read."""

_USER_ATTRIBUTES = ("user", "user_id", "userId")

Strategy = Literal["exact", "semantic"]
Attributes = Annotated[dict[str, str], Field(max_length=64)]


class _Prompted(Body):
    model_config = ConfigDict(alias_generator=to_camel)

    prompt: str
    attributes: Attributes | None = None

    def question(self, tenant: str, cache_id: str) -> Question:
        attributes = self.attributes or {}
        users = (attributes.get(name, "") for name in _USER_ATTRIBUTES)
        # Several lines are probably a template, whose shared text would drown the question.
        verbatim = self.prompt if "\n" in self.prompt.strip() else None
        return Question(
            self.prompt,
            tenant=tenant,
            scope=[cache_id],
            user=next(filter(str.strip, users), None),
            context=digest("langcache", FORMAT, attributes, verbatim),
        )


class SetBody(_Prompted):
    model_config = example(prompt="What is the deadline for a refund?", response="30 days.")

    response: str
    ttl_millis: int | None = Field(None, gt=0, le=MAX_TTL * 1_000)


class SearchBody(_Prompted):
    model_config = example(prompt="What's the time limit for getting a refund?")

    similarity_threshold: float | None = Field(None, ge=0, le=1)
    search_strategies: list[Strategy] | None = Field(None, max_length=8)
    max_results: int | None = Field(None, ge=1)

    @property
    def strategies(self) -> list[Strategy]:
        return self.search_strategies or ["exact", "semantic"]


class ConversationBody(SearchBody):
    model_config = example(prompt="And for shoes?", context=["What is the deadline for a refund?"])

    context: Names | None = None


class DeleteBody(Body):
    model_config = example(attributes={"topic": "refunds"})

    attributes: Attributes


class CacheEntry(BaseModel):
    id: str
    prompt: str
    response: str
    attributes: dict[str, str]
    similarity: float
    searchStrategy: Strategy


def entries_for(search: SearchBody, found: LookupResult) -> list[CacheEntry]:
    """Our verified hit, if it also meets what the search asked for."""
    match, answer = found.match, found.answer
    if match is None or found.entry_id is None or not isinstance(answer, str):
        return []
    similarity = (1 + match.similarity) / 2
    # The same text satisfies a semantic search too.
    usable = [name for name in search.strategies if name in (match.kind, "semantic")]
    if not usable or similarity < (search.similarity_threshold or 0):
        return []
    entry = CacheEntry(
        id=found.entry_id,
        prompt=match.query,
        response=answer,
        attributes=search.attributes or {},
        similarity=similarity,
        searchStrategy=usable[0],
    )
    return [entry]


def labels(cache_id: str, attributes: Mapping[str, str]) -> list[str]:
    """The collections that an entry cites so that purges can find it. The first is its cache's."""
    parts = [(), *attributes.items()]
    return [f"langcache:{digest(cache_id, *part)}" for part in parts]


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelledPurge(Purge):
    """Covers the entries that cite every label. `document`, one of them, narrows the search."""

    labels: tuple[str, ...]

    @property
    def tags(self) -> frozenset[str]:
        return frozenset(tag for label in self.labels for tag in Purge(document=label).tags)
