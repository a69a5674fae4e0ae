"""How the ledger's values are written in Redis. ledger.lua describes the keys that hold them."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from cache_service.core.documents import Citation, DocumentState
from cache_service.core.entries import Entry
from cache_service.core.feedback import Feedback, Review
from cache_service.core.purge import Purge, tags_of
from cache_service.core.question import Audience, Key, digest
from cache_service.storage.ports import Lost, Point

EVERY_ENTRY = "q"
"""Each entry has exactly one label that starts so, its question's, and that never changes."""
EVERY_EMBEDDER = "m"

WITHOUT_CONTENT = ("meta", "cites")
WHOLE = (*WITHOUT_CONTENT, "embedder", "vector", "answer")


def encode(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def question_label(question: str) -> str:
    return f"{EVERY_ENTRY}{question}:"


def embedder_label(embedder: str) -> str:
    return f"{EVERY_EMBEDDER}{digest(embedder)[:12]}:"


def tag_label(field: str, value: str) -> str:
    """Short, because it only narrows a search: what it finds is checked in full."""
    return f"t{digest(field, value)[:12]}:"


def purge_label(purge: Purge) -> str:
    """A label that every entry covered by the purge has."""
    if purge.user is not None:
        return tag_label("user", purge.user)
    return EVERY_ENTRY if purge.document is None else tag_label("document", purge.document)


@dataclass(frozen=True, slots=True)
class Erasure:
    """A purge that is in force, and has yet to erase all that it covers."""

    clock: int
    last: int
    """The number of the last entry stored before it."""
    tags: frozenset[str]
    label: str
    of_user: bool
    began: float

    def covers(self, number: int, entry: Entry) -> bool:
        return number <= self.last and self.tags <= tags_of(entry.key.audience, entry.citations)


def erasure_record(purge: Purge, now: float) -> str:
    return encode([sorted(purge.tags), purge_label(purge), purge.user is not None, now])


def erasure_from(clock: int, row: str) -> Erasure:
    last, record = row.split(" ", 1)
    tags, *rest = json.loads(record)
    return Erasure(clock, int(last), frozenset(tags), *rest)


def erasures_from(field: bytes | None) -> list[Erasure]:
    rows = json.loads(field).items() if field else ()
    return [erasure_from(int(clock), row) for clock, row in rows]


def label_range(label: str) -> tuple[str, str]:
    return label, label + "\x7f"


def row_of(entry: Entry) -> str:
    user = entry.key.audience.user
    labels = [question_label(entry.key.question), embedder_label(entry.embedder)]
    labels += [] if user is None else [tag_label("user", user)]
    labels += [tag_label("wording_of", entry.wording_of)] if entry.wording_of else []
    labels += [tag_label("document", citation.document) for citation in entry.citations]
    return " ".join([str(entry.size), entry.variant, *labels])


def fields_of(entry: Entry) -> list[str | bytes]:
    meta = (astuple(entry.key.audience), entry.query, entry.epoch, entry.created, entry.expires)
    since_format_2 = {"explicit_ttl": entry.explicit_ttl, "wording_of": entry.wording_of}
    return [
        *("key", f"{entry.key.question} {entry.key.partition}"),
        *("meta", encode([*meta, since_format_2])),
        *("cites", encode([astuple(citation) for citation in entry.citations])),
        *("embedder", entry.embedder),
        *("vector", entry.vector or b""),
        *("answer", entry.answer),
    ]


def _audience(tenant: str, scope: list[str], user: str | None, language: str) -> Audience:
    return Audience(tenant, tuple(scope), user, language)


def entry_from(entry_id: str, values: Sequence[bytes]) -> Entry:
    """`values` are the key, then the fields WHOLE or WITHOUT_CONTENT."""
    key, meta, cites, *content = values
    embedder, vector, answer = content or (b"", b"", b"")
    question, partition = key.decode().split()
    audience, query, epoch, created, expires, *since_format_2 = json.loads(meta)
    return Entry(
        id=entry_id,
        key=Key(_audience(*audience), partition, question),
        query=query,
        answer=answer,
        citations=tuple(Citation(*fields) for fields in json.loads(cites)),
        epoch=epoch,
        created=created,
        expires=expires,
        embedder=embedder.decode(),
        vector=vector or None,
        **dict(*since_format_2),
    )


def point_from(key: bytes, vector: bytes) -> Point:
    question, partition = key.decode().split()
    return Point(question, partition, vector)


def state_from(record: bytes) -> DocumentState:
    return DocumentState(*json.loads(record))


def name_of(item: Feedback | Review) -> str:
    return f"{item.mark}:{digest(astuple(item.audience))}"


def feedback_from(record: bytes) -> Feedback:
    audience, *rest = json.loads(record)
    return Feedback(_audience(*audience), *rest)


def lost_record(entry: Entry) -> str:
    cites = [*map(astuple, entry.citations)]
    return encode([astuple(entry.key), entry.query, cites, entry.wording_of])


def lost_from(row: bytes) -> Lost:
    hits, record = row.split(b" ", 1)
    (audience, *key), query, cites, *wording_of = json.loads(record)
    citations = tuple(Citation(*fields) for fields in cites)
    return Lost(Key(_audience(*audience), *key), query, citations, int(hits), *wording_of)


def review_from(record: bytes) -> Review:
    audience, *rest = json.loads(record)
    return Review(_audience(*audience), *rest)
