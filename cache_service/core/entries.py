"""Stored answers, and one consistent read of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from cache_service.core.documents import Citation, States
from cache_service.core.question import Key, digest

MAX_VARIANTS = 256
"""Answers kept for one question, each with other citations. It bounds the cost of a lookup."""


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    key: Key
    query: str
    answer: bytes
    """UTF-8 JSON."""
    citations: tuple[Citation, ...]
    epoch: str
    created: float
    expires: float
    embedder: str
    vector: bytes | None
    """Little-endian float32 of unit length. None for a question that matches exactly only."""
    explicit_ttl: bool | None = None
    """Whether a caller or a rule chose its lifetime. None for an entry of ledger format 1."""
    wording_of: str | None = None
    """For a further wording, the key of the question whose answer it gets. It holds none itself."""

    @property
    def variant(self) -> str:
        """A store replaces the entry that has the same question and variant."""
        return digest([(citation.document, citation.version) for citation in self.citations])

    @property
    def size(self) -> int:
        """The bytes that count towards the tenant's limit."""
        cited = sum(len(c.document) + len(c.version or "") for c in self.citations)
        return len(self.query.encode()) + len(self.answer) + len(self.vector or b"") + cited


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One consistent read of a tenant's part of the ledger."""

    epoch: str
    """A random secret, made anew whenever the tenant's document states are lost."""
    clock: int
    last_purge: int
    states: States
    entries: Sequence[Entry]
    """Newest first."""
    reported: frozenset[str] = frozenset()
    """Those of the pairs asked about that feedback has marked wrong."""
    documents: int = 0
    """How many documents the tenant has states for."""
    held: int = 0
    """How many entries the tenant has, and then their bytes."""
    held_bytes: int = 0
