"""Embeddings as entries of the ledger, under the same quotas, expiry and purges as answers."""

import asyncio
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cache_service.cache.parts import Parts
from cache_service.core.admission import not_current
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.question import Audience, Key, digest
from cache_service.gateway.requests.directives import Directives
from cache_service.gateway.wire import encode

FORMAT = 1
"""Of stored embeddings. It is part of the key, so a release never meets a format that it lacks."""
_LABEL = "(embedding)"
"""It stands where an answer has its question. The input is kept only as a hash."""
_ITEM = b',"item":'
_READS, _WRITES = 100, 16


@dataclass(frozen=True, slots=True)
class Embedding:
    item: bytes
    """The provider's JSON object for one input."""
    model: str | None
    """As the reply named it."""
    tokens: int | None
    """Its share of the call that made it."""
    entry: Entry | None = None

    def encoded(self) -> bytes:
        head = encode({"format": FORMAT, "model": self.model, "tokens": self.tokens})
        return head[:-1] + _ITEM + self.item + b"}"


def _decoded(entry: Entry) -> Embedding:
    head, _, item = entry.answer.partition(_ITEM)
    fields = json.loads(head + b"}")
    return Embedding(item[:-1], fields["model"], fields["tokens"], entry)


def keys_of(audience: Audience, context: object, inputs: Sequence[object]) -> list[Key]:
    """Nothing is folded: one space more gives another vector."""
    who = audience.tenant, audience.scope, audience.user, audience.language
    partition = digest("embeddings", FORMAT, who, context)
    return [Key(audience, partition, digest(partition, one)) for one in inputs]


async def read(
    parts: Parts, keys: Sequence[Key], wants: Directives
) -> tuple[dict[Key, Embedding], Snapshot]:
    """Those that may be served, and the first snapshot, from which a later store is dated."""
    tenant, found = keys[0].audience.tenant, {}
    first = await parts.ledger.read(tenant)
    for start in () if wants.no_cache else range(0, len(keys), _READS):
        questions = [key.question for key in keys[start : start + _READS]]
        seen, now = await parts.ledger.read(tenant, questions=questions), parts.clock()
        for entry in seen.entries:
            is_wanted = (
                now - entry.created <= wants.max_age and entry.expires - now >= wants.min_fresh
            )
            if is_wanted and not not_current(entry, seen, now):
                found[entry.key] = _decoded(entry)
        # The embedded ledger reads without waiting, and other requests need their turn.
        await asyncio.sleep(0)
    return found, first


async def write(
    parts: Parts, fresh: Mapping[Key, Embedding], seen: Snapshot, ttl: float | None
) -> bool:
    """Whether all were stored. A purge since `seen` stops it."""
    rules, now = parts.rules(next(iter(fresh)).audience.tenant), parts.clock()
    entries = [
        Entry(
            id=uuid.uuid4().hex,
            key=key,
            query=_LABEL,
            answer=embedding.encoded(),
            citations=(),
            epoch=seen.epoch,
            created=now,
            expires=now + (ttl or rules.ttl),
            embedder=parts.matcher.embedder.manifest.identity,
            vector=None,
        )
        for key, embedding in fresh.items()
    ]
    fitting = [entry for entry in entries if entry.size <= rules.max_bytes]
    await parts.hits.save()
    for start in range(0, len(fitting), _WRITES):
        puts = (parts.ledger.put(entry, seen, rules) for entry in fitting[start : start + _WRITES])
        if not all(await asyncio.gather(*puts)):
            return False
    return len(fitting) == len(entries)
