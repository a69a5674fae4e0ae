"""Asks of entries, answers and system prompts what `kinds.py` and the echo guard can tell."""

from cachetools import LRUCache

from cache_service.core.answers import said_in
from cache_service.core.entries import Entry
from cache_service.core.question import Audience, Key
from cache_service.core.reasons import Reason
from cache_service.matching import kinds
from cache_service.matching.guards import echo
from cache_service.matching.matcher import Matcher, Reading
from cache_service.matching.models.encoders import Floats

_REMEMBERED = 100_000


class Reuse:
    """It remembers results by entry id and by partition, and so holds no text."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._embedder = matcher.embedder.manifest.identity
        self._entries = LRUCache[str, frozenset[Reason]](_REMEMBERED)
        self._partitions = LRUCache[str, bool](_REMEMBERED)

    def kinds_of(self, entry: Entry) -> frozenset[Reason]:
        """From the stored vector, so an exact hit runs no model."""
        if (found := self._entries.get(entry.id)) is None:
            vector = Reading(entry.vector, frozenset()).array
            found = self._entries[entry.id] = kinds.kinds_of(entry.query, vector, entry.embedder)
        return found

    async def works_on_wording(self, key: Key, system: str) -> bool:
        """Whether a system prompt has the message translated, proofread, rated or the like."""
        if not system:
            return False
        if (found := self._partitions.get(key.partition)) is None:
            found = self._partitions[key.partition] = await self._is("system", key.audience, system)
        return found

    async def states_records(self, audience: Audience, answer: bytes) -> bool:
        """Whether an answer gives facts of the asker's own account."""
        return await self._is("answer", audience, said_in(answer))

    async def _is(self, head: str, audience: Audience, text: str) -> bool:
        for passage in kinds.passages(text):
            vector = (await self._matcher.read(audience, passage)).array
            if kinds.is_of_kind(head, passage, vector, self._embedder):
                return True
        return False

    async def echoes(self, entry: Entry, query: str) -> bool:
        """Whether the entry's answer repeats what only its own asker said."""
        stored, answer, heads = entry.query, said_in(entry.answer), kinds.heads_for(self._embedder)
        if echo.repeats_details(stored, answer, query):
            return True
        vectors: dict[str, Floats | None] = {}

        async def embed(*texts: str) -> None:
            for text in texts:
                vectors[text] = (await self._matcher.read(entry.key.audience, text)).array

        def holds(head: str, found: echo.Evidence | None) -> bool:
            return found is not None and heads[head].log_odds(found.features, found.measures) > 0

        vectors[stored] = Reading(entry.vector, frozenset()).array
        await embed(query)
        if not holds("aside", echo.aside(stored, query, vectors.get)):
            return False
        await embed(*echo.end_clauses(answer))
        return holds("echo", echo.likeliest_remark(stored, answer, query, vectors.get))
