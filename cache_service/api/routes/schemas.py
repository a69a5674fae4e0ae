"""The bodies of the service's own routes. Types are checked here, and values in `core`."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from cache_service.core.documents import Revision
from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import MAX_ALSO
from cache_service.core.purge import Purge
from cache_service.core.question import Also, Question
from cache_service.core.reasons import Reason
from cache_service.core.request import MatchMode
from cache_service.core.results import Candidate, Match

_MAX_FIELDS = 64

Names = Annotated[list[str], Field(fail_fast=True)]


def example(**value: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [value]})


class Body(BaseModel):
    # A misspelt `scope` that was ignored would put an answer in the wrong partition.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_fields(cls, value: object) -> object:
        """Reporting each of a flood of unknown fields would take seconds."""
        if isinstance(value, dict) and len(value) > _MAX_FIELDS:
            raise ValueError(f"has more than {_MAX_FIELDS} fields")
        return value


class KeyFields(Body):
    scope: Names | None = Field(None, description="Permissions, compared as a set")
    user: str | None = Field(None, description="Give it whenever a user's data shapes the answer")
    language: str | None = Field(None, description="Of the answer; detected when absent")
    context: Any = Field(None, description="Any JSON that shapes the answer, matched exactly")
    documents: dict[str, str | None] | None = Field(None, description="Document id to version")


class AudienceBody(Body):
    scope: Names | None = None
    user: str | None = None


Audiences = Annotated[list[AudienceBody], Field(max_length=MAX_ALSO, fail_fast=True)]


def audiences(also: Audiences | None) -> list[Also]:
    return [Also(scope=audience.scope, user=audience.user) for audience in also or ()]


class QuestionBody(KeyFields):
    query: str
    tools: bool | list[Any] | None = Field(None, description="True or non-empty skips the cache")

    def question(self, tenant: str) -> Question:
        return Question(
            self.query,
            tenant=tenant,
            scope=self.scope or (),
            user=self.user,
            language=self.language,
            context=self.context,
            documents=self.documents,
            tools=bool(self.tools),
        )


class LookupBody(QuestionBody):
    model_config = example(query="What is the deadline for refunds?", scope=["customers"])

    min_confidence: float | None = Field(None, description="0 to 1; it can only tighten")
    match: MatchMode | None = Field(None, description="`exact` rules out a match by meaning")
    also: Audiences | None = Field(None, description="Further audiences to try, in order")
    explain: bool = Field(False, description="List the candidates and what became of each")


class StoreBody(QuestionBody):
    model_config = example(
        query="How long do I have to ask for a refund?",
        answer="30 days from delivery.",
        scope=["customers"],
        documents={"refund-policy": "v7"},
    )

    answer: Any = Field(description="Any JSON")
    ttl: float | None = Field(None, description="Seconds from now")
    lease: str | None = Field(None, description="From the lookup that missed")
    collections: Names | None = Field(None, description="Collections that the answer depends on")
    wordings: Names | None = Field(None, description="Further questions that this answer serves")


class LookupReply(BaseModel):
    model_config = example(
        hit=True,
        reason="semantic",
        language="en",
        answer="30 days from delivery.",
        entry_id="5f0c1c0e8a6b4f6f9d1f3b7a2c4e6d80",
        age=12.5,
        match={
            "kind": "semantic",
            "query": "How long do I have to ask for a refund?",
            "similarity": 0.78,
            "confidence": 0.99,
        },
    )

    hit: bool
    reason: Reason
    language: str
    answer: Any = None
    entry_id: str | None = None
    age: float | None = None
    match: Match | None = None
    lease: str | None = None
    threshold: float | None = None
    candidates: list[Candidate] | None = None


class StoreReply(BaseModel):
    model_config = example(
        stored=True, reason="stored", entry_id="5f0c1c0e8a6b4f6f9d1f3b7a2c4e6d80"
    )

    stored: bool
    reason: Reason
    entry_id: str | None


def _rfc3339(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return datetime.fromisoformat(value.upper())
    except ValueError:
        raise ValueError("must be an RFC 3339 time such as 2026-03-01T09:30:00Z") from None


class DocumentData(Body):
    id: str
    version: str | None = None
    collection: str | None = None


class RevisionBody(Body):
    model_config = example(type="document.revised", data={"id": "refund-policy", "version": "v8"})

    type: Literal["document.revised", "document.deleted", "document.created"]
    event_id: str | None = None
    timestamp: Annotated[AwareDatetime, BeforeValidator(_rfc3339)] | None = None
    data: DocumentData

    def revision(self, event_id: str | None = None) -> Revision:
        deleted = self.type == "document.deleted"
        if self.data.version is None and not deleted:
            raise InvalidInputError("data.version", f"is required for {self.type}")
        return Revision(
            self.data.id,
            self.data.version,
            deleted=deleted,
            collection=self.data.collection,
            event_id=event_id if self.event_id is None else self.event_id,
            timestamp=self.timestamp.timestamp() if self.timestamp else None,
        )


class RevisionReply(BaseModel):
    model_config = example(applied=True, reason="applied")

    applied: bool
    reason: Reason


class WithdrawalBody(Body):
    model_config = example(
        entry_id="5f0c1c0e8a6b4f6f9d1f3b7a2c4e6d80", query="What is the deadline for exchanges?"
    )

    entry_id: str
    query: str = Field(description="The question that it was served for, or should have been")
    user: str | None = Field(None, description="Who asked, so that their purge erases the verdict")


class FeedbackBody(WithdrawalBody):
    model_config = example(
        entry_id="5f0c1c0e8a6b4f6f9d1f3b7a2c4e6d80",
        query="What is the deadline for exchanges?",
        correct=False,
    )

    correct: bool


class PurgeBody(Body):
    model_config = example(user="u-1042")

    scope: Names | None = None
    user: str | None = None
    language: str | None = None
    document: str | None = None
    all: bool = False

    def purge(self) -> Purge:
        return Purge(**self.model_dump())


class PurgeReply(BaseModel):
    model_config = example(purged=3)

    purged: int
