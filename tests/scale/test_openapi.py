"""Schemathesis, on the OpenAPI document that the service itself serves."""

import asyncio
import re
import sys

import pytest

from cache_service.api.app import create_app
from tests.storage.servers import unique
from tests.support import serving


@pytest.fixture
def config(redis):
    return {"storage": {"redis_url": redis.url, "namespace": unique(), "timeout": 60}}


async def test_no_generated_request_gets_a_server_error(service, tmp_path):
    app = create_app(service)
    async with serving(app) as url:
        run = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"),
            *("--header", "Authorization: Bearer acme-key", "--checks", "not_a_server_error"),
            *("--phases", "examples,coverage,fuzzing", "--max-examples", "15", "--seed", "5"),
            *("--request-timeout", "120", "--suppress-health-check", "all", "--no-color"),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=tmp_path,
        )
        report = (await run.communicate())[0].decode()
    assert run.returncode == 0, report
    operations = sum(map(len, app.openapi()["paths"].values()))
    assert int(re.search(r"Tested: (\d+)", report)[1]) == operations, report
