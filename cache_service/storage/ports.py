"""The storage ports, by job. Adapters hold no rules, and raise UnavailableError when they fail."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from cache_service.core.documents import Citation, States
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.feedback import MAX_FEEDBACK_BYTES, Feedback, Review
from cache_service.core.misses import Miss
from cache_service.core.policy import TenantRules
from cache_service.core.purge import Purge
from cache_service.core.question import Key
from cache_service.core.quota import Budget, Rate, Shortfall, Totals

EVENT_LIFETIME = 30 * 86_400
"""How long an event id is remembered."""

MAX_LOST = 10_000
LOST_LIFETIME = 7 * 86_400
"""How many lost questions a tenant keeps, the most hit first, and for how long."""

PUT_BATCHES = 5
"""How many batches a store evicts. What a lowered limit leaves is evicted in the background."""

NO_TENANT = ""
"""Owns what belongs to the service as a whole. No tenant can have this name."""


@dataclass(frozen=True, slots=True)
class Point:
    """One question in the index, however many answers it has. No vector means "remove it"."""

    question: str
    partition: str
    vector: bytes | None


@dataclass(frozen=True, slots=True)
class Changes:
    points: Sequence[Point]
    cursor: str
    complete: bool
    """False if the limit cut these short."""


@dataclass(frozen=True, slots=True)
class Edition:
    """A text that replicas pass to each other. The one with the latest time prevails."""

    time: float
    text: str


@dataclass(frozen=True, slots=True)
class Lost:
    """A question whose answer a revision killed."""

    key: Key
    query: str
    citations: tuple[Citation, ...]
    """Of the answer that was lost last."""
    hits: int
    """On all the answers that it has lost."""
    wording_of: str | None = None


class EntryStore(Protocol):
    """Stored answers, read together with the states of the documents that they cite."""

    async def read(
        self,
        tenant: str,
        *,
        questions: Collection[str] = (),
        documents: Collection[str] = (),
        pairs: Collection[str] = (),
    ) -> Snapshot:
        """The entries of `questions`, with the states of `documents` and of all that they cite."""

    async def get(self, tenant: str, entry_id: str) -> Entry | None: ...

    async def put(
        self, entry: Entry, seen: Snapshot, rules: TenantRules, *, waiting: bool = False
    ) -> bool:
        """Write an entry, and `trim` up to PUT_BATCHES batches.

        Returns False, writing nothing, if a purge or a new epoch came after `seen`. A revision
        needs no such check: an entry that records an outdated generation is never served.
        `read` leaves out a `waiting` entry while any document that it cites is awaited.
        """

    async def wordings(self, tenant: str, question: str) -> Sequence[Entry]:
        """The entries that are further wordings of that question."""

    async def trim(self, tenant: str, rules: TenantRules, now: float, keep: str = "") -> int:
        """Evict a batch towards the tenant's limits: expired entries, then the least recently used.

        Returns how many, which is 0 once it is within them. It spares the entry of the id `keep`.
        """

    async def record_hits(self, tenant: str, hits: Mapping[str, int], now: float) -> None:
        """Mark as used the entries that these hits, counted by entry id, went to."""

    async def delete(self, tenant: str, entry_id: str) -> bool: ...

    async def purge(self, tenant: str, purge: Purge, now: float) -> int:
        """Erase the entries, reviews and lost questions covered, and a named user's feedback.

        Its first write ticks the clock and ends the serving of those entries. The rest is done in
        batches, which `sweep` takes up if they are cut short.
        """

    async def purges_since(self, tenant: str, clock: int) -> Sequence[frozenset[str]]:
        """The tags of each purge after that clock reading."""

    async def sweep(self, now: float, limit: int, stale: Mapping[str, float] | None = None) -> int:
        """Reclaim up to `limit` expired or revised entries, and old records. Returns how many.

        `stale` has the seconds for which each tenant's entries are kept past their expiry.
        """

    async def lost(self, tenant: str) -> Sequence[Lost]:
        """The questions of the unexpired entries that `sweep` found revised, most hit first."""

    def entries(self, tenant: str) -> AsyncIterator[Sequence[Entry]]:
        """All of a tenant's entries, dead or alive, in batches."""


class DocumentStore(Protocol):
    """What has been announced of each document."""

    async def has_event(self, tenant: str, event_id: str) -> bool: ...

    async def revise(
        self,
        tenant: str,
        states: States,
        seen: Snapshot,
        event_id: str | None,
        now: float,
        *,
        announced: bool = True,
    ) -> bool:
        """Write states and tick the clock, durably. False if the clock moved after `seen`."""

    async def await_documents(self, tenant: str, documents: Collection[str]) -> None:
        """Mark documents as awaited, each until `revise` writes an `announced` state for it."""

    async def documents(self, tenant: str) -> States: ...


class FeedbackStore(Protocol):
    """Callers' verdicts on matches."""

    async def add_feedback(
        self, feedback: Feedback, seen: Snapshot | None = None, max_bytes: int = MAX_FEEDBACK_BYTES
    ) -> bool:
        """Keep one row for each mark and audience. Once wrong, a pair stays wrong.

        False, writing nothing, if a purge came after `seen`. Past `max_bytes` the tenant's oldest
        verdicts of "right" are dropped, and only then those of "wrong".
        """

    async def drop_feedback(self, items: Collection[Feedback]) -> None:
        """Erase the rows that have the mark and audience of any of these."""

    async def objections(self, tenant: str, stored: Collection[str]) -> Sequence[Feedback]:
        """The newest verdicts of "wrong" on each of these stored questions."""

    async def feedback(self, tenant: str) -> Sequence[Feedback]:
        """Oldest first."""


