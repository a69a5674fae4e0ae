"""Sees lines through a provider's batches: submit, wait, collect, and submit again."""

import asyncio
import json
import secrets
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from dataclasses import dataclass, field

from cache_service.core.errors import InvalidInputError, SetupError
from cache_service.gateway.upstream.backends import Backend
from cache_service.gateway.wire import Json, encode, without
from cache_service.settings.backends import BackendSettings
from cache_service.warming.outcomes import Fate, Outcome, Plan
from cache_service.warming.runner.batches import BATCH_APIS, BatchApi, BatchError, Ending, Result
from cache_service.warming.runner.client import ServiceClient, for_each
from cache_service.warming.runner.journal import Journal, Submission
from cache_service.warming.runner.lines import Line

MAX_TRIES = 3
MAX_REQUESTS = 10_000
MAX_BYTES = 100 << 20
"""In one batch: within both providers' limits."""
SETTLING = 120.0
"""How long a batch whose creation got no reply may take to appear in the provider's list."""
_PATIENCE = 30
"""Rounds in a row in which one backend may fail."""
_PROVIDER_HEADERS = ("openai-", "anthropic-")


@dataclass(frozen=True, slots=True)
class Kind:
    """What the requests of one batch have in common."""

    backend: str
    url: str
    model: str
    headers: str


def kind_of(line: Line, plan: Plan) -> Kind:
    request = line.order["request"]
    headers = {k: v for k, v in request["headers"].items() if k.startswith(_PROVIDER_HEADERS)}
    return Kind(
        plan.estimate.backend if plan.estimate else "",
        request["url"].partition("?")[0],
        str(plan.estimate and plan.estimate.model),
        json.dumps(headers, sort_keys=True),
    )


def backend_named(name: str, backends: Mapping[str, BackendSettings]) -> Backend:
    if name not in backends:
        raise SetupError(
            f"Batches go straight to the provider, so they need the address and key of the "
            f"backend {name!r}. Pass the service's settings with --config."
        )
    if backends[name].protocol not in BATCH_APIS or backends[name].is_azure:
        raise SetupError(
            f"--batch serves OpenAI's and Anthropic's own APIs, and {name!r} is neither. Warm its "
            "lines from a file of their own, without --batch."
        )
    return Backend(name, backends[name])


def _body(line: Line) -> Json:
    return without(line.order["request"]["body"], "cache")


def _portions(lines: Sequence[Line]) -> Iterator[list[Line]]:
    portion, size = list[Line](), 0
    for line in lines:
        length = len(encode(_body(line)))
        if portion and (len(portion) == MAX_REQUESTS or size + length > MAX_BYTES):
            yield portion
            portion, size = [], 0
        portion.append(line)
        size += length
    yield portion


def _affordable(plans: Mapping[str, Plan]) -> Iterator[str]:
    """As in the proxy, a call is admitted while its budgets have any room for estimates."""
    taken = defaultdict[str, float](float)
    for name, plan in plans.items():
        if all(taken[budget] < room for budget, room in plan.budgets.items()):
            for budget in plan.budgets:
                taken[budget] += (plan.estimate and plan.estimate.batch_cost) or 0
            yield name


