"""A running service, the fake provider with its batches, and the command that joins them."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from cache_service.cli.main import app
from cache_service.warming.runner import batching, client
from tests.gateway.clients import backends
from tests.gateway.conftest import chat, sdk, sdk_for, service, stats  # noqa: F401
from tests.support import serving
from tests.warming.provider import BatchProvider


@pytest.fixture
async def provider(clock):
    fake = BatchProvider(clock)
    async with serving(fake.app) as fake.url:
        yield fake


class Command:
    def __init__(self, folder, url, provider):
        self.file, self.config = folder / "warm.jsonl", folder / "settings.toml"
        self.journal = folder / "warm.jsonl.warming"
        self.reach = ["--url", url, "--key", "acme-key"]
        self.batch = ["--batch", "--config", str(self.config), "--poll", "0.01"]
        settings = [
            f"backends.{name}.{field} = {json.dumps(value)}"
            for name, backend in backends(provider.url).items()
            for field, value in backend.items()
        ]
        self.config.write_text("\n".join(settings))

    def write(self, lines):
        text = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
        self.file.write_text(text, encoding="utf-8")

    async def run(self, name, *flags):
        words = [name, *self.reach, *map(str, flags)]
        return await asyncio.to_thread(CliRunner().invoke, app, words, catch_exceptions=False)

    async def __call__(self, lines, *flags):
        """Warm from these lines, or from the file as it is if they are None."""
        if lines is not None:
            self.write(lines)
        result = await self.run("warm", self.file, "--json", *flags)
        report = json.loads(result.stdout or "{}")
        result.counts, result.cold = report.get("counts"), report.get("not_stored")
        return result


@pytest.fixture
def warm(tmp_path, acme, provider, monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(batching, "SETTLING", 0)
    return Command(tmp_path, str(acme.base_url), provider)
