"""A replica takes seconds to start, so each module's tests share theirs."""

import pytest

from tests.storage.servers import RedisServer
from tests.support import eventually


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
async def replicas(pair):
    for replica in pair:
        await eventually(replica.is_ready)
    return pair
