"""The most frequent missed questions, as `GET /v1/stats/misses` and the console show them."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from pydantic import BaseModel, Field

from cache_service.cache import search
from cache_service.cache.keys import question_at, request_of
from cache_service.console.advice import Advice, advice_for
from cache_service.console.answers import answer_text, cut
from cache_service.console.entries import read_around
from cache_service.console.grouping import group
from cache_service.console.view import View
from cache_service.console.writing import form_of
from cache_service.core.admission import not_current
from cache_service.core.misses import MISS_LIFETIME, Miss
from cache_service.gateway.billing.report import NANO
from cache_service.wiring import Service

_MAX_WORDINGS = 10
_COST = "US dollars that the proxy spent on them; null where none is known"


class Nearest(BaseModel):
    entry_id: str
    query: str
    answer: str
    is_json: bool = Field(description="Whether `answer` is JSON other than a string")
    similarity: float | None
    confidence: float | None
    teachable: bool = Field(description="Whether it is current, and for another question")


class Wording(BaseModel):
    id: str
    query: str
    count: int
    cost: float | None = Field(description=_COST)
    reason: str = Field(description="Of its latest miss")
    time: float
    scope: list[str]
    user: str | None
    language: str
    documents: dict[str, str | None] | None = Field(description="The first 50 that it listed")
    proxied: bool
    answered: bool = Field(description="Whether this very wording has a current entry now")
    nearest: Nearest | None = Field(description="At its latest miss, if that entry is still kept")


class MissedQuestion(BaseModel):
    query: str = Field(description="The most frequent wording")
    count: int
    cost: float | None = Field(description=_COST)
    reason: str = Field(description="The most frequent among the wordings")
    nearest: Nearest | None = Field(description="That of the first wording that has one")
    advice: list[Advice]
    wordings: list[Wording] = Field(description="The ten most frequent")
    total_wordings: int


class Misses(BaseModel):
    enabled: bool = Field(description="The tenant's `list_misses`")
    complete: bool = Field(description="False if the rarest are not yet grouped; ask again")
    total: int
    misses: list[MissedQuestion]


async def held_misses(service: Service, view: View) -> list[Miss]:
    if not service.rules(view.tenant).list_misses:
        return []
    with service.faults.tolerated():
        await service.misses.save()
    oldest, held = service.clock() - MISS_LIFETIME, await service.ledger.misses(view.tenant)
    return [miss for miss in held if miss.time >= oldest and view.sees(miss.key.audience.scope)]


async def list_misses(service: Service, view: View, offset: int, limit: int) -> Misses:
    grouped = await group(service.matcher, await held_misses(service, view))
    ranked = sorted(grouped.groups, key=lambda same: -sum(miss.count for miss in same))
    return Misses(
        enabled=service.rules(view.tenant).list_misses,
        complete=grouped.complete,
        total=len(ranked),
        misses=[await _question(service, view, same) for same in ranked[offset : offset + limit]],
    )


async def _question(service: Service, view: View, same: Sequence[Miss]) -> MissedQuestion:
    # The embedded ledger reads without waiting, and lookups need their turn.
    await asyncio.sleep(0)
    reasons = Counter[str]()
    for miss in same:
        reasons[miss.reason] += miss.count
    ((reason, _),) = reasons.most_common(1)
    shown = [same[0], *sorted(same[1:], key=lambda miss: -miss.count)][:_MAX_WORDINGS]
    wordings = [
        Wording(
            id=miss.key.question,
            query=miss.query,
            count=miss.count,
            cost=miss.cost / NANO or None,
            reason=miss.reason,
            time=miss.time,
            scope=list(miss.key.audience.scope),
            user=miss.key.audience.user,
            language=miss.key.audience.language,
            documents=miss.documents,
            proxied=miss.proxied,
            answered=await _is_answered(service, miss),
            nearest=await _nearest(service, view, miss),
        )
        for miss in shown
    ]
    return MissedQuestion(
        query=same[0].query,
        count=reasons.total(),
        cost=sum(miss.cost for miss in same) / NANO or None,
        reason=reason,
        nearest=next((wording.nearest for wording in wordings if wording.nearest), None),
        advice=advice_for(service, same, reason),
        wordings=wordings,
        total_wordings=len(same),
    )


async def _is_answered(service: Service, miss: Miss) -> bool:
    request = request_of(service, question_at(miss.key, miss.query, miss.documents), miss.key)
    seen = await search.read(service, request.tenant, request.exact_keys, miss.documents or ())
    own = search.exact(request, seen, service.clock())
    return own is not None and own.refusal is None


async def _nearest(service: Service, view: View, miss: Miss) -> Nearest | None:
    if (entry := await view.entry(service.ledger, miss.nearest)) is None:
        return None
    current = not not_current(entry, await read_around(service, view, [entry]), service.clock())
    return Nearest(
        entry_id=entry.id,
        query=cut(entry.query),
        answer=answer_text(entry.answer),
        is_json=form_of(entry) == "json",
        similarity=miss.similarity,
        confidence=miss.confidence,
        teachable=current and entry.key.question != miss.key.question,
    )
