"""What the embedded ledger does to its disk, and what it does when that is full."""

import errno
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from cache_service import Purge, UnavailableError
from cache_service.core.documents import DocumentState
from cache_service.storage.sqlite import database, purges
from cache_service.storage.sqlite.ledger import SqliteLedger
from tests.storage.samples import NOW, put

LARGE = {"answer": b'"' + b"x" * 200_000 + b'"'}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.sqlite3"


@pytest.fixture
async def ledger(path):
    opened = SqliteLedger(path)
    yield opened
    await opened.close()


def on_disk(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


async def served(ledger, entry):
    return bool((await ledger.read("acme", questions=[entry.key.question])).entries)


async def revise(ledger, document):
    seen = await ledger.read("acme")
    state = DocumentState("2", generation=seen.clock + 1, changed=seen.clock + 1)
    return await ledger.revise("acme", {document: state}, seen, None, NOW)


@pytest.mark.parametrize("from_format_1", [False, True])
async def test_a_purge_needs_little_room_and_gives_the_space_back(path, monkeypatch, from_format_1):
    if from_format_1:
        shutil.copy(Path(__file__).parents[1] / "releases/225eeba/data/ledger.sqlite3", path)
    ledger, sizes, erase = SqliteLedger(path), [], purges.erase_rows
    for n in range(150):
        await put(ledger, f"q{n}", changes=LARGE)
    full = on_disk(path)
    monkeypatch.setattr(purges, "erase_rows", lambda *a: sizes.append(on_disk(path)) or erase(*a))
    assert await ledger.purge("acme", Purge(all=True), NOW) >= 150
    assert max(sizes) < full + (8 << 20)
    assert on_disk(path) < 5 << 20
    await ledger.close()


async def test_a_users_purge_fails_while_a_reader_keeps_their_text(ledger, path, monkeypatch):
    monkeypatch.setattr(database, "_READERS_WAIT", 0.05)

    def has_text():
        return any(b"ann's secret" in file.read_bytes() for file in path.parent.glob("*.sqlite3*"))

    entry = await put(ledger, "ann's secret", user="ann")
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM entries").fetchall()
        with pytest.raises(UnavailableError, match="another program"):
            await ledger.purge("acme", Purge(user="ann"), NOW)
        assert not await served(ledger, entry)
    assert has_text()
    await ledger.sweep(NOW, 10)
    assert not has_text()


async def test_on_a_full_disk_the_reserve_goes_to_deleting_and_revising(ledger, path, monkeypatch):
    """The disk has room for a write only while the reserve is not there."""
    entry, reserve = await put(ledger), path.with_suffix(".reserve")
    write = ledger._db.write

    def no_room(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async def on_a_full_disk(job, **options):
        def failing(db):
            if reserve.exists() and reserve.stat().st_size:
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode = sqlite3.SQLITE_FULL
                raise error
            return job(db)

        return await write(failing, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ledger._db, "write", on_a_full_disk)
        patch.setattr(os, "urandom", lambda n, real=os.urandom: real(n) if n < 99 else no_room(n))
        assert await revise(ledger, "d")
        for refused in (put(ledger, "more"), ledger.check()):
            with pytest.raises(UnavailableError, match="No space"):
                await refused
        assert await ledger.delete("acme", entry.id)
    await ledger.check()
    assert reserve.stat().st_size


async def test_what_a_refused_write_would_have_ended_is_never_served_again(ledger, path):
    revised, deleted = await put(ledger, "a", documents={"d": "1"}), await put(ledger, "b")
    purged, spared = await put(ledger, user="ann"), await put(ledger, "c", documents={"e": "1"})
    ledger._db._writer.execute("PRAGMA query_only = ON")
    purge = Purge(user="ann")
    for call in (
        revise(ledger, "d"),
        ledger.delete("acme", deleted.id),
        ledger.purge("acme", purge, NOW),
    ):
        with pytest.raises(UnavailableError):
            await call
    entries, expected = (revised, deleted, purged, spared), [False, False, False, True]
    assert [await served(ledger, entry) for entry in entries] == expected
    with pytest.raises(UnavailableError):
        await ledger.check()
    ledger._db._writer.execute("PRAGMA query_only = OFF")
    await ledger.check()
    restarted = SqliteLedger(path)
    assert [await served(restarted, entry) for entry in entries] == expected
    await restarted.close()


async def test_a_long_claim_outlasts_a_restart(path):
    outcomes = []
    for holder in ("first", "second"):
        ledger = SqliteLedger(path)
        outcomes.append(await ledger.claim("acme", "booked", holder, 86_400))
        await ledger.release("acme", "booked", "second")
        await ledger.close()
    assert outcomes == [True, False]
