"""Gives each tenant the referee and the audits that its settings ask for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cache_service.cache.maintenance.schedule import repeated
from cache_service.cache.parts import Parts
from cache_service.gateway.billing.report import FalseHits
from cache_service.gateway.oversight.audits import Auditor, Served
from cache_service.gateway.oversight.jobs import Jobs
from cache_service.gateway.oversight.referee import BackendReferee
from cache_service.gateway.upstream.backends import Backend
from cache_service.gateway.upstream.dispatch import Dispatcher
from cache_service.settings.root import Settings

_REFRESH_EVERY = 5.0


class Oversight:
    def __init__(self, settings: Settings, parts: Parts, dispatcher: Dispatcher) -> None:
        self._parts = parts
        self._referees: dict[str, BackendReferee] = {}
        self._auditors: dict[str, Auditor] = {}
        for name, tenant in settings.tenants.items():
            if referee := tenant.referee:
                backend = Backend(referee.backend, settings.backends[referee.backend])
                jobs = Jobs(parts, dispatcher, name, "referee")
                self._referees[name] = BackendReferee(parts, referee, backend, jobs)
            if tenant.audits.share:
                jobs = Jobs(parts, dispatcher, name, "audit")
                self._auditors[name] = Auditor(parts, name, tenant.audits, jobs)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with self._parts.faults.tolerated():
            await self._refresh()
        self._parts.referees.update(self._referees)
        async with repeated(self._refresh, _REFRESH_EVERY, self._parts.faults):
            try:
                yield
            finally:
                self._parts.referees.clear()
                for referee in self._referees.values():
                    await referee.jobs.close()
                for auditor in self._auditors.values():
                    await auditor.jobs.close()

    async def _refresh(self) -> None:
        for auditor in self._auditors.values():
            await auditor.refresh()

    def note(self, served: Served) -> None:
        if auditor := self._auditors.get(served.request.tenant):
            auditor.draw(served)

    async def false_hits(self, tenant: str) -> FalseHits | None:
        return await self._auditors[tenant].refresh() if tenant in self._auditors else None
