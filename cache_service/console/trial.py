"""Questions that an operator tries. They are not traffic, so nothing counts or reviews them."""

from dataclasses import replace

from cache_service.cache.keys import request_for
from cache_service.cache.lookup import find, result_of
from cache_service.cache.parts import Parts
from cache_service.core.entries import Entry
from cache_service.core.question import Key, Question, key_beside
from cache_service.core.request import CacheRequest
from cache_service.core.results import LookupResult

Documents = dict[str, str | None] | None


def question_at(key: Key, query: str, documents: Documents = None) -> Question:
    """Without its context, of which the key holds only a hash."""
    who = key.audience
    return Question(
        query,
        tenant=who.tenant,
        scope=who.scope,
        user=who.user,
        language=who.language,
        documents=documents,
    )


def request_of(parts: Parts, question: Question, key: Key | None = None) -> CacheRequest:
    # It lists no documents unless it is given some, even where the tenant requires them.
    request = request_for(parts, replace(question, documents={}))
    return replace(request, question=question, key=key or request.key)


def request_beside(
    parts: Parts, entry: Entry, query: str, documents: Documents = None
) -> CacheRequest:
    """Ask in an entry's own partition."""
    key = key_beside(entry.key, entry.query, query)
    return request_of(parts, question_at(key, query, documents), key)


async def try_request(parts: Parts, request: CacheRequest) -> LookupResult:
    return result_of(parts, request, await find(parts, request))
