"""The review queue as one key sees it, and verdicts on its items."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from itertools import islice
from typing import Any

from cache_service.cache.teaching import give_verdict, withdraw_verdict
from cache_service.console.answers import answer_text
from cache_service.console.sample import Sample, item_id
from cache_service.console.view import PAGE, View
from cache_service.core.entries import Snapshot
from cache_service.core.feedback import Feedback, Review, pair_of
from cache_service.wiring import Service

_OUTDATED = "That match has left the queue, and the verdict was not recorded"


class OutdatedError(Exception):
    """The item has left the queue."""


class BlockedError(Exception):
    """A key that is limited to scopes met a verdict that holds for the whole tenant."""


class _Verdicts:
    """The tenant's feedback, by pair."""

    def __init__(self, given: list[Feedback]) -> None:
        self._given = defaultdict[str, list[Feedback]](list)
        for verdict in given:
            self._given[pair_of(verdict.stored_query, verdict.query)].append(verdict)

    def _on(self, review: Review) -> list[Feedback]:
        return self._given.get(pair_of(review.stored_query, review.query), [])

    def own(self, review: Review) -> bool | None:
        """That of the review's own audience."""
        own = (v.correct for v in self._on(review) if v.audience == review.audience)
        return min(own, default=None)

    def blocking(self, review: Review) -> list[Feedback]:
        return [v for v in self._on(review) if not v.correct and v.covers(review.audience)]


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

    async def _verdicts(self) -> _Verdicts:
        given = await self.service.ledger.feedback(self.view.tenant)
        return await asyncio.to_thread(_Verdicts, list(given))

    async def page(self, offset: int) -> dict[str, Any]:
        queue, sample, verdicts = await self._queue(), await self.sample(), await self._verdicts()
        drawn = None
        if item := await asyncio.to_thread(sample.draw, queue):
            # Without its scores or any earlier feedback, which would sway the verdict.
            drawn = await self._shown(item, queue[item]) | {"ticket": sample.ticket(item)}
        items = [
            await self._shown(item, review)
            | {
                "confidence": review.confidence,
                "correct": verdicts.own(review),
                "blocked": bool(verdicts.blocking(review)),
            }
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

    async def _open(self, item: str) -> tuple[Review, Sample, _Verdicts, Snapshot]:
        ledger, tenant = self.service.ledger, self.view.tenant
        before = await ledger.read(tenant)
        review, verdicts = (await self._queue()).get(item), await self._verdicts()
        sample = await self.sample()
        # Feedback written after a purge would bring a user's question back.
        if review is None or (await ledger.read(tenant)).last_purge != before.last_purge:
            raise OutdatedError(_OUTDATED)
        return review, sample, verdicts, before

    async def judge_drawn(self, item: str, ticket: str, *, correct: bool) -> dict[str, Any]:
        """Where two people judge one draw, the first verdict is the one that counts."""
        review, sample, verdicts, seen = await self._open(item)
        standing = sample.verdict_on(item)
        if standing is not None or ticket != sample.ticket(item):
            return {"recorded": False, "standing": standing}
        # The sample hides earlier feedback, so a verdict in it does not lift a block.
        if not (correct and verdicts.blocking(review)):
            await self._give(review, seen, correct=correct)
        await self.service.ledger.add_counts(
            self.view.tenant, sample.count_for(item, correct=correct)
        )
        return {"recorded": True, "previous": verdicts.own(review)}

    async def judge(self, item: str, *, correct: bool | None, counted: bool) -> None:
        """Give, change or with None withdraw a verdict. If it is in the sample, that follows.

        Unless it is still to be `counted`, it leaves the sample, and may be drawn again.
        """
        review, sample, verdicts, seen = await self._open(item)
        ledger, tenant, items = self.service.ledger, self.view.tenant, [item]
        blocking = verdicts.blocking(review)
        limited = self.view.scopes is not None and counted and correct is not False
        if limited and not all(verdict.local for verdict in blocking):
            raise BlockedError("The pair is blocked for every scope, and this key has only some")
        if correct is not None:
            await self._give(review, seen, correct=correct)
        elif counted and blocking and verdicts.own(review) is not False:
            items = await self._lift(review, blocking)
        else:
            await self._withdraw(review, self._verdict(review, correct=False))
        await ledger.drop_counts(tenant, [name for one in items for name in sample.names_of(one)])
        if counted and correct is not None and sample.verdict_on(item) is not None:
            await ledger.add_counts(tenant, sample.count_for(item, correct=correct))

    def _verdict(self, review: Review, *, correct: bool) -> Feedback:
        now, local = self.service.clock(), self.view.scopes is not None
        return Feedback(review.audience, review.stored_query, review.query, correct, now, local)

    async def _give(self, review: Review, seen: Snapshot, *, correct: bool) -> None:
        """It is recorded even if the entry is gone."""
        entry = await self.service.ledger.get(self.view.tenant, review.entry_id)
        verdict = self._verdict(review, correct=correct)
        if not await give_verdict(self.service, verdict, entry, final=True, since=seen):
            raise OutdatedError(_OUTDATED)

    async def _withdraw(self, review: Review, verdict: Feedback) -> None:
        entry = await self.service.ledger.get(self.view.tenant, review.entry_id)
        await withdraw_verdict(self.service, verdict, entry)

    async def _lift(self, review: Review, blocking: list[Feedback]) -> list[str]:
        """Withdraw the verdicts of other audiences that block a pair, and return their items."""
        for verdict in blocking:
            await self._withdraw(review, verdict)
        return [item_id(verdict) for verdict in blocking]
