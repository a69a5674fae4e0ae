"""Purge filters, and which answers they cover."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from cache_service.core.documents import Citation
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.limits import MAX_SCOPES, check_name, check_names
from cache_service.core.question import Audience, digest


def _tag(field: str, value: object) -> str:
    return digest(field, value)


@dataclass(frozen=True, slots=True, kw_only=True)
class Purge:
    """Which of a tenant's entries to erase. All the filters given apply together."""

    scope: Collection[str] | None = None
    user: str | None = None
    language: str | None = None
    document: str | None = None
    all: bool = False

    def __post_init__(self) -> None:
        check_names("scope", self.scope or (), MAX_SCOPES)
        for field, value in (("user", self.user), ("document", self.document)):
            if value is not None:
                check_name(field, value)
        if not self.tags and not self.all:
            raise InvalidInputError(
                "body", 'is empty; give scope, user, language or document, or "all": true'
            )

    @property
    def tags(self) -> frozenset[str]:
        """The filters as hashes, so that remembering a purge does not remember the user.

        A purge covers whatever has all of these among its own `tags_of`.
        """
        filters = {
            "scope": None if self.scope is None else sorted(set(self.scope)),
            "user": self.user,
            "language": None if self.language is None else normalise_language(self.language),
            "document": self.document,
        }
        return frozenset(_tag(name, value) for name, value in filters.items() if value is not None)


def citing(document: str) -> frozenset[str]:
    """The tags of a purge of that document's answers."""
    return frozenset([_tag("document", document)])


def tags_of(audience: Audience, citations: Iterable[Citation] = ()) -> frozenset[str]:
    tags = {_tag("scope", audience.scope), _tag("language", audience.language)}
    if audience.user is not None:
        tags.add(_tag("user", audience.user))
    return frozenset(tags | {_tag("document", citation.document) for citation in citations})
