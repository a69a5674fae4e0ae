"""Embedded storage, under load, while no file can be written."""

import pytest

from tests.scale.rig import Canary, revised, running, under_load
from tests.support import STORED, eventually

resource = pytest.importorskip("resource")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_refuses_writes_serves_hits_and_heals(models, tmp_path):
    with running(tmp_path, {}, count=1) as (service,):
        pid = service.process.popen.pid
        async with under_load([service]) as load:
            await load.hits()
            dead = await (await Canary().plant([service])).kill()
            alive = await Canary().plant([service])
            refused = await Canary().plant([service])
            usual = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, usual[1]))
            await load.sees("refused")
            await service.post("store", 503, query=STORED, answer=1)
            await service.post("revisions", 503, **revised(refused.name, 2))
            assert not (await service.post("lookup", **refused.asked))["hit"]
            assert "disk" in await service.reports("ledger")
            assert (await service.post("lookup", **alive.asked))["hit"]
            resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
            await eventually(service.is_ready)
            await load.hits()
            await dead.stays_dead()
            await refused.stays_dead()
