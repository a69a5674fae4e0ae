"""One run of `cache-service warm`: plan, estimate, try one request, then fill the cache."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from cache_service.core.errors import InvalidInputError, SetupError
from cache_service.core.reasons import Reason
from cache_service.settings.backends import BackendSettings
from cache_service.warming.outcomes import Estimate, Fate, Outcome, Plan
from cache_service.warming.runner.batching import Batcher, Kind, backend_named, kind_of
from cache_service.warming.runner.client import ServiceClient, for_each
from cache_service.warming.runner.journal import Journal
from cache_service.warming.runner.lines import Line


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    batch: bool = False
    backends: Mapping[str, BackendSettings] = field(default_factory=dict)
    max_cost: float | None = None
    dry_run: bool = False
    workers: int = 4
    poll: float = 30.0


class Run:
    """Nothing is stored or paid for until the service has accepted every line."""

    def __init__(
        self, service: ServiceClient, journal: Journal, options: Options, say: Callable[[str], None]
    ) -> None:
        self._service = service
        self._journal = journal
        self._options = options
        self._say = say
        self._lines: dict[str, Line] = {}
        self._plans: dict[str, Plan] = {}
        self._skipped: dict[str, Outcome] = {}
        self._without_wordings: dict[str, Outcome] = {}

    async def warm(self, lines: Sequence[Line]) -> list[Outcome | None]:
        """Each line's outcome. In a dry run, None for those that a real one would go on with."""
        names = [line.fingerprint for line in lines]
        for name, line in zip(names, lines, strict=True):
            self._lines.setdefault(name, line)
        await for_each(self._lines, self._plan, self._options.workers)
        self._journal.bind(self._plans[names[0]].tenant)
        due = self._due()
        ready = [name for name in due if self._lines[name].answer is not None]
        asked = defaultdict[Kind, list[str]](list)
        for name in (name for name in due if self._lines[name].answer is None):
            asked[kind_of(self._lines[name], self._plans[name])].append(name)
        self._estimate(len(ready), asked)
        if not self._options.dry_run:
            # Or a cached line could come back on resuming, with its old prompt and a new lease.
            cached = {name for name, why in self._skipped.items() if why.name == Fate.CACHED}
            self._journal.enrol({name: self._plans[name].lease for name in (*due, *cached)}, cached)
            await self._fill(ready, asked)
            await for_each(self._lines, self._add_wordings, self._options.workers)
            self._journal.is_over = True
        return [
            self._outcome(name) if self._lines[name] is line else Outcome(Fate.REPEATED)
            for name, line in zip(names, lines, strict=True)
        ]

    async def _plan(self, name: str) -> None:
        self._plans[name] = await self._service.plan(self._lines[name])

    async def _add_wordings(self, name: str) -> None:
        """To an answer that the proxy, an earlier run or another line stored."""
        line, outcome = self._lines[name], self._outcome(name)
        if "wordings" not in line.order or outcome is None or not outcome.warm:
            return
        if line.answer is None or outcome.name != Reason.STORED:
            added = await self._service.store(line, self._plans[name].lease)
            if not added.warm:
                self._without_wordings[name] = Outcome(added.name, "its wordings were not stored")

    def _outcome(self, name: str) -> Outcome | None:
        if name in self._without_wordings:
            return self._without_wordings[name]
        progress = self._journal.progress(name)
        return progress.outcome if progress else self._skipped.get(name)

    def _due(self) -> list[str]:
        """The lines that are neither settled nor in a batch, in the file's order."""
        due, first = [], dict[str, Line]()
        # Of lines that make the same entry, a ready answer goes before a request.
        for name, line in sorted(self._lines.items(), key=lambda item: item[1].answer is None):
            plan, progress = self._plans[name], self._journal.progress(name)
            twin = first.setdefault(plan.identity or name, line)
            if line.answer not in (None, twin.answer):
                raise InvalidInputError(
                    line.where, f"gives another answer to the question of {twin.where}; keep one"
                )
            if progress is not None:
                due += [] if progress.outcome or progress.batch else [name]
            elif twin is not line:
                self._skipped[name] = Outcome(Fate.REPEATED)
            elif plan.refusal or (plan.cached and line.answer is None):
                self._skipped[name] = Outcome(plan.refusal or Fate.CACHED)
            else:
                due.append(name)
        return due

    def _estimate(self, ready: int, asked: Mapping[Kind, Sequence[str]]) -> None:
        options = self._options
        if options.batch:
            for kind in asked:
                backend_named(kind.backend, options.backends)
        if batches := self._journal.batches():
            self._say(f"Resuming: {sum(b.size for b in batches):,} requests are already submitted.")
        estimates: list[Estimate] = []
        costs: list[float | None] = []
        for names in asked.values():
            for place, found in enumerate(filter(None, (self._plans[n].estimate for n in names))):
                estimates.append(found)
                costs.append(found.batch_cost if options.batch and place else found.cost)
        self._say(f"To do: {ready:,} ready answers and {len(estimates):,} requests.")
        if not estimates:
            return
        total, unpriced = sum(filter(None, costs)), costs.count(None)
        self._say(
            f"Estimate: ${total:,.4f}{' in batches' if options.batch else ''} for "
            f"{sum(e.input_tokens for e in estimates):,} tokens in and "
            f"{sum(e.output_tokens for e in estimates):,} out."
            + (f" Without a known price, and left out: {unpriced:,}." if unpriced else "")
        )
        if options.max_cost is not None and unpriced:
            raise SetupError("--max-cost needs every model's price. Set them in [prices.MODEL].")
        if options.max_cost is not None and total > options.max_cost:
            raise SetupError(f"The estimate is above --max-cost {options.max_cost:g}.")

    async def _fill(self, ready: Sequence[str], asked: Mapping[Kind, Sequence[str]]) -> None:
        options = self._options
        await for_each(ready, self._settle, options.workers)
        for names in asked.values():
            await self._try_one(names)
        if not options.batch:
            rest = [name for names in asked.values() for name in names]
            await for_each(rest, self._settle, options.workers)
        await Batcher(
            service=self._service,
            journal=self._journal,
            backends=options.backends,
            lines=self._lines,
            workers=options.workers,
            poll=options.poll,
            say=self._say,
        ).run(submitting=options.batch)
        # Left by a batch of an earlier run, when this one is without --batch.
        await for_each(self._lines, self._settle, options.workers)

    async def _try_one(self, names: Sequence[str]) -> None:
        """A fault that all the requests share is found for the price of one."""
        if any(progress and progress.tries for progress in map(self._journal.progress, names)):
            return
        for name in names:
            line = self._lines[name]
            outcome, sent = await self._attempt(name, fresh=True)
            if sent and outcome.name not in (Reason.STORED, Reason.STALE):
                raise SetupError(
                    f"The trial request ({line.where}) ended as {outcome.name}"
                    f"{outcome.detail and ': '}{outcome.detail}. No other like it was sent."
                )
            self._journal.finish(name, outcome)
            if outcome.name == Reason.STORED:
                self._say(f"The trial request ({line.where}) was answered.")
                return

    async def _settle(self, name: str) -> None:
        if self._outcome(name) is None:
            self._journal.finish(name, (await self._attempt(name))[0])

    async def _attempt(self, name: str, *, fresh: bool = False) -> tuple[Outcome, bool]:
        """The outcome, and whether a model was asked."""
        line, progress = self._lines[name], self._journal.progress(name)
        lease = progress.lease if progress else self._plans[name].lease
        if line.answer is not None:
            try:
                return await self._service.store(line, lease, answer=line.answer), False
            except InvalidInputError as error:
                return Outcome(Fate.FAILED, error.message), False
        plan = await self._service.plan(line, lease)
        if plan.refusal or plan.cached:
            return Outcome(plan.refusal or Fate.CACHED), False
        # Wordings need an entry of the line's own, and a paraphrase's would not do.
        fresh = fresh or "wordings" in line.order
        return await self._service.ask(line, plan.lease, fresh=fresh), True
