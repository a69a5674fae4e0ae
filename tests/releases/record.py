"""Records what a release stores, from its checkout: `python -m tests.releases.record FOLDER`.

The clock stands in the year 2100, so that no entry expires.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cache_service import Question, Revision
from cache_service.storage.backup.transfer import export_cache
from cache_service.wiring import open_service
from tests.gateway.clients import MODELS, Sdk, backends
from tests.gateway.provider import Provider, Script
from tests.storage.servers import RedisServer
from tests.support import http_clients, make_settings, serving

NOW = 4_102_444_800.0
ANSWERS = {
    "What is the deadline for a refund?": "30 days.",
    "可以退款的期限": "三十天。",
    "Hi, I'm Anna. How long is the warranty?": "Hi Anna! It lasts two years.",
    "What time is it in Tokyo?": "It is 9:15.",
}


async def fill(settings, provider, folder):
    """Returns the lease of a miss."""
    async with open_service(settings, clock=lambda: NOW) as service:
        cache = service.cache
        await cache.revise(Revision("policy", "v1"), tenant="acme")
        for query, answer in ANSWERS.items():
            await cache.store(Question(query, tenant="acme", documents={"policy": "v1"}), answer)
        staff = Question("Where can I park?", tenant="acme", scope=["staff"], user="ann")
        stored = await cache.store(staff, {"level": 2})
        await cache.feedback(stored.entry_id, "Where do I park?", correct=False, tenant="acme")
        async with http_clients(service) as connect:
            for api in MODELS:
                sdk = Sdk(api, str(connect().base_url).rstrip("/"), "acme-key")
                for query, answer in (
                    ("Do you ship to Canada?", "We do."),
                    ("tell me a joke", "Ha."),
                ):
                    provider.scripts.append(Script(text=answer))
                    assert "stored" in (await sdk.ask(query)).status
                await sdk.close()
        await export_cache(service.ledger, folder / "backup.jsonl", NOW)
        return (await cache.lookup(Question("Do you sell gift cards?", tenant="acme"))).lease


async def main(folder, scratch):
    provider, leases = Provider(lambda: NOW), {}
    async with serving(provider.app) as url:
        with RedisServer(scratch) as redis:
            shared = make_settings(
                scratch, backends=backends(url), storage={"redis_url": redis.url}
            )
            leases["redis"] = await fill(shared, provider, folder)
            for key in redis.admin.scan_iter():
                redis.admin.persist(key)
            redis.admin.save()
            shutil.copy(Path(redis.folder) / "dump.rdb", folder)
        embedded = make_settings(folder / "data", backends=backends(url))
        leases["sqlite"] = await fill(embedded, provider, folder)
    (folder / "data" / "lock").unlink(missing_ok=True)
    (folder / "leases.json").write_text(json.dumps(leases))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        asyncio.run(main(Path(sys.argv[1]), Path(temporary)))
