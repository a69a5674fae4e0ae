"""What many tests share: known pairs, a clock, settings, and ways to reach the service."""

import asyncio
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import uvicorn
from pydantic.v1.utils import deep_update

from cache_service.api.app import create_app
from cache_service.settings.root import Settings

STORED = "What is the deadline for a refund?"
PARAPHRASE = "What's the time limit for getting a refund?"
NEAR_MISS = "What is the deadline for an exchange?"
STORED_ZH = "可以退款的期限"
PARAPHRASE_ZH = "退款的期限是多久"
NEAR_MISS_ZH = "可以换货的期限"

SECRET = "whsec_" + "c2VjcmV0" * 4
COMMAND = str(Path(sys.executable).with_name("cache-service"))
_PATIENT = {"CACHE_SERVICE_MODELS__DEADLINE": "120", "CACHE_SERVICE_PROXY__LOOKUP_BUDGET": "120"}


class Clock:
    """Stands still until a test moves it."""

    def __init__(self):
        self.now = float(int(time.time()))

    def __call__(self):
        return self.now


def make_settings(data_dir, **overrides):
    usual = {
        "storage": {"data_dir": data_dir, "sweep_interval": 3_600},
        # No test may fail because the machine is slow.
        "models": {"deadline": 120},
        "proxy": {"lookup_budget": 120},
        "tenants": {
            "default": {"api_keys": ["default-key"]},
            "acme": {"api_keys": ["acme-key"], "webhook_secret": SECRET},
            "globex": {"api_keys": ["globex-key"]},
        },
    }
    return Settings(**deep_update(usual, overrides))


async def eventually(condition, patience=60):
    """Wait for background work. `condition` is an async function."""
    async with asyncio.timeout(patience):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@asynccontextmanager
async def serving(app, lifespan="on"):
    """Serve an ASGI app over real HTTP on a free loopback port, and give its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan=lifespan))
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        await server.startup([listener])
        try:
            yield url
        finally:
            await server.shutdown([listener])


@asynccontextmanager
async def http_clients(service):
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(serving(create_app(service)))

        def make(key=None):
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            client = httpx2.AsyncClient(base_url=url, headers=headers, timeout=120, verify=False)
            stack.push_async_callback(client.aclose)
            return client

        yield make


async def post(client, route, **body):
    """The JSON reply of one of the /v1 routes, which must be a 200."""
    response = await client.post(f"/v1/{route}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


@dataclass
class Process:
    popen: subprocess.Popen
    client: httpx2.Client
    log: Path


@contextmanager
def serve_process(folder, *flags, command=COMMAND, env=None):
    """Run `cache-service serve` as a user would, with its data and its log in `folder`.

    A variable that is None in `env` is left unset.
    """
    variables = {**os.environ, **_PATIENT, **(env or {})}
    log = folder / f"serve-{time.monotonic_ns()}.log"
    with log.open("wb") as output:
        popen = subprocess.Popen(
            [command, "serve", "--port", "0", "--data-dir", folder / "data", *flags],
            stdout=output,
            stderr=output,
            cwd=folder,
            env={name: value for name, value in variables.items() if value is not None},
        )
    try:
        while not (ready := re.search(r"Ready at (http://[^\s,]+)", log.read_text("utf-8"))):
            assert popen.poll() is None, log.read_text("utf-8")
            time.sleep(0.05)
        with httpx2.Client(base_url=ready[1], timeout=120) as client:
            yield Process(popen, client, log)
    finally:
        popen.terminate()
        popen.wait()
