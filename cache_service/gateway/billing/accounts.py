"""Tokens and money by tenant and model, kept as integer totals in the ledger.

What the traffic would have cost with no cache at all is the sum of three accounts: spent, saved
by the prompt cache, and saved by the response cache, less the referee's and the audits' parts of
what was spent.
"""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from cachetools import LRUCache, TTLCache

from cache_service.gateway.billing.prices import Prices
from cache_service.gateway.billing.report import (
    Report,
    count_name,
    model_in,
    report_of,
    route_count_name,
)
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.prompt_cache.placement import Diagnosis, Outcome
from cache_service.gateway.requests.call import Call, Purpose
from cache_service.gateway.upstream.backends import Backend
from cache_service.storage.ports import CounterStore
from cache_service.telemetry.metrics import Metrics, series

MAX_MODELS = 200
_OTHERS = "(other)"
_EXPLAINED = 1_000
_LOG_EVERY = 600
_WORTH_A_LOG_LINE = (Outcome.DIVERGED, Outcome.EXPIRED, Outcome.UNMARKED, Outcome.NOT_READ)

log = logging.getLogger(__name__)


class Accounts:
    def __init__(
        self, ledger: CounterStore, prices: Prices, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self._ledger = ledger
        self._prices = prices
        self._clock = clock
        self._pending = defaultdict[str, Counter[str]](Counter)
        self._models = defaultdict[str, set[str]](set)
        self._saving = asyncio.Lock()
        self.explained = LRUCache[tuple[str, str], str](_EXPLAINED)
        self._logged: TTLCache[tuple[str, str, Outcome], bool] = TTLCache(_EXPLAINED, _LOG_EVERY)
        self._metrics = metrics

    def _add(self, call: Call, counts: Mapping[str, int]) -> None:
        for field, count in counts.items():
            self._pending[call.tenant][count_name(_model(call), field)] += count

    def _book(self, call: Call, account: str, cost: int | None, **tokens: int) -> None:
        money = {"unpriced": 1} if cost is None else {"cost": cost}
        self._add(call, {f"{account}.{name}": n for name, n in (tokens | money).items()})
        self._metrics.book(call.tenant, account, cost)
        for kind, count in tokens.items():
            series(self._metrics.proxy_tokens, call.tenant, account, kind).inc(count)

    def cost(self, call: Call, backend: Backend, usage: Usage) -> int | None:
        return self._prices.cost(usage, backend, call.model or "", self._clock())

    def failed(self, call: Call) -> None:
        """Kept under no model, since the name may be the very thing that was wrong."""
        series(self._metrics.proxy_requests, call.tenant, "errors").inc()
        self._pending[call.tenant][count_name("", "errors")] += 1

    def noted(self, call: Call, event: str) -> None:
        """Count one of the fields of `report.Protection`."""
        self._metrics.protection.labels(call.tenant, event).inc()
        self._pending[call.tenant][count_name("", event)] += 1

    def overseen(self, tenant: str, purpose: Purpose, outcome: str) -> None:
        self._pending[tenant][count_name("", f"{purpose}.{outcome}")] += 1

    def routed(self, call: Call, route: str | None, counts: Mapping[str, int]) -> None:
        if route is not None:
            for field, count in counts.items():
                self._pending[call.tenant][route_count_name(route, field)] += count

    def served(self, call: Call, backend: Backend, stored: Usage | None) -> None:
        series(self._metrics.proxy_requests, call.tenant, "hits").inc()
        self._add(call, {"hits": 1})
        self.saved(call, backend, stored)

    def saved(self, call: Call, backend: Backend, stored: Usage | None) -> None:
        if stored is None:
            self._book(call, "saved", None)
        else:
            cost = self.cost(call, backend, stored.uncached())
            self._book(call, "saved", cost, input=stored.input, output=stored.output)

    def forwarded(self, call: Call, backend: Backend, usage: Usage | None, *, bypass: bool) -> None:
        outcome = "bypasses" if bypass else "misses"
        if call.purpose is None:
            self._metrics.proxy_requests.labels(call.tenant, outcome).inc()
        self._add(call, {outcome: int(call.purpose is None), "unmetered": int(usage is None)})
        if usage is None:
            return
        cost = self.cost(call, backend, usage)
        self._book(call, "spent", cost, input=usage.total("input"), output=usage.total("output"))
        if call.purpose is not None:
            self._book(call, call.purpose, cost)
        read, written = usage.total("read"), usage.total("written")
        if read or written:
            full = self.cost(call, backend, usage.uncached())
            net = None if cost is None or full is None else full - cost
            self._book(call, "prompt", net, read=read, written=written)

    def forwarded_free(self, call: Call) -> None:
        series(self._metrics.proxy_requests, call.tenant, "bypasses").inc()
        self._add(call, {"bypasses": 1})

    def diagnosed(self, call: Call, diagnosis: Diagnosis) -> None:
        outcome, model = diagnosis.outcome, _model(call)
        self._metrics.prompt_cache.labels(call.tenant, outcome).inc()
        self._add(call, {f"outcome.{outcome}": 1})
        if diagnosis.detail:
            self.explained[call.tenant, model] = f"{outcome}: {diagnosis.detail}"
        if outcome in _WORTH_A_LOG_LINE and (call.tenant, model, outcome) not in self._logged:
            self._logged[call.tenant, model, outcome] = True
            explained = self.explained[call.tenant, model]
            log.info("Prompt cache missed for %s on %r: %r", call.tenant, model, explained)

    async def save(self) -> None:
        """Write the batched counts. Those that the ledger refuses wait for the next try."""
        async with self._saving:
            for tenant in list(self._pending):
                counts = dict(self._pending[tenant])
                await self._ledger.add_counts(tenant, await self._folded(tenant, counts))
                self._pending[tenant].subtract(counts)
                if not any(self._pending[tenant].values()):
                    del self._pending[tenant]

    async def _folded(self, tenant: str, counts: Mapping[str, int]) -> Mapping[str, int]:
        """Callers choose the models' names, so only the first few get totals of their own."""
        known, named = self._models[tenant], {name: model_in(name) for name in counts}
        if len(known) < MAX_MODELS and set(filter(None, named.values())) - known:
            known.update(filter(None, map(model_in, await self._ledger.counts(tenant))))
        folded = Counter[str]()
        for name, model in named.items():
            if model and len(known) < MAX_MODELS:
                known.add(model)
            is_own = not model or model in known
            folded[name if is_own else name.removesuffix(model) + _OTHERS] += counts[name]
        return folded

    async def report(self, tenant: str) -> Report:
        await self.save()
        explained = {model: text for (who, model), text in self.explained.items() if who == tenant}
        return report_of(tenant, await self._ledger.counts(tenant), explained)


def _model(call: Call) -> str:
    name = (call.model or "")[:128]
    return (name if name.isprintable() else "".join(filter(str.isprintable, name))) or "(none)"
