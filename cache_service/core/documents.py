"""Document versions and generations: what a revision changes, and what is still current.

Each tenant has a logical clock that ticks on every revision and purge. A generation is the
clock's reading when a document last changed, so one reading in a lease covers every document,
even those that the lookup did not name.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace

from cache_service.core.errors import InvalidInputError
from cache_service.core.limits import check_name
from cache_service.core.reasons import Reason

EVERY_DOCUMENT = ""
"""A collection that is cited along with any document. Callers cannot name it: ids are not empty."""

MAX_CLOCK_SKEW = 300


@dataclass(frozen=True, slots=True)
class DocumentState:
    """What the ledger knows of a document. The defaults describe one that was never announced."""

    version: str | None = None
    generation: int = 0
    changed: int = 0
    """The clock at the last change. A first announcement moves this but not the generation."""
    deleted: bool = False
    timestamp: float | None = None
    """The time of the newest event, which orders events that arrive late."""
    is_collection: bool = False
    member_of: str | None = None


UNKNOWN = DocumentState()
States = Mapping[str, DocumentState]


@dataclass(frozen=True, slots=True)
class Citation:
    document: str
    version: str | None
    generation: int
    is_collection: bool = False

    def is_current(self, states: States) -> bool:
        state = states.get(self.document, UNKNOWN)
        if state.deleted or state.generation != self.generation:
            return False
        return self.is_collection or state.version in (None, self.version)


def cite(
    documents: Mapping[str, str | None], collections: Collection[str], states: States
) -> tuple[Citation, ...]:
    """Record the generation of all that an answer depends on. A None version means the held one."""
    names = {*documents, *collections}
    citations = []
    for name in sorted(names | {EVERY_DOCUMENT}) if names else ():
        state = states.get(name, UNKNOWN)
        if name not in documents or state.is_collection:
            citations.append(Citation(name, None, state.generation, is_collection=True))
        else:
            citations.append(Citation(name, documents[name] or state.version, state.generation))
    return tuple(citations)


def revised_since(
    clock: int, citations: Iterable[Citation], documents: Mapping[str, str | None], states: States
) -> bool:
    """Whether anything cited changed after `clock`. A first announcement spares its own version."""
    for citation in citations:
        state = states.get(citation.document, UNKNOWN)
        if (state.generation if documents.get(citation.document) else state.changed) > clock:
            return True
    return False


def check_listed(
    citations: Collection[Citation], listed: Mapping[str, str | None], states: States
) -> Reason | None:
    """Why a reader of the `listed` documents may not have an answer with these citations."""
    documents = [citation for citation in citations if not citation.is_collection]
    if not any(citation.document in listed for citation in citations) or any(
        citation.document not in listed for citation in documents
    ):
        return Reason.DOCUMENTS
    for citation in documents:
        wanted = listed[citation.document] or states.get(citation.document, UNKNOWN).version
        if wanted != citation.version:
            return Reason.STALE
    return None


@dataclass(frozen=True, slots=True)
class Revision:
    """News that a document has a version, or is gone. Without a version it has just changed."""

    document: str
    version: str | None = None
    _: KW_ONLY
    deleted: bool = False
    collection: str | None = None
    event_id: str | None = None
    timestamp: float | None = None
    """Seconds since the Unix epoch. None means now."""

    def __post_init__(self) -> None:
        check_name("data.id", self.document)
        for field, value in (
            ("data.version", self.version),
            ("data.collection", self.collection),
            ("event_id", self.event_id),
        ):
            if value is not None:
                check_name(field, value)


@dataclass(frozen=True, slots=True)
class Change:
    """The outcome of an event, with the states to write."""

    reason: Reason
    states: States


def announce(revision: Revision, states: States, *, clock: int, now: float) -> Change:
    """Apply one event at the tenant's next `clock` reading."""
    if revision.timestamp is not None and not revision.timestamp <= now + MAX_CLOCK_SKEW:
        raise InvalidInputError(
            "timestamp", "is more than five minutes ahead; check the sender's clock, or omit it"
        )
    timestamp = now if revision.timestamp is None else revision.timestamp
    old = states.get(revision.document, UNKNOWN)
    if old.timestamp is not None and timestamp < old.timestamp:
        return Change(Reason.OUT_OF_ORDER, {})

    version = None if revision.deleted else revision.version
    held = old.deleted if revision.deleted else version is not None and version == old.version
    first = old == UNKNOWN and version is not None
    new = DocumentState(
        version=version,
        generation=old.generation if held or first else clock,
        changed=old.changed if held else clock,
        deleted=revision.deleted,
        timestamp=timestamp,
        member_of=revision.collection or old.member_of,
    )
    written = {revision.document: new}
    if held and new.member_of == old.member_of:
        # The timestamp is kept all the same: it outranks older events still on their way.
        return Change(Reason.UNCHANGED, written)
    # The collection that the document was in has changed too, whether or not the event names it.
    for name in filter(None, {old.member_of, new.member_of}):
        parent = written.get(name) or states.get(name, UNKNOWN)
        # Naming a document as a collection must not lift the need to list it in a lookup.
        is_collection = parent.is_collection or parent == UNKNOWN
        written[name] = replace(
            parent, generation=clock, changed=clock, is_collection=is_collection
        )
    return Change(Reason.APPLIED, written)


@dataclass(frozen=True, slots=True)
class Step:
    """Where an event stands in a source's history, such as a push to a branch."""

    source: str
    before: str
    after: str


def advance(step: Step, documents: Iterable[str], states: States, *, clock: int) -> Change:
    """Like `touch`. If an earlier step never arrived, any document may have changed in it."""
    last = states.get(step.source, UNKNOWN).version
    missed = last is not None and last != step.before
    change = touch([EVERY_DOCUMENT] if missed else documents, states, clock=clock)
    position = DocumentState(version=step.after, is_collection=True)
    return Change(change.reason, {**change.states, step.source: position})


def touch(documents: Iterable[str], states: States, *, clock: int) -> Change:
    """Raise the generations of documents whose new versions are not known."""
    written = {
        name: replace(
            states.get(name, UNKNOWN), version=None, deleted=False, generation=clock, changed=clock
        )
        for name in documents
    }
    return Change(Reason.APPLIED if written else Reason.UNCHANGED, written)
