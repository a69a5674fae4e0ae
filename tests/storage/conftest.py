"""The contract suites run once for each adapter listed here."""

import os
import warnings
from contextlib import asynccontextmanager

import pytest

from cache_service.storage.index.memory import MemoryIndex
from cache_service.storage.sqlite.ledger import SqliteLedger
from tests.storage.servers import RedisServer, cluster, redis_ledger, tls_server, unique


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    """The server at REDIS_URL, if that is set. Each test keeps to a namespace of its own."""
    if url := os.getenv("REDIS_URL"):
        yield url
        return
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server.url


@pytest.fixture(scope="session")
def tls_url(tmp_path_factory):
    with tls_server(tmp_path_factory.mktemp("tls")) as url:
        yield url


@pytest.fixture(scope="session")
def cluster_url(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes[0].url


@pytest.fixture(params=["sqlite", "redis", "tls", "cluster"])
def open_ledger(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteLedger(tmp_path / f"{unique()}.sqlite3")
    url = request.getfixturevalue(f"{request.param}_url")
    return lambda: redis_ledger(url, unique())


@pytest.fixture
async def ledger(open_ledger):
    opened = open_ledger()
    yield opened
    await opened.close()


@asynccontextmanager
async def _qdrant(kind):
    """Makes adapters that share one collection, as those of replicas do."""
    from qdrant_client import AsyncQdrantClient

    from cache_service.storage.index.qdrant import QdrantIndex

    if kind == "qdrant server" and not os.getenv("QDRANT_URL"):
        pytest.skip("QDRANT_URL does not name a Qdrant server")
    client = AsyncQdrantClient(os.environ["QDRANT_URL"] if kind == "qdrant server" else ":memory:")
    namespace = unique()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Payload indexes have no effect")
        yield lambda: QdrantIndex(
            client, namespace=namespace, embedder="embedder", dimensions=4, timeout=60
        )
    for collection in (await client.get_collections()).collections:
        if collection.name.startswith(namespace):
            await client.delete_collection(collection.name)
    await client.close()


@pytest.fixture(params=["qdrant local mode", "qdrant server"])
async def open_qdrant(request):
    async with _qdrant(request.param) as make:
        yield make


@pytest.fixture(params=["memory", "qdrant local mode", "qdrant server"])
async def index(request, tmp_path):
    if request.param == "memory":
        opened = MemoryIndex(tmp_path / "index", "embedder", 4)
        await opened.clear()
        yield opened
        await opened.close()
        return
    async with _qdrant(request.param) as make:
        opened = make()
        await opened.clear()
        yield opened
