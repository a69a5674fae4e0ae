"""The service's JSON, to and from the values that the in-process cache uses."""

import json
from datetime import UTC, datetime
from typing import Any

from cache_service.core.documents import Revision
from cache_service.core.errors import InvalidInputError
from cache_service.core.purge import Purge
from cache_service.core.question import DEFAULT_TENANT, Question
from cache_service.core.reasons import Reason
from cache_service.core.results import Candidate, LookupResult, Match, RevisionResult, StoreResult

Json = dict[str, Any]


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def question_body(question: Question) -> Json:
    if question.tenant != DEFAULT_TENANT:
        # Ignored, it would put two tenants' answers in one partition.
        raise InvalidInputError("tenant", "comes from the client's key; use one client a tenant")
    return {
        "query": question.query,
        "scope": list(question.scope),
        "user": question.user,
        "language": question.language,
        "context": question.context,
        "documents": None if question.documents is None else dict(question.documents),
        "tools": bool(question.tools),
    }


def revision_body(revision: Revision) -> Json:
    when = revision.timestamp
    try:
        timestamp = None if when is None else datetime.fromtimestamp(when, UTC).isoformat()
    except (ValueError, OverflowError, OSError):
        raise InvalidInputError("timestamp", "must be seconds since the Unix epoch") from None
    return {
        "type": "document.deleted" if revision.deleted else "document.revised",
        "event_id": revision.event_id,
        "timestamp": timestamp,
        "data": {
            "id": revision.document,
            "version": revision.version,
            "collection": revision.collection,
        },
    }


def purge_body(purge: Purge) -> Json:
    return {
        "scope": None if purge.scope is None else list(purge.scope),
        "user": purge.user,
        "language": purge.language,
        "document": purge.document,
        "all": purge.all,
    }


def _reason(reply: Json) -> Reason:
    """A newer service may refuse for a reason that this release has no name for."""
    return Reason.__members__.get(reply["reason"].upper(), Reason.UNAVAILABLE)


def lookup_result(reply: Json) -> LookupResult:
    match = reply["match"] if reply["hit"] else None
    return LookupResult(
        reason=_reason(reply),
        language=reply["language"],
        answer_json=encode(reply["answer"]) if match else None,
        entry_id=reply.get("entry_id"),
        age=reply.get("age"),
        match=match
        and Match(match["kind"], match["query"], match["similarity"], match["confidence"]),
        lease=None if match else reply["lease"],
        threshold=reply["threshold"],
        candidates=tuple(
            Candidate(
                _reason(c),
                c["entry_id"],
                c["query"],
                c["similarity"],
                c["confidence"],
                c.get("relation"),
            )
            for c in reply["candidates"]
        ),
    )


def store_result(reply: Json) -> StoreResult:
    return StoreResult(_reason(reply), reply["entry_id"])


def revision_result(reply: Json) -> RevisionResult:
    return RevisionResult(_reason(reply))


def revisions(reply: Json) -> list[Revision]:
    return [
        Revision(
            item["id"], item["version"], deleted=item["deleted"], collection=item["collection"]
        )
        for item in reply["documents"]
    ]
