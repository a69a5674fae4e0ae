"""Questions that an operator tries. They are not traffic, so nothing counts or reviews them."""

from dataclasses import replace

from cache_service.cache.keys import request_for
from cache_service.cache.lookup import find, result_of
from cache_service.cache.parts import Parts
from cache_service.core.entries import Entry
from cache_service.core.question import Key, Question, digest
from cache_service.core.results import LookupResult
from cache_service.core.text import normalise


async def try_question(parts: Parts, question: Question, key: Key | None = None) -> LookupResult:
    # A trial lists no documents unless it is given some, even where the tenant requires them.
    request = request_for(parts, replace(question, documents={}))
    request = replace(request, question=question, key=key or request.key)
    return result_of(parts, request, await find(parts, request))


async def try_beside(parts: Parts, entry: Entry, query: str) -> LookupResult:
    """Ask in an entry's own partition. Only the hash of its context is kept, so none is given."""
    key, audience = entry.key, entry.key.audience
    question = Question(query, tenant=audience.tenant, scope=audience.scope, user=audience.user)
    if normalise(query) != normalise(entry.query):
        key = Key(audience, key.partition, digest(key.partition, normalise(query)))
    return await try_question(parts, question, key)
