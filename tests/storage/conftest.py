"""The contract suites run once for each adapter listed here."""

import pytest

from cache_service.storage.edge import EdgeIndex
from cache_service.storage.sqlite import SqliteLedger


@pytest.fixture(params=["sqlite"])
async def ledger(tmp_path):
    opened = SqliteLedger(tmp_path / "ledger.sqlite3")
    yield opened
    await opened.close()


@pytest.fixture(params=["edge"])
async def index(tmp_path):
    opened = EdgeIndex(tmp_path / "index", "embedder", 4)
    await opened.clear()
    yield opened
    await opened.close()
