"""One client request, and the reply to it."""

import asyncio
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from cache_service.core.question import Also
from cache_service.core.request import MatchMode
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.protocols.endpoints import Kind
from cache_service.gateway.requests.directives import Directives
from cache_service.gateway.wire import Json
from cache_service.settings.limits import PhraseChecks

Purpose = Literal["referee", "audit"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The request's `cache` object."""

    scope: Collection[str] = ()
    user: str | None = None
    language: str | None = None
    context: object = None
    documents: Mapping[str, str | None] | None = None
    collections: Collection[str] = ()
    tools: bool = False
    ttl: float | None = None
    min_confidence: float = 0.0
    match: MatchMode = "semantic"
    also: Sequence[Also] = ()
    query: str | None = None
    template: str | None = None
    task: str | None = None
    checks: PhraseChecks = field(default_factory=PhraseChecks)


@dataclass(frozen=True, slots=True)
class Upload:
    """A body that is still arriving. It can be read once."""

    content_type: str | None
    length: int | None
    chunks: AsyncIterator[bytes]
    received: asyncio.Event
    """Set when the client has sent all of it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    tenant: str
    backends: frozenset[str] | None
    """Those that the caller's key may use. None means any."""
    api: Api
    method: str
    path: str
    """As the provider has it, from the version on, and percent-encoded."""
    params: Sequence[tuple[str, str]]
    headers: Mapping[str, str]
    """Only those that go on to the backend."""
    model: str | None
    stream: bool
    body: Json
    raw: bytes
    """`body` as the caller wrote it, unless `cache` had to be taken out."""
    options: Options
    directives: Directives
    kind: Kind = Kind.ANSWER
    upload: Upload | None = None
    """In place of `body` and `raw`."""
    api_version: str | None = None
    """An Azure client's, which only an Azure backend gets."""
    purpose: Purpose | None = None
    """For a call that the service makes of its own accord."""


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytes | AsyncIterator[bytes] = b""

    def noting(self, parameter: str) -> "Reply":
        """With one more parameter in our member of Cache-Status, which is the last."""
        headers = [(n, f"{v}; {parameter}" if n == "cache-status" else v) for n, v in self.headers]
        return replace(self, headers=headers)
