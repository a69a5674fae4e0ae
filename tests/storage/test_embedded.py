"""What is particular to SQLite and the index in memory."""

import sqlite3
from contextlib import closing

import pytest

from cache_service import SetupError
from cache_service.core.question import digest
from cache_service.storage.index.memory import MemoryIndex
from cache_service.storage.ports import Point
from cache_service.storage.sqlite.ledger import SqliteLedger
from tests.storage.samples import unit


async def test_a_ledger_from_a_later_release_is_left_alone(tmp_path):
    path = tmp_path / "ledger.sqlite3"
    await SqliteLedger(path).close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 999")
    with pytest.raises(SetupError, match=r"format 999.*Upgrade"):
        SqliteLedger(path)


def test_a_damaged_ledger_is_named_and_not_overwritten(tmp_path):
    path = tmp_path / "ledger.sqlite3"
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(SetupError, match=r"ledger\.sqlite3.*backup"):
        SqliteLedger(path)
    assert path.read_bytes() == b"not a database" * 100


@pytest.mark.parametrize(("embedder", "cursor"), [("first", "7"), ("second", None)])
async def test_an_index_reopens_only_for_its_own_embedder(tmp_path, embedder, cursor):
    index = MemoryIndex(tmp_path, "first", 4)
    await index.clear()
    await index.apply([Point(digest(1), "p", unit(1, 0, 0, 0))], "7")
    await index.close()
    reopened = MemoryIndex(tmp_path, embedder, 4)
    assert reopened.cursor == cursor
    await reopened.close()


async def test_a_saved_index_is_read_once_and_leaves_no_vector_on_disk(tmp_path):
    folder, near = tmp_path / "index", unit(1, 0, 0, 0)
    index = MemoryIndex(folder, "embedder", 4)
    points = [Point("a", "p", near), Point("b", "p", unit(1, 1, 0, 0)), Point("c", "q", near)]
    await index.apply(points, "7")
    await index.close()
    reopened = MemoryIndex(folder, "embedder", 4)
    assert [await reopened.search(name, near, 8, 0.3) for name in "pq"] == [["a", "b"], ["c"]]
    assert not folder.exists()
    assert MemoryIndex(folder, "embedder", 4).cursor is None


async def test_no_flipped_bit_stops_a_start_or_changes_the_index(tmp_path):
    folder, near = tmp_path / "index", unit(1, 0, 0, 0)
    index = MemoryIndex(folder, "embedder", 4)
    await index.apply([Point("a", "p", near)], "7")
    await index.close()
    saved, outcomes = (folder / "index.zip").read_bytes(), set()
    for bit in range(8 * len(saved)):
        damaged = bytearray(saved)
        damaged[bit // 8] ^= 1 << bit % 8
        folder.mkdir(exist_ok=True)
        (folder / "index.zip").write_bytes(damaged)
        opened = MemoryIndex(folder, "embedder", 4)
        outcomes.add(opened.cursor and (opened.cursor, *await opened.search("p", near, 8, 1)))
    assert outcomes == {None, ("7", "a")}
