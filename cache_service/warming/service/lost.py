"""The questions that revisions left without an answer, as lines to warm from."""

from collections import defaultdict

from cache_service.core.admission import not_current
from cache_service.core.documents import UNKNOWN, States
from cache_service.core.limits import MAX_WORDINGS
from cache_service.core.question import Question, key_of
from cache_service.gateway.wire import Json
from cache_service.storage.ports import EntryStore, Lost

_BATCH = 100


async def lost_lines(ledger: EntryStore, tenant: str, now: float, limit: int) -> list[Json]:
    """Most hit first. Those answered since, or citing a deleted document, are left out."""
    lost, lines, wordings = list[Lost](), list[Json](), defaultdict[str, list[Lost]](list)
    for item in await ledger.lost(tenant):
        (wordings[item.wording_of] if item.wording_of else lost).append(item)
    for start in range(0, len(lost), _BATCH):
        some = lost[start : start + _BATCH]
        seen = await ledger.read(
            tenant,
            questions=[item.key.question for item in some],
            documents={citation.document for item in some for citation in item.citations},
        )
        alive = {e.key.question for e in seen.entries if not not_current(e, seen, now)}
        lines += [
            _line(item, wordings[item.key.question], seen.states)
            for item in some
            if item.key.question not in alive
            and not any(seen.states.get(c.document, UNKNOWN).deleted for c in item.citations)
        ]
        if len(lines) >= limit:
            break
    return lines[:limit]


def _line(lost: Lost, wordings: list[Lost], states: States) -> Json:
    audience, documents = lost.key.audience, {}
    for cited in (citation for citation in lost.citations if not citation.is_collection):
        held = states.get(cited.document, UNKNOWN).version
        documents[cited.document] = cited.version if cited.is_current(states) else held
    # The ledger has only a hash of the context, so all that can be told is that there was none.
    bare = Question(lost.query, tenant=audience.tenant, scope=audience.scope, user=audience.user)
    known = key_of(bare, audience.language).partition == lost.key.partition
    # One that an earlier revision killed may since have been withdrawn.
    latest = sorted(wording.query for wording in wordings if wording.citations == lost.citations)
    fields = {
        "wordings": latest[:MAX_WORDINGS],
        "scope": audience.scope,
        "user": audience.user,
        "language": audience.language,
        "documents": documents,
        "collections": [c.document for c in lost.citations if c.is_collection and c.document],
    }
    head = {"query": lost.query, "hits": lost.hits, "for": "lookup" if known else "proxy"}
    return head | {name: value for name, value in fields.items() if value}
