"""Each call to the service, written once. `clients` supplies the way to send a request."""

import logging
import uuid
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime
from inspect import isawaitable
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload
from urllib.parse import quote

from standardwebhooks import Webhook

from cache_service.client import wire
from cache_service.client.connection import Send, problem_of, read_reply, request
from cache_service.core.documents import Revision
from cache_service.core.errors import InvalidInputError, SetupError, UnavailableError
from cache_service.core.lease import VOID_LEASE
from cache_service.core.limits import (
    MAX_DOCUMENTS,
    check_json,
    check_name,
    check_names,
    check_wordings,
)
from cache_service.core.purge import Purge
from cache_service.core.question import Also, Question, check_also
from cache_service.core.reasons import Reason
from cache_service.core.request import MatchMode
from cache_service.core.results import LookupResult, RevisionResult, StoreResult

log = logging.getLogger("cache_service.client")

T = TypeVar("T")
NOT_STORED = (InvalidInputError, SetupError, UnavailableError)


@dataclass(frozen=True)
class Cited(Generic[T]):
    """An answer with the documents that it came from, for a `compute` that does the retrieval."""

    answer: T
    _: KW_ONLY
    documents: Mapping[str, str | None]


class StoreOptions(TypedDict, total=False):
    ttl: float | None
    collections: Collection[str]
    min_confidence: float
    also: Sequence[Also]


class Calls:
    """Nothing here may await anything but `send` and the caller's own `compute`."""

    def __init__(self, send: Send) -> None:
        self._send = send

    async def _call(
        self,
        method: str,
        route: str,
        body: wire.Json | None,
        read: Callable[[Any], T],
        *,
        headers: Mapping[str, str] | None = None,
        no_entry: T | None = None,
    ) -> T:
        response = await request(self._send, method, f"v1/{route}", body, headers)
        if no_entry is not None and response.status_code == 404:
            with suppress(ValueError, AttributeError):
                if problem_of(response).get("detail", "").startswith("entry_id:"):
                    return no_entry
        return read_reply(response, lambda r: read(None if r.status_code == 204 else r.json()))

    async def lookup(
        self,
        question: Question,
        *,
        min_confidence: float = 0.0,
        match: MatchMode = "semantic",
        also: Sequence[Also] = (),
    ) -> LookupResult:
        """Find an answer. A service that cannot be reached is a miss, with `Reason.UNAVAILABLE`."""
        check_json("min_confidence", min_confidence)
        body = {**wire.question_body(question), "min_confidence": min_confidence, "explain": True}
        # Left out otherwise, since an older service refuses a field that it does not know.
        body |= {} if match == "semantic" else {"match": match}
        check_also(also)
        audiences = [{"scope": list(a.get("scope") or ()), "user": a.get("user")} for a in also]
        body |= {"also": audiences} if also else {}
        try:
            return await self._call("POST", "lookup", body, wire.lookup_result)
        except UnavailableError as error:
            log.warning("The lookup missed: %s", error)
            language = question.language or "und"
            return LookupResult(
                reason=Reason.UNAVAILABLE, language=language, lease=VOID_LEASE, threshold=1.0
            )

    async def store(
        self,
        question: Question,
        answer: object,
        *,
        ttl: float | None = None,
        lease: str | None = None,
        collections: Collection[str] = (),
        wordings: Collection[str] = (),
    ) -> StoreResult:
        """Keep an answer (any JSON value). `question.documents` are the documents that it cites."""
        check_names("collections", collections, MAX_DOCUMENTS)
        fields = {"answer": answer, "ttl": ttl, "lease": lease, "collections": list(collections)}
        for field, value in fields.items():
            check_json(field, value)
        check_wordings(wordings)
        body = (
            wire.question_body(question)
            | fields
            | ({"wordings": list(wordings)} if wordings else {})
        )
        return await self._call("POST", "store", body, wire.store_result)

    @overload
    async def get_or_compute(
        self,
        question: Question,
        compute: Callable[[], Awaitable[Cited[T]] | Cited[T]],
        **options: Unpack[StoreOptions],
    ) -> T: ...
    @overload
    async def get_or_compute(
        self,
        question: Question,
        compute: Callable[[], Awaitable[T]],
        **options: Unpack[StoreOptions],
    ) -> T: ...
    @overload
    async def get_or_compute(
        self, question: Question, compute: Callable[[], T], **options: Unpack[StoreOptions]
    ) -> T: ...
    async def get_or_compute(
        self,
        question: Question,
        compute: Callable[[], object],
        *,
        ttl: float | None = None,
        collections: Collection[str] = (),
        min_confidence: float = 0.0,
        also: Sequence[Also] = (),
    ) -> Any:
        """The cached answer, or else what `compute()` gives, stored under the miss's lease."""
        found = await self.lookup(question, min_confidence=min_confidence, also=also)
        if found.hit:
            return found.answer
        made = compute()
        if isawaitable(made):
            made = await made
        answer = made.answer if isinstance(made, Cited) else made
        if found.lease != VOID_LEASE:
            # The answer has been paid for, so no failure to keep it may keep it from the caller.
            try:
                if isinstance(made, Cited):
                    question = replace(question, documents=made.documents)
                await self.store(
                    question, answer, ttl=ttl, lease=found.lease, collections=collections
                )
            except NOT_STORED as error:
                log.warning("The answer was not stored: %s", error)
        return answer

    async def revise(self, revision: Revision) -> RevisionResult:
        """Announce a document's version or deletion. On return, no older answer can be served."""
        body = wire.revision_body(revision)
        return await self._call("POST", "revisions", body, wire.revision_result)

    async def send_webhook(self, revision: Revision, *, tenant: str, secret: str) -> RevisionResult:
        """`revise`, for a sender that holds the tenant's `webhook_secret` and no key."""
        check_name("tenant", tenant)
        body, message, now = wire.revision_body(revision), uuid.uuid4().hex, datetime.now(UTC)
        try:
            signature = Webhook(secret.strip()).sign(message, now, wire.encode(body).decode())
        except Exception:  # The library's errors have no common base.
            raise InvalidInputError("secret", "must be whsec_ followed by base64") from None
        headers = {
            "webhook-id": message,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": signature,
        }
        route = f"webhooks/documents/{quote(tenant, safe='')}"
        return await self._call("POST", route, body, wire.revision_result, headers=headers)

    async def documents(self) -> list[Revision]:
        """What was last announced of each of the tenant's documents."""
        return await self._call("GET", "documents", None, wire.revisions)

    async def delete(self, entry_id: str) -> bool:
        """Remove one entry. False if the tenant has none by that id."""
        if not (entry_id.isascii() and entry_id.isalnum()):
            return False
        route = f"entries/{entry_id}"
        return await self._call("DELETE", route, None, lambda _: True, no_entry=False)

    async def purge(self, purge: Purge) -> int:
        """Erase the entries that match every filter, and return how many there were."""
        return await self._call("POST", "purge", wire.purge_body(purge), lambda r: int(r["purged"]))

    async def feedback(
        self, entry_id: str, query: str, *, correct: bool, user: str | None = None
    ) -> bool:
        """Say whether an entry was the right answer to `query`. False if there is no such entry."""
        body = {"entry_id": entry_id, "query": query, "correct": correct}
        body |= {} if user is None else {"user": user}
        check_json("feedback", body)
        return await self._call(
            "POST", "feedback", body, lambda reply: bool(reply["recorded"]), no_entry=False
        )
