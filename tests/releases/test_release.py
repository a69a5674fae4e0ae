"""What release 225eeba stored still opens, and a program written for it still runs.

`record.py` made the files in 225eeba/. They are never made again.
"""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from cache_service import Question, Reason, Revision
from cache_service.storage.backup.transfer import import_cache
from tests.gateway.clients import MODELS, Sdk, backends
from tests.gateway.provider import Provider
from tests.releases.record import NOW
from tests.storage.servers import RedisServer
from tests.support import NEAR_MISS, PARAPHRASE, PARAPHRASE_ZH, STORED, http_clients, serving

HERE = Path(__file__).parent
RECORDED = HERE / "225eeba"


@pytest.fixture(params=["sqlite", "redis", "backup"])
def origin(request):
    return request.param


@pytest.fixture
async def released(origin, start, clock, tmp_path):
    """A service on what the release stored."""
    clock.now, storage = NOW, {}
    with ExitStack() as stack:
        if origin == "sqlite":
            shutil.copytree(RECORDED / "data", tmp_path / "data")
        elif origin == "redis":
            server = RedisServer(tmp_path)
            shutil.copy(RECORDED / "dump.rdb", server.folder)
            storage = {"redis_url": stack.enter_context(server).url, "redis_lossless": True}
        async with (
            serving(Provider(clock).app) as url,
            start(storage=storage, backends=backends(url)) as service,
        ):
            if origin == "backup":
                rules = {name: tenant.rules for name, tenant in service.settings.tenants.items()}
                backup = RECORDED / "backup.jsonl"
                await import_cache(service.ledger, backup, rules, NOW, trusted=True)
                await service.follower.repair()
            yield service


async def test_entries_documents_and_feedback_are_whole(released):
    def ask(query, **fields):
        return released.cache.lookup(Question(query, tenant="acme", **fields))

    assert sum([len(batch) async for batch in released.ledger.entries("acme")]) == 13
    assert (await ask(STORED)).reason is Reason.EXACT
    assert (await ask(PARAPHRASE)).answer == "30 days."
    assert (await ask(PARAPHRASE_ZH)).answer == "三十天。"
    assert not (await ask(NEAR_MISS)).hit

    staff = {"scope": ["staff"], "user": "ann"}
    assert (await ask("Where can I park?", **staff)).answer == {"level": 2}
    assert not (await ask("Where can I park?")).hit
    assert (await ask("Where do I park?", **staff)).reason is Reason.REPORTED_WRONG

    await released.cache.revise(Revision("policy", "v2"), tenant="acme")
    assert (await ask(STORED)).reason is Reason.STALE


async def test_proxy_entries_are_served_to_each_sdk(released):
    async with http_clients(released) as connect:
        for api in MODELS:
            sdk = Sdk(api, str(connect().base_url).rstrip("/"), "acme-key")
            said = await sdk.ask("Do you ship to Canada?")
            assert (said.hit, said.text) == (True, "We do.")
            assert not (await sdk.ask("Do you ship to Mexico?")).hit
            await sdk.close()


@pytest.mark.parametrize("origin", ["sqlite", "redis"])
async def test_a_lease_is_still_good(released, origin):
    lease = json.loads((RECORDED / "leases.json").read_bytes())[origin]
    question = Question("Do you sell gift cards?", tenant="acme")
    assert (await released.cache.store(question, "Yes.", lease=lease)).stored


async def test_a_program_for_the_release_runs(acme, tmp_path):
    folder = shutil.copytree(RECORDED / "data", tmp_path / "released")
    command = [sys.executable, HERE / "program.py", folder, str(acme.base_url).rstrip("/")]
    run = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    assert run.stdout == "done\n", run.stderr


async def test_entries_of_the_release_are_held_to_the_rules_on_reuse(released):
    def ask(query):
        return released.cache.lookup(Question(query, tenant="acme"))

    assert (await ask("What time is it in Tokyo?")).reason is Reason.TIME_BOUND
    assert (await ask("Hi, I'm Anna. How long is the warranty?")).hit
    assert not (await ask("How long is the warranty?")).hit
    async with http_clients(released) as connect:
        sdk = Sdk("chat", str(connect().base_url).rstrip("/"), "acme-key")
        assert (await sdk.ask("tell me a joke")).status["detail"] == "creative"
        await sdk.close()
