"""Asks a tenant's referee about two questions, and remembers what it says."""

import asyncio
from dataclasses import dataclass

from cache_service.cache.parts import Parts
from cache_service.cache.teaching import give_verdict
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.feedback import Feedback
from cache_service.core.question import digest
from cache_service.core.request import CacheRequest
from cache_service.gateway.oversight.jobs import Jobs, Outcome
from cache_service.gateway.oversight.prompt import call_for, verdict_in
from cache_service.gateway.upstream.backends import Backend
from cache_service.gateway.upstream.routes import Choice, Progress, Target
from cache_service.settings.oversight import RefereeSettings

_PATIENCE = 60.0
"""A verdict that misses the lookup's deadline is paid for, and still teaches."""


@dataclass(frozen=True, slots=True)
class BackendReferee:
    parts: Parts
    settings: RefereeSettings
    backend: Backend
    jobs: Jobs

    @property
    def min_confidence(self) -> float:
        return self.settings.min_confidence

    async def accepts(self, request: CacheRequest, entry: Entry, seen: Snapshot) -> bool:
        name = digest(entry.id, request.key.question)
        task = self.jobs.start(name, lambda: self._settle(request, entry, seen))
        if task is None or self.settings.mode == "background":
            return False
        await asyncio.wait([task], timeout=self.settings.deadline)
        if not task.done():
            self.jobs.count("late")
        return task.done() and not task.cancelled() and task.result() == "same"

    async def _settle(self, request: CacheRequest, entry: Entry, seen: Snapshot) -> Outcome:
        """It reads the entry's own question and never a wording, so meaning cannot drift."""
        audience, pair = entry.key.audience, (entry.query, request.question.query)
        call = call_for(self.settings, self.backend.settings.protocol, audience, *pair)
        choice = Choice(
            call=call,
            backend=self.backend,
            targets=(Target(call, self.backend),),
            checks=None,
            progress=Progress(0, None),
        )
        if (answer := await self.jobs.call(choice, _PATIENCE)) is None:
            return "failed"
        if (same := verdict_in(call.api, answer.parsed or {})) is None:
            return "unclear"
        own = await self.parts.ledger.read(request.tenant, questions=[request.key.question])
        # A wording must not take the place of an answer that the question has got meanwhile.
        answered = {new.id for new in own.entries} - {old.id for old in seen.entries}
        verdict = Feedback(audience, *pair, same, self.parts.clock(), local=True, source="referee")
        taught = entry if same and not answered else None
        await give_verdict(self.parts, verdict, taught, since=seen)
        return "same" if same else "different"
