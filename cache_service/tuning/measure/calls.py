"""Replays logged requests through the proxy's own reading of them, and tries each setting."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cache_service.cache import lookup, store
from cache_service.cache.keys import request_for
from cache_service.core.errors import InvalidInputError, UnavailableError
from cache_service.core.policy import Mode
from cache_service.core.reasons import Reason
from cache_service.core.request import CacheRequest
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.protocols.schemas import property_orders
from cache_service.gateway.requests.call import Call
from cache_service.gateway.requests.differences import Differences, outline_of
from cache_service.gateway.requests.directives import is_bypass
from cache_service.gateway.requests.keying import Destination
from cache_service.gateway.requests.reading import read
from cache_service.settings.root import Settings
from cache_service.tuning.files.calls import Logged
from cache_service.tuning.files.inputs import Request
from cache_service.tuning.measure.bench import Bench, progress
from cache_service.tuning.measure.figures import Figures
from cache_service.tuning.measure.replay import Outcome, answers_differ, replay_by_cosine, summarise
from cache_service.tuning.measure.tabulate import Table
from cache_service.wiring import Service

_SWITCHES = ("later_turns", "passages", "unused_tools")


@dataclass(slots=True)
class _Run:
    bench: Bench
    service: Service
    settings: Settings
    requests: list[Request] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    differences: Differences = field(default_factory=Differences)
    places: dict[str | None, int] = field(default_factory=dict)

    async def add(self, logged: Logged) -> None:
        request = self._read(logged)
        if isinstance(request, Reason):
            if logged.call:
                self.differences.bypassed(logged.call, request)
            # In a partition of its own, so that no baseline serves it either.
            apart = replace(logged.request.question, context=[len(self.requests)])
            self.requests.append(replace(logged.request, question=apart))
            self.outcomes.append(Outcome(request.value, "und", None, None, []))
            return
        result = await lookup.look_up(self.service, request)
        if result.reason is Reason.UNAVAILABLE:
            raise UnavailableError("lookup", "failed, and as a miss it would skew the figures")
        refused = logged.call is not None and logged.call.directives.no_cache
        source = None if refused or not result.hit else self.places[result.entry_id]
        if source is None and not is_bypass(result.reason):
            await self._missed(logged, request)
        reason = Reason.CACHE_CONTROL if refused else result.reason
        confidence = result.match.confidence if result.match else None
        self.requests.append(replace(logged.request, question=request.question))
        differs = source is not None and await answers_differ(
            self.bench, self.service, self.requests[-1], self.requests[source]
        )
        self.outcomes.append(
            Outcome(reason.value, result.language, source, confidence, [], differs)
        )

    def _read(self, logged: Logged) -> CacheRequest | Reason:
        (tenant,) = self.settings.tenants
        if logged.call is None:
            question = replace(logged.request.question, tenant=tenant)
            # The service did not refuse it as personal, so it had a user or a plain backend.
            return logged.refusal or request_for(self.service, question, plain=True)
        try:
            return read(self.service, self.settings, logged.call, self._destination(logged.call))
        except (ProxyError, InvalidInputError):
            return Reason.UNSUPPORTED

    def _destination(self, call: Call) -> Destination:
        backends = [b for b in self.settings.backends.values() if b.protocol == call.api.protocol]
        plain = bool(backends) and all(backend.plain for backend in backends)
        return Destination(call.model or "", property_orders(call.api, call.body), plain)

    async def _missed(self, logged: Logged, request: CacheRequest) -> None:
        call, place = logged.call, len(self.outcomes)
        outline = outline_of(self.settings, call, self._destination(call)) if call else None
        self.differences.missed(request.tenant, outline)
        if logged.refusal or (call and call.directives.no_store):
            return
        # With no answer in the log, each is its own, so that none is a witness for another.
        stored = await store.store(self.service, request, logged.request.answer or [place], None)
        if stored.entry_id:
            self.places[stored.entry_id] = place
            self.differences.stored(request.tenant, outline, stored.entry_id)


async def _replay(
    bench: Bench, log: Sequence[Logged], mode: Mode, changes: Mapping[str, bool]
) -> _Run:
    now = log[0].request.time or 0.0
    async with bench.service(mode=mode, bounded=True, clock=lambda: now) as service:
        own = service.settings.tenants[bench.tenant].model_copy(update=changes)
        run = _Run(
            bench, service, service.settings.model_copy(update={"tenants": {bench.tenant: own}})
        )
        for logged in progress(log, f"Replaying ({', '.join(changes) or mode})"):
            now = logged.request.time or now
            await run.add(logged)
    return run


async def replay_calls(bench: Bench, log: Sequence[Logged], cost: float | None) -> Figures:
    """The figures of `summarise`, with what each setting that is off would add."""
    run, exact = await _replay(bench, log, "semantic", {}), await _replay(bench, log, "exact", {})
    baselines = {
        "exact_only": exact.outcomes,
        "cosine_only": await replay_by_cosine(bench, run.requests),
    }
    figures = summarise(run.requests, run.outcomes, baselines, cost)
    added: dict[str, Figures] = {}
    if log[0].call is None:
        noted = Counter(" + ".join(logged.helps) for logged in log if logged.helps)
        added = {name: _at_most(count) for name, count in noted.items()}
    else:
        in_force = run.settings.reading(bench.tenant)
        off = [name for name in _SWITCHES if not getattr(in_force, name)]
        for names in [*([name] for name in off), *([off] if len(off) > 1 else ())]:
            tried = await _replay(bench, log, "semantic", dict.fromkeys(names, True))
            totals = summarise(tried.requests, tried.outcomes, {}, cost)
            wrong = totals["wrong_hits"]
            added[" + ".join(names)] = {
                "hits": totals["hits"] - figures["hits"],
                "wrong_hits": None if wrong is None else wrong - figures["wrong_hits"],
                "replayed": True,
            }
    differences = [
        {"parts": [*one.parts], "settings": [*one.settings], "count": count}
        for one, count, _ in run.differences.commonest(bench.tenant)
    ]
    for one, count, _ in run.differences.commonest(bench.tenant):
        if {*one.settings} - {*_SWITCHES}:
            name = " + ".join(one.settings)
            added[name] = _at_most(count + added.get(name, {}).get("hits", 0))
    return figures | {"settings": added, "differences": differences}


def _at_most(count: int) -> Figures:
    return {"hits": count, "wrong_hits": None, "replayed": False}


def warnings_about(log: Sequence[Logged]) -> list[str]:
    if log[0].call is not None:
        unanswered = sum(not (logged.request.answer or logged.refusal) for logged in log)
        text = f"Requests with no `response`, taken to have one that may be shared: {unanswered:,}."
    else:
        unanswered = sum(not (one.request.question.context or one.refusal) for one in log)
        text = f"Lines with no `partition`, taken to share one prompt and history: {unanswered:,}."
    return [text] if unanswered else []


def settings_tables(figures: Figures) -> list[Table]:
    added = [
        [
            name,
            f"{row['hits']:+,}" if row["replayed"] else f"about {row['hits']:+,}",
            "-" if row["wrong_hits"] is None else f"{row['wrong_hits']:+,}",
        ]
        for name, row in figures.get("settings", {}).items()
    ]
    differing = [
        [", ".join(row["parts"]), ", ".join(row["settings"]) or "-", f"{row['count']:,}"]
        for row in figures.get("differences", ())
    ]
    tables = [
        Table("What each setting would add", ["Setting", "Hits", "Wrong hits"], added),
        Table("Misses on questions that were held", ["Differs", "Helps", "Count"], differing, 2),
    ]
    return [table for table in tables if table.rows]