@dataclass(frozen=True, slots=True, kw_only=True)
class Batcher:
    service: ServiceClient
    journal: Journal
    backends: Mapping[str, BackendSettings]
    lines: Mapping[str, Line]
    """By fingerprint."""
    workers: int
    poll: float
    say: Callable[[str], None]
    _failures: Counter[str] = field(default_factory=Counter)
    _sought: set[str] = field(default_factory=set)
    _budgeted: set[str] = field(default_factory=set)

    async def run(self, *, submitting: bool) -> None:
        """Returns when no batch is open and, if `submitting`, no line is left to send."""
        while True:
            for batch in self.journal.batches():
                with self._tolerating(batch.tag):
                    await self._follow(batch)
            waiting = await self._waiting() if submitting else {}
            for kind, leased in waiting.items():
                with self._tolerating(repr(kind)):
                    for portion in _portions([self.lines[name] for name in leased]):
                        await self._submit(kind, portion, leased)
            if not waiting and not self.journal.batches():
                return
            await asyncio.sleep(self.poll)

    @contextmanager
    def _tolerating(self, job: str) -> Iterator[None]:
        try:
            yield
        except BatchError as error:
            self._failures[job] += 1
            if not error.passing or self._failures[job] == _PATIENCE:
                raise SetupError(str(error)) from error
            self.say(f"{error} (trying again)")
        else:
            del self._failures[job]

    def _api(self, backend: str, headers: str) -> BatchApi:
        found = backend_named(backend, self.backends)
        return BATCH_APIS[found.settings.protocol](
            self.service.providers, found, json.loads(headers)
        )

    async def _waiting(self) -> dict[Kind, dict[str, str]]:
        """The lines that are still worth paying for and can be now, each with a new lease."""
        plans, is_idle = dict[str, Plan](), not self.journal.batches()

        async def check(name: str) -> None:
            if name in self._budgeted and not is_idle:
                return
            progress = self.journal.progress(name)
            if progress is None or progress.outcome or progress.batch:
                return
            if progress.tries >= MAX_TRIES:
                detail = f"{progress.last_error} (after {MAX_TRIES} batches)"
                self.journal.finish(name, Outcome(Fate.FAILED, detail))
                return
            plan = await self.service.plan(self.lines[name], progress.lease)
            if plan.refusal or plan.cached:
                self.journal.finish(name, Outcome(plan.refusal or Fate.CACHED))
            else:
                plans[name] = plan

        await for_each(self.lines, check, self.workers)
        waiting = defaultdict[Kind, dict[str, str]](dict)
        budgeted = {name: plan.lease for name, plan in plans.items() if plan.budgets}
        self._budgeted.update(budgeted)
        # They may wait behind batches for longer than one lease lasts.
        self.journal.renew(budgeted)
        # An open batch has not been charged yet, so what is left of a budget is not known.
        due = {n: plans[n] for n in self.lines if n in plans and (is_idle or not plans[n].budgets)}
        for name in _affordable(due):
            waiting[kind_of(self.lines[name], plans[name])][name] = plans[name].lease
        if plans and is_idle and not waiting:
            raise SetupError(
                f"The budget is spent, with {len(plans):,} lines left. Run the command again "
                f"when it has room; after three days, delete {self.journal.path} first."
            )
        return waiting

    async def _submit(self, kind: Kind, lines: Sequence[Line], leases: Mapping[str, str]) -> None:
        api, tag = self._api(kind.backend, kind.headers), secrets.token_hex(8)
        bodies = {line.fingerprint: _body(line) | {"model": kind.model} for line in lines}
        body = await api.prepare(tag, kind.url, {f"{tag}-{k}": v for k, v in bodies.items()})
        newest = await api.newest()
        batch = Submission(tag, kind.backend, kind.headers, len(lines), newest, time.time())
        self.journal.intend(batch, {name: leases[name] for name in bodies})
        try:
            batch_id = await api.create(body)
        except BatchError as error:
            # After any other failure the provider may have the batch, and `_follow` looks for it.
            if error.refused:
                self.journal.withdraw(tag)
            raise
        self.journal.confirm(tag, batch_id)
        self.say(f"Submitted {batch_id} to {kind.backend}: {len(lines):,} for {kind.model}.")

    async def _follow(self, batch: Submission) -> None:
        api, batch_id = self._api(batch.backend, batch.headers), batch.id
        if batch_id is None:
            if batch.tag not in self._sought:
                self._sought.add(batch.tag)
                self.say(f"Looking for a batch that {batch.backend} may already have.")
            settled = time.time() - batch.created >= SETTLING
            found = await api.find(batch)
            if not isinstance(found, str):
                if settled and not found:
                    self.journal.close_batch(batch.tag, "the batch never arrived", retry=True)
                return
            batch_id = found
            self.journal.confirm(batch.tag, batch_id)
            self.say(f"Found {batch_id}, whose submission was not recorded.")
        if ending := await api.ending(batch_id):
            await self._collect(api, batch, ending)
            self.journal.close_batch(batch.tag, ending.error, retry=ending.retry)
            self.say(f"Collected {batch_id}.")

    async def _collect(self, api: BatchApi, batch: Submission, ending: Ending) -> None:
        async def take(result: Result) -> None:
            tag, _, name = result.custom_id.partition("-")
            progress = self.journal.progress(name)
            if progress is None or name not in self.lines or not tag == batch.tag == progress.batch:
                return
            if result.reply is not None:
                self.journal.finish(name, await self._store(name, progress.lease, result))
            elif result.retry:
                self.journal.release(name, result.error)
            else:
                self.journal.finish(name, Outcome(Fate.FAILED, result.error))

        some: list[Result] = []
        async with aclosing(api.results(ending)) as results:
            async for result in results:
                some.append(result)
                if len(some) == 25 * self.workers:
                    await for_each(some, take, self.workers)
                    some.clear()
        await for_each(some, take, self.workers)

    async def _store(self, name: str, lease: str, result: Result) -> Outcome:
        try:
            return await self.service.store(
                self.lines[name], lease, reply=result.reply, batch_id=result.custom_id
            )
        except InvalidInputError as error:
            # One reply that cannot be stored must not hold up the rest for ever.
            return Outcome(Fate.FAILED, error.message)
