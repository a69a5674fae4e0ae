"""A caller's question, and the one place where its key is built."""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TypedDict

from cache_service.core import large, limits
from cache_service.core.errors import InvalidInputError
from cache_service.core.text import normalise

DEFAULT_TENANT = "default"
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def digest(*parts: object) -> str:
    """A stable 128-bit hash of JSON values. Key order is ignored; field boundaries are not."""
    if not large.is_apart.get():
        return hashlib.sha256(_CANONICAL.encode(parts).encode()).hexdigest()[:32]
    hashed = hashlib.sha256()
    for piece in large.pieces(parts, _CANONICAL):
        hashed.update(piece.encode())
    return hashed.hexdigest()[:32]


class Also(TypedDict, total=False):
    """A further audience whose answers a caller may have. What it leaves out is empty."""

    scope: Collection[str] | None
    user: str | None


def check_also(also: Sequence[Also]) -> None:
    if not isinstance(also, list | tuple) or len(also) > limits.MAX_ALSO:
        raise InvalidInputError("also", f"must be a list of at most {limits.MAX_ALSO} audiences")
    for audience in also:
        if not isinstance(audience, dict) or audience.keys() - {"scope", "user"}:
            raise InvalidInputError("also", "takes objects with only `scope` and `user`")
        limits.check_names("also.scope", audience.get("scope") or (), limits.MAX_SCOPES)
        if (user := audience.get("user")) is not None:
            limits.check_name("also.user", user)


@dataclass(frozen=True, slots=True)
class Question:
    """A question, with everything else that shapes its answer."""

    query: str
    _: KW_ONLY
    tenant: str = DEFAULT_TENANT
    scope: Collection[str] = ()
    user: str | None = None
    language: str | None = None
    context: object = None
    documents: Mapping[str, str | None] | None = None
    tools: bool = False

    def __post_init__(self) -> None:
        limits.check_query(self.query)
        limits.check_names("scope", self.scope, limits.MAX_SCOPES)
        if self.user is not None:
            limits.check_name("user", self.user)
        limits.check_json("context", self.context)
        limits.check_names("documents", self.documents or (), limits.MAX_DOCUMENTS)
        for version in (self.documents or {}).values():
            if version is not None:
                limits.check_name("documents", version)

    def asked_as(self, audience: Also) -> "Question":
        return replace(self, scope=audience.get("scope") or (), user=audience.get("user"))


@dataclass(frozen=True, slots=True)
class Audience:
    """Whom an answer is for. Purges and restricted keys select by these fields."""

    tenant: str
    scope: tuple[str, ...]
    user: str | None
    language: str


@dataclass(frozen=True, slots=True)
class Key:
    """Where a question lives. Similarity only ever chooses within one `partition`."""

    audience: Audience
    partition: str
    question: str
    """Equal for two questions exactly when the exact tier matches them."""


def key_of(question: Question, language: str, *, proxied: bool = False) -> Key:
    """No context that another caller sends can reach a partition of the proxy's."""
    scope = tuple(sorted(set(question.scope)))
    partition = digest(question.tenant, scope, question.user, language, question.context)
    exact = digest(partition, normalise(question.query))
    if proxied:
        partition, exact = digest("proxy", partition), digest("proxy", exact)
    return Key(Audience(question.tenant, scope, question.user, language), partition, exact)


def key_beside(key: Key, stored: str, query: str) -> Key:
    """For another question in the partition of `stored`, whose context is known only by a hash."""
    if normalise(query) == normalise(stored):
        return key
    return Key(key.audience, key.partition, digest(key.partition, normalise(query)))


def wording_key(beside: Key, query: str) -> Key:
    """Never the key of a question with an answer of its own, so neither replaces the other."""
    question = digest("wording", beside.partition, normalise(query))
    return Key(beside.audience, beside.partition, question)
