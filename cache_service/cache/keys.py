"""From a caller's question to a request with its key."""

from collections.abc import Collection
from dataclasses import replace
from typing import TypedDict, Unpack

from cache_service.cache.parts import Parts
from cache_service.core.entries import Entry
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.large import is_apart
from cache_service.core.prompt import Prompt, prompt_in
from cache_service.core.question import Key, Question, digest, key_beside, key_of
from cache_service.core.request import CacheRequest, MatchMode
from cache_service.core.rules import ruling_of
from cache_service.core.text import normalise
from cache_service.matching.detect import detect_language

Documents = dict[str, str | None] | None


class Options(TypedDict, total=False):
    """Fields of `CacheRequest`."""

    match: MatchMode
    min_confidence: float
    ttl: float | None
    collections: Collection[str]
    proxied: bool
    plain: bool
    may_teach: bool


def request_for(
    parts: Parts, question: Question, prompt: Prompt | None = None, **options: Unpack[Options]
) -> CacheRequest:
    rules = parts.rules(question.tenant)
    if rules.require_documents and question.documents is None and not question.tools:
        raise InvalidInputError(
            "documents", "is required for this tenant; map each document's id to its version"
        )
    key = key_for(parts, question, proxied=options.get("proxied", False))
    prompt = prompt or prompt_in(question.context)
    ruling = ruling_of(rules.own_rules, question.query, prompt)
    return CacheRequest(question, key, rules, prompt=prompt, ruling=ruling, **options)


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
    """For an operator. It lists no documents unless given some, even if the tenant must."""
    request = request_for(parts, replace(question, documents={}))
    return replace(request, question=question, key=key or request.key)


def request_beside(
    parts: Parts, entry: Entry, query: str, documents: Documents = None
) -> CacheRequest:
    """A question in an entry's own partition."""
    key = key_beside(entry.key, entry.query, query)
    return request_of(parts, question_at(key, query, documents), key)


def key_for(parts: Parts, question: Question, *, proxied: bool = False) -> Key:
    """The key with its language settled. Detection is slow, so keys are remembered."""
    if is_apart.get():
        return key_of(question, _language(parts, question), proxied=proxied)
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
