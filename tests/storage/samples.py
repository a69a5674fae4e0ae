import time
import uuid
from dataclasses import replace

import numpy as np

from cache_service import Question
from cache_service.core.documents import cite
from cache_service.core.entries import Entry
from cache_service.core.policy import TenantRules
from cache_service.core.question import key_of

NOW = float(int(time.time()))


def unit(*components):
    vector = np.array(components, dtype="<f4")
    return (vector / np.linalg.norm(vector)).tobytes()


async def put(ledger, query="q", *, rules=None, changes=None, tenant="acme", **fields):
    question = Question(query, tenant=tenant, **fields)
    documents = question.documents or {}
    seen = await ledger.read(tenant, documents=documents)
    entry = Entry(
        id=uuid.uuid4().hex,
        key=key_of(question, question.language or "en"),
        query=query,
        answer='"答案"'.encode(),
        citations=cite(documents, (), seen.states),
        epoch=seen.epoch,
        created=NOW,
        expires=NOW + 600,
        embedder="embedder",
        vector=unit(1, 2, 3, 4),
    )
    entry = replace(entry, **(changes or {}))
    assert await ledger.put(entry, seen, rules or TenantRules())
    return entry


async def holds(ledger, entry):
    return await ledger.get(entry.key.audience.tenant, entry.id) is not None
