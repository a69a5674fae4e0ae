"""The review queue as one key sees it, and verdicts on its items."""

import asyncio
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cache_service.console.answers import answer_text
from cache_service.console.listing import PAGE, View
from cache_service.console.sample import Sample, item_id
from cache_service.core.feedback import Feedback, Review
from cache_service.wiring import Service


class OutdatedError(Exception):
    """The item has left the queue, or the draw has moved on."""


@dataclass(frozen=True, slots=True)
class Reviewing:
    service: Service
    view: View

    async def sample(self) -> Sample:
        ledger, tenant = self.service.ledger, self.view.tenant
        secret = (await ledger.read(tenant)).epoch
        counts = await ledger.counts(tenant)
        return Sample(counts, self.view.scopes, secret, self.service.clock())

    async def _queue(self) -> dict[str, Review]:
        """By id, newest first."""
        await self.service.reviews.save()
        reviews = await self.service.ledger.reviews(self.view.tenant)
        seen = (review for review in reviews if self.view.sees(review.audience.scope))
        return await asyncio.to_thread(lambda: {item_id(review): review for review in seen})

    async def page(self, offset: int) -> dict[str, Any]:
        queue, sample = await self._queue(), await self.sample()
        given = await self.service.ledger.feedback(self.view.tenant)
        verdicts = await asyncio.to_thread(lambda: {item_id(f): f.correct for f in given})
        drawn = None
        if item := await asyncio.to_thread(sample.draw, queue):
            # Without its scores or any earlier feedback, which would sway the verdict.
            drawn = await self._shown(item, queue[item]) | {"ticket": sample.ticket(item)}
        items = [
            await self._shown(item, review)
            | {"confidence": review.confidence, "correct": verdicts.get(item)}
            for item, review in islice(queue.items(), offset, offset + PAGE)
        ]
        estimate = await asyncio.to_thread(sample.estimate)
        return {"estimate": estimate, "drawn": drawn, "total": len(queue), "items": items}

    async def _shown(self, item: str, review: Review) -> dict[str, Any]:
        entry = await self.service.ledger.get(self.view.tenant, review.entry_id)
        return {
            "id": item,
            "stored_query": review.stored_query,
            "query": review.query,
            "answer": entry and answer_text(entry.answer),
            "audience": review.audience,
            "served": review.served,
            "time": review.created,
        }

    async def judge(self, item: str, *, correct: bool, ticket: str | None) -> None:
        """Record feedback, even if the entry is gone. With a `ticket` it joins the sample too."""
        ledger, tenant = self.service.ledger, self.view.tenant
        before = await ledger.read(tenant)
        review, sample = (await self._queue()).get(item), await self.sample()
        # Feedback written after a purge would bring a user's question back.
        if review is None or (await ledger.read(tenant)).last_purge != before.last_purge:
            raise OutdatedError("id: the queue has changed, and the verdict was not recorded")
        if ticket is not None and ticket != sample.ticket(item):
            raise OutdatedError("ticket: this is not the item now drawn; it may just be judged")
        now = self.service.clock()
        await ledger.add_feedback(
            Feedback(review.audience, review.stored_query, review.query, correct, now)
        )
        if ticket is not None:
            await ledger.add_counts(tenant, sample.count_for(item, correct=correct))