class ReviewStore(Protocol):
    """Matches that wait for someone to check them."""

    async def add_review(self, review: Review, seen: Snapshot) -> None:
        """Keep the latest match of each pair and audience, unless a purge came after `seen`."""

    async def reviews(self, tenant: str) -> Sequence[Review]:
        """Newest first."""


class MissStore(Protocol):
    """The questions that miss most often. A purge erases those that it covers."""

    async def add_misses(
        self, tenant: str, misses: Sequence[Miss], costs: Mapping[str, int], seen: Snapshot
    ) -> bool:
        """Add to counts, then to the costs of those held. False if a purge came after `seen`.

        A full list is kept by the Space-Saving algorithm: a new question replaces the one of
        lowest rank, and goes on from that rank. So one that has become frequent always gets in.
        """

    async def misses(self, tenant: str) -> Sequence[Miss]: ...

    async def drop_misses(self, tenant: str, questions: Collection[str]) -> None: ...


class EntryListing(Protocol):
    """A tenant's entries, dead or alive, as people look through them."""

    async def newest(
        self, tenant: str, before: int | None, limit: int
    ) -> Sequence[tuple[int, Entry]]:
        """Up to `limit` entries with their numbers, which fall. None are left once it is empty."""

    async def usage(self, tenant: str, ids: Collection[str]) -> tuple[int, Mapping[str, int]]:
        """How many entries the tenant has, and the hits of those among `ids` that had any."""


class CounterStore(Protocol):
    """Named totals."""

    async def add_counts(self, tenant: str, counts: Mapping[str, int]) -> None:
        """Add to the tenant's named totals, all or none. If this raises, none were added."""

    async def counts(self, tenant: str) -> Mapping[str, int]: ...

    async def drop_counts(self, tenant: str, names: Collection[str]) -> None: ...


class QuotaStore(Protocol):
    """Rates and budgets."""

    async def take_rates(
        self, tenant: str, rates: Sequence[Rate], tokens: int
    ) -> tuple[Rate, float] | None:
        """Count a request of that many tokens, or name a full rate and the seconds to wait."""

    async def add_tokens(self, tenant: str, rates: Sequence[Rate], tokens: int) -> None:
        """Correct the token rates, up or down, whatever their limits."""

    async def hold(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> Shortfall | None:
        """Set `amount` aside in all the budgets at once, unless one has no room left."""

    async def totals(self, tenant: str, budgets: Sequence[Budget], now: float) -> Totals: ...

    async def settle(
        self, tenant: str, holder: str, budgets: Sequence[Budget], amount: int, now: float
    ) -> None:
        """Spend `amount`, and give up the hold."""


class Coordinator(Protocol):
    """What replicas agree on."""

    async def claim(self, tenant: str, name: str, holder: str, seconds: float) -> bool:
        """Take a name for that long, or renew one's hold on it. False while another holds it."""

    async def release(self, tenant: str, name: str, holder: str) -> None:
        """Give up a claim, if `holder` still has it."""

    async def exchange(self, name: str, own: Edition) -> Edition:
        """Offer this replica's edition, and get the latest that any replica has offered."""


class VectorFeed(Protocol):
    """The entries' vectors and their changes, for an index to follow."""

    async def cursor(self) -> str:
        """The end of the change feed."""

    def points(self, embedder: str) -> AsyncIterator[Sequence[Point]]:
        """All of that embedder's vectors, in batches."""

    async def changes(
        self, cursor: str, embedder: str, limit: int, *, own: bool = False
    ) -> Changes | None:
        """The present state of questions changed after `cursor`; None if the feed lacks it.

        With `own`, what other processes changed may be left for a later call.
        """

    async def outdated(self, embedder: str, limit: int) -> Sequence[Entry]:
        """Entries whose vectors another embedder made."""

    async def set_vector(self, entry: Entry, embedder: str, vector: bytes | None) -> None: ...


class Ledger(
    EntryStore,
    DocumentStore,
    FeedbackStore,
    ReviewStore,
    MissStore,
    EntryListing,
    CounterStore,
    QuotaStore,
    Coordinator,
    VectorFeed,
    Protocol,
):
    """One store that does all these jobs: the only source of truth."""

    async def tenants(self) -> Sequence[str]:
        """All that have anything in the ledger, whether or not the settings name them."""

    def add_tenants(self, tenants: Collection[str]) -> None:
        """Have the feed, the sweeper and the health check cover these too."""

    async def check(self) -> int:
        """Raise unless the ledger can be read and written. Returns the keys its server evicted."""

    async def close(self) -> None: ...


class Index(Protocol):
    """Nearest questions within a partition. It can always be rebuilt from the ledger."""

    @property
    def shared(self) -> bool:
        """Whether other replicas write to it too."""

    @property
    def cursor(self) -> str | None:
        """How far the index has followed the ledger's feed. None means that it needs a rebuild."""

    async def reload(self) -> None:
        """Read `cursor` anew, if anything but this object can move it."""

    async def clear(self) -> None: ...

    async def apply(self, points: Sequence[Point], cursor: str | None) -> None: ...

    async def search(
        self, partition: str, vector: bytes, limit: int, min_similarity: float
    ) -> Sequence[str]:
        """Question keys, nearest first."""

    async def close(self) -> None: ...
