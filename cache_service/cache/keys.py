"""From a caller's question to a request with its key."""

from collections.abc import Collection

from cache_service.cache.parts import Parts
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.question import Key, Question, digest, key_of
from cache_service.core.request import CacheRequest
from cache_service.core.text import normalise
from cache_service.matching.detect import detect_language


def request_for(
    parts: Parts,
    question: Question,
    *,
    min_confidence: float = 0.0,
    ttl: float | None = None,
    collections: Collection[str] = (),
    proxied: bool = False,
) -> CacheRequest:
    rules = parts.rules(question.tenant)
    if rules.require_documents and question.documents is None and not question.tools:
        raise InvalidInputError(
            "documents", "is required for this tenant; map each document's id to its version"
        )
    key = key_for(parts, question, proxied=proxied)
    return CacheRequest(question, key, rules, min_confidence, ttl, collections, proxied)


def key_for(parts: Parts, question: Question, *, proxied: bool = False) -> Key:
    """The key with its language settled. Detection is slow, so keys are remembered."""
    fields = question.query, [*question.scope], question.language, question.context, proxied
    name = question.tenant, question.user, digest(*fields)
    if (key := parts.matcher.keys.get(name)) is None:
        key = key_of(question, _language(parts, question), proxied=proxied)
        parts.matcher.keys[name] = key
    return key


def _language(parts: Parts, question: Question) -> str:
    if question.language is not None:
        return normalise_language(question.language)
    rules = parts.rules(question.tenant)
    return detect_language(normalise(question.query), rules.languages, rules.default_language)
