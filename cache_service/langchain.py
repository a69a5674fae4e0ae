"""A LangChain cache on a running service. It needs the extra `cache-service[langchain]`."""

import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from cachetools import LRUCache

from cache_service.client import prompts
from cache_service.client.calls import NOT_STORED, log
from cache_service.client.clients import Client
from cache_service.core import reasoning
from cache_service.core.errors import InvalidInputError
from cache_service.core.lease import VOID_LEASE
from cache_service.core.purge import Purge
from cache_service.core.question import Question, digest

try:
    from langchain_core.caches import BaseCache
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, Generation
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "The LangChain cache needs langchain-core: install cache-service[langchain]"
    ) from error

__all__ = ["LangChainCache"]

_FORMAT = 1
"""Of stored generations. It is part of the key, so a release never meets one that it lacks."""
_COLLECTION = "langchain:entries"
"""Every entry cites it, so that `clear` can find them."""
_PENDING = 10_000
_OF_ONE_CALL = ("id", "usage", "token_usage", "headers")


@dataclass(frozen=True, slots=True)
class _Options:
    question: Question
    """Its query and context are filled in from each prompt."""
    query: str | None = None
    template: str | None = None
    named: dict[str, str] = field(default_factory=dict)
    """The one prompt that `template` stands for in this block: the first with the query in it."""


class LangChainCache(BaseCache):
    """Give it to `set_llm_cache`, or to one model as `cache=`. See docs/integrations.md."""

    def __init__(
        self,
        client: Client,
        *,
        scope: Collection[str] = (),
        ttl: float | None = None,
        model: str | None = None,
    ) -> None:
        if not isinstance(client, Client):
            raise TypeError("LangChainCache takes a Client, for asynchronous chains too")
        self._client = client
        self._ttl = ttl
        self._model = model
        self._warned = False
        self._usual = _Options(Question("?", scope=scope))
        self._options = ContextVar[_Options]("options")
        self._leases = LRUCache[tuple[int, str], tuple[str, list[str | None]]](_PENDING)
        self._lock = threading.Lock()

    @contextmanager
    def using(
        self,
        *,
        scope: Collection[str] | None = None,
        user: str | None = None,
        language: str | None = None,
        documents: Mapping[str, str | None] | None = None,
        query: str | None = None,
        template: str | None = None,
    ) -> Iterator[None]:
        """Set key fields for the model calls within, in this thread or task alone. Blocks nest."""
        outer = self._options.get(self._usual)
        fields = {"scope": scope, "user": user, "language": language, "documents": documents}
        given: dict[str, Any] = {name: v for name, v in fields.items() if v is not None}
        options = _Options(
            replace(outer.question, **given),
            query or outer.query,
            template or outer.template,
            # An inherited template still stands for one prompt, whichever inner block sends it.
            {} if template else outer.named,
        )
        if options.template and (options.query is None or options.question.documents is None):
            raise InvalidInputError("template", "needs query and documents")
        token = self._options.set(options)
        try:
            yield
        finally:
            self._options.reset(token)

    def _question(self, prompt: str, llm_string: str) -> Question | None:
        options = self._options.get(self._usual)
        if self._model:
            llm_string = f"{llm_string} {digest(self._model)}"
        elif not prompts.names_its_model(llm_string):
            if not self._warned:
                self._warned = True
                log.warning(
                    "LangChain does not say which model this is, so its calls are not cached. "
                    'Give it a cache of its own: cache=LangChainCache(client, model="NAME").'
                )
            return None
        if (parts := prompts.split(prompt, llm_string, options.query, None)) is None:
            return None
        # A chain may put the question to the model twice, say to rewrite and then to answer it.
        template = options.template if parts[0] == options.query else None
        if template and options.named.setdefault(template, prompt) == prompt:
            parts = prompts.split(prompt, llm_string, options.query, template) or parts
        query, context = parts
        try:
            return replace(
                options.question, query=query, context=digest("langchain", _FORMAT, context)
            )
        except InvalidInputError:  # Blank, or past the cache's limits: the model may still take it.
            return None

    def lookup(self, prompt: str, llm_string: str) -> list[Generation] | None:
        if (question := self._question(prompt, llm_string)) is None:
            return None
        found = self._client.lookup(question)
        if isinstance(found.answer, str):  # An operator wrote it.
            return [Generation(text=found.answer)]
        if found.match is not None:
            template = self._options.get(self._usual).template
            same = found.match.query == question.query and not template
            return [_generation(item if same else _less_reasoning(item)) for item in found.answer]
        # LangChain builds `llm_string` for each call and hands the same object to `update`, so
        # its identity tells two equal calls apart. Holding it keeps that identity from reuse.
        # A batch shares one `llm_string` and may repeat a prompt, so there can be several leases.
        with self._lock:
            _, leases = self._leases.setdefault((id(llm_string), digest(prompt)), (llm_string, []))
            leases.append(found.lease)
        return None

    def update(self, prompt: str, llm_string: str, return_val: Sequence[Generation]) -> None:
        call = id(llm_string), digest(prompt)
        with self._lock:
            _, (lease, *later) = self._leases.pop(call, ("", [None]))
            if later:
                self._leases[call] = llm_string, later
        question = self._question(prompt, llm_string)
        if question is None or lease == VOID_LEASE:
            return
        try:
            answer = [_record(generation) for generation in return_val]
            if answer and all(answer):
                self._client.store(
                    question, answer, ttl=self._ttl, lease=lease, collections=[_COLLECTION]
                )
        except (*NOT_STORED, ValueError) as error:
            log.warning("The answer was not stored: %s", error)

    def clear(self, **kwargs: Any) -> None:
        """Erase what LangChain stored: all of it, or that of the scope and user in force."""
        if kwargs:
            raise TypeError("clear takes no options; narrow it with using(scope=..., user=...)")
        question = self._options.get(self._usual).question
        scope = question.scope or None
        self._client.purge(Purge(scope=scope, user=question.user, document=_COLLECTION))


