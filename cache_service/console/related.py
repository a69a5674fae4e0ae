"""An entry's further wordings, and its witnesses."""

from typing import Any

from cache_service.cache import search
from cache_service.cache.keys import request_beside
from cache_service.console.answers import answer_text, cut
from cache_service.console.view import View
from cache_service.core.entries import Entry
from cache_service.wiring import Service

_MAX_WORDINGS = 200


async def related_to(service: Service, view: View, entry: Entry) -> dict[str, Any]:
    """The witnesses are the neighbours of the entry's own question that plainly agree with it."""
    now, wordings = service.clock(), []
    async for _, other in view.entries(service.ledger):
        if other.wording_of == entry.key.question and now < other.expires:
            wordings.append({"id": other.id, "query": cut(other.query)})
    request = request_beside(service, entry, entry.query)
    reading = await service.matcher.read(entry.key.audience, entry.query)
    witnesses = {
        near.entry.id: near.entry
        for near in await search.neighbours(service, request, reading, 0)
        if not near.refusal
        and near.entry.key != entry.key
        and service.agreement.holds(entry, near.entry)
    }
    return {
        "wordings": wordings[::-1][:_MAX_WORDINGS],
        "total_wordings": len(wordings),
        "witnesses": [
            {"id": other.id, "query": cut(other.query), "answer": answer_text(other.answer)}
            for other in witnesses.values()
        ],
    }
