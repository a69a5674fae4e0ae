"""Export and import: a whole cache, from any ledger to any other, while both are in use."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from cache_service.core.admission import not_current
from cache_service.core.documents import EVERY_DOCUMENT, UNKNOWN, Citation, States
from cache_service.core.entries import Entry, Snapshot
from cache_service.core.errors import SetupError
from cache_service.core.policy import TenantRules
from cache_service.core.purge import Purge, tags_of
from cache_service.core.question import Audience, digest
from cache_service.storage.backup import file as backup_file
from cache_service.storage.backup.file import (
    DocumentsRecord,
    EntryRecord,
    FeedbackRecord,
    Record,
    ReviewRecord,
    TenantRecord,
)
from cache_service.storage.ports import Ledger

_BATCH = 500


async def export_cache(ledger: Ledger, path: Path, now: float) -> Counter[str]:
    """Write all that is alive. Returns the number of records of each kind."""
    written = Counter[str]()

    async def counted() -> AsyncIterator[Record]:
        for tenant in await ledger.tenants():
            async for record in _records(ledger, tenant, now):
                written[record.kind] += 1
                yield record

    await backup_file.write(path, counted())
    return written


async def _records(ledger: Ledger, tenant: str, now: float) -> AsyncIterator[Record]:
    head, counts = await ledger.read(tenant), dict(await ledger.counts(tenant))
    yield TenantRecord(name=tenant, history=digest(head.epoch), clock=head.clock, counts=counts)
    states = iter((await ledger.documents(tenant)).items())
    while batch := dict(islice(states, _BATCH)):
        yield DocumentsRecord(states=batch)
    for feedback in await ledger.feedback(tenant):
        yield FeedbackRecord(item=feedback)
    for review in reversed(await ledger.reviews(tenant)):
        yield ReviewRecord(item=review)
    async for entries in ledger.entries(tenant):
        questions = {entry.key.question for entry in entries}
        snapshot = await ledger.read(tenant, questions=questions, documents=_cited(entries))
        visible = {entry.id for entry in snapshot.entries}
        for entry in entries:
            alive = not_current(entry, snapshot, now) is None
            if alive and (entry.id in visible or await ledger.get(tenant, entry.id)):
                # The epoch signs leases, so it stays out of the file.
                yield EntryRecord(entry=replace(entry, epoch=""), waiting=entry.id not in visible)


def _cited(entries: Iterable[Entry]) -> set[str]:
    return {citation.document for entry in entries for citation in entry.citations}


async def import_cache(
    ledger: Ledger, path: Path, rules: Mapping[str, TenantRules], now: float, *, trusted: bool
) -> Counter[str]:
    """Add a backup to what the ledger holds. Returns how many entries met each fate.

    Entries that cite a document wait for it to be announced again, unless the file is `trusted`
    to be as recent as the last revision.
    """
    names = {record.name for record in backup_file.read(path) if isinstance(record, TenantRecord)}
    if unknown := sorted(names - set(rules)):
        raise SetupError(
            f"{path} has tenants that the settings lack: {', '.join(unknown)}. Nothing was "
            "imported. Pass --config with a [tenants.NAME] table for each."
        )
    fates = Counter[str]()
    for record in backup_file.read(path):
        if isinstance(record, TenantRecord):
            target = await _Target.open(ledger, record, rules[record.name], now, trusted)
        elif isinstance(record, DocumentsRecord):
            await target.add_documents(record.states)
        elif isinstance(record, EntryRecord):
            fates[await target.add_entry(record.entry, record.waiting)] += 1
        elif not target.erased(record.item.audience):
            if isinstance(record, FeedbackRecord):
                await ledger.add_feedback(record.item)
            else:
                await ledger.add_review(record.item, await ledger.read(target.tenant))
    return fates


@dataclass
class _Target:
    """One tenant of the ledger, during an import. What it already holds outranks the file."""

    ledger: Ledger
    tenant: str
    rules: TenantRules
    now: float
    trusted: bool
    history: str
    purged_until: int
    purges: list[frozenset[str]]
    awaited: set[tuple[str, str]]
    """Documents marked as awaited, with the epoch: a new one has lost the marks."""

    @classmethod
    async def open(
        cls, ledger: Ledger, record: TenantRecord, rules: TenantRules, now: float, trusted: bool
    ) -> "_Target":
        head, held = await ledger.read(record.name), await ledger.counts(record.name)
        # Totals are raised, not added to, so that importing twice changes nothing.
        lacking = {name: total - held.get(name, 0) for name, total in record.counts.items()}
        await ledger.add_counts(
            record.name, {name: n for name, n in lacking.items() if n > 0 or name not in held}
        )
        since = record.clock if record.history == digest(head.epoch) else 0
        target = cls(ledger, record.name, rules, now, trusted, record.history, since, [], set())
        await target.learn_purges(head)
        return target

    async def learn_purges(self, snapshot: Snapshot) -> None:
        if snapshot.last_purge > self.purged_until:
            self.purges += await self.ledger.purges_since(self.tenant, self.purged_until)
            self.purged_until = snapshot.last_purge

    def erased(self, audience: Audience, citations: Iterable[Citation] = ()) -> bool:
        """A user's purge is an erasure, and holds. Undoing any other is what a backup is for."""
        if audience.user is None or not self.purges:
            return False
        user, tags = Purge(user=audience.user).tags, tags_of(audience, citations)
        return any(user <= purge <= tags for purge in self.purges)

    async def add_documents(self, states: States) -> None:
        while True:
            seen = await self.ledger.read(self.tenant, documents=states)
            new = {
                name: replace(state, generation=0, changed=seen.clock + 1)
                for name, state in states.items()
                if name not in seen.states
            }
            if not new or await self.ledger.revise(
                self.tenant, new, seen, None, self.now, announced=False
            ):
                return

    async def _await(self, names: Iterable[str], epoch: str) -> None:
        if new := {(name, epoch) for name in names if name != EVERY_DOCUMENT} - self.awaited:
            await self.ledger.await_documents(self.tenant, [name for name, _ in new])
            self.awaited |= new

    async def add_entry(self, old: Entry, waiting: bool) -> str:
        waiting = bool(old.citations) and (waiting or not self.trusted)
        if old.expires <= self.now:
            return "expired"
        if waiting and any(c.document and c.version is None for c in old.citations):
            return "unconfirmable"
        while True:
            seen = await self.ledger.read(
                self.tenant, questions=[old.key.question], documents=_cited([old])
            )
            await self.learn_purges(seen)
            own = self.history == digest(seen.epoch)
            entry = replace(old, epoch=seen.epoch) if own else _adopted(old, seen)
            if self.erased(entry.key.audience, entry.citations):
                return "erased"
            if not_current(entry, seen, self.now):
                return "stale"
            if any(
                held.variant == entry.variant and not not_current(held, seen, self.now)
                for held in seen.entries
            ):
                return "present"
            if waiting:
                await self._await(_cited([entry]), seen.epoch)
            if await self.ledger.put(entry, seen, self.rules, waiting=waiting):
                return "waiting" if waiting else "ready"


def _adopted(entry: Entry, seen: Snapshot) -> Entry:
    """The entry in another ledger's terms: the same versions, at that ledger's generations."""
    citations = tuple(
        replace(citation, generation=seen.states.get(citation.document, UNKNOWN).generation)
        for citation in entry.citations
    )
    return replace(entry, citations=citations, epoch=seen.epoch)