def _record(generation: Generation) -> dict[str, Any] | None:
    """The JSON to keep, or None for a reply that must not be served again."""
    record = generation.model_dump(mode="json", include={"text", "generation_info"})
    if not generation.text.strip() or not prompts.ended_well(generation.generation_info or {}):
        return None
    if isinstance(generation, ChatGeneration):
        message = generation.message.model_dump(mode="json")
        metadata = message["response_metadata"]
        if not (prompts.is_plain(message) and prompts.ended_well(metadata)):
            return None
        record["message"] = {
            "content": message["content"],
            "additional_kwargs": message["additional_kwargs"],
            "response_metadata": {k: v for k, v in metadata.items() if k not in _OF_ONE_CALL},
        }
    return record


def _less_reasoning(record: Mapping[str, Any]) -> dict[str, Any]:
    """Reasoning quotes its asker, and its signature holds only in that very conversation."""
    info = record["generation_info"]
    bare = {
        "text": reasoning.strip_content(record["text"]),
        "generation_info": info and reasoning.strip_fields(info),
    }
    if message := record.get("message"):
        bare["message"] = {
            "content": reasoning.strip_content(message["content"]),
            "additional_kwargs": reasoning.strip_fields(message["additional_kwargs"]),
            "response_metadata": reasoning.strip_fields(message["response_metadata"]),
        }
    return bare


def _generation(record: Mapping[str, Any]) -> Generation:
    info = record["generation_info"]
    if "message" not in record:
        return Generation(text=record["text"], generation_info=info)
    # No id is kept: an agent's state would take a repeated id for an edit of the earlier message.
    usage = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
    message = AIMessage.model_validate({**record["message"], "usage_metadata": usage})
    return ChatGeneration(message=message, generation_info=info)
