"""Broken models and stores cost hits, and never give a wrong one."""

import asyncio
import copy
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pytest

from cache_service import Purge, Question, Reason, Revision, SetupError, UnavailableError
from cache_service.cache.keys import key_for
from cache_service.storage.ports import Point
from cache_service.wiring import Models
from tests.support import PARAPHRASE, STORED, eventually, post


@contextmanager
def stalled(model, method):
    """Hold a model's calls until the block ends. Gives a wait for the first of them."""
    entered, released = threading.Event(), threading.Event()
    real = getattr(model, method)

    def wait(*texts):
        entered.set()
        released.wait()
        return real(*texts)

    setattr(model, method, wait)
    try:
        yield lambda: asyncio.to_thread(entered.wait)
    finally:
        setattr(model, method, real)
        released.set()


async def is_ready(client):
    return (await client.get("/readyz")).status_code == 200


async def test_exact_hits_are_served_while_a_store_waits_for_the_embedder(cache, models):
    await cache.store(Question(STORED), "answer")
    with stalled(models.embedder, "embed") as entered:
        storing = asyncio.create_task(cache.store(Question("Do you ship abroad?"), "yes"))
        await entered()
        assert (await cache.lookup(Question(STORED))).hit
        assert not storing.done()
    assert (await storing).stored


@pytest.mark.parametrize("config", [{"models": {"queue": 1}}])
async def test_a_full_queue_is_refused_at_once(cache, models):
    await cache.store(Question(STORED), "answer")
    with stalled(models.embedder, "embed") as entered:
        first = asyncio.create_task(cache.lookup(Question(PARAPHRASE)))
        await entered()
        assert (await cache.lookup(Question("Do you ship abroad?"))).reason is Reason.UNAVAILABLE
    assert (await first).hit


@pytest.mark.parametrize("config", [{"models": {"deadline": 0.2}}])
async def test_a_model_that_never_answers_shows_in_health_and_metrics(acme, models):
    with stalled(models.embedder, "embed"):
        assert (await post(acme, "lookup", query=STORED))["reason"] == "unavailable"
        refused = await acme.post("/v1/store", json={"query": STORED, "answer": 1})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        readiness = await acme.get("/readyz")
        assert readiness.status_code == 503
        assert readiness.json()["components"]["embedder"] == "not answering"
        metrics = (await acme.get("/metrics")).text
        assert 'cache_service_healthy{component="embedder"} 0.0' in metrics
        assert 'cache_service_faults_total{component="embedder"}' in metrics
    await eventually(lambda: is_ready(acme))


async def test_a_failing_judge_serves_nothing_and_heals(acme, models, monkeypatch):
    await post(acme, "store", query=STORED, answer=1)
    with monkeypatch.context() as patch:
        patch.setattr(models.judge, "confidence", None)
        assert (await post(acme, "lookup", query=PARAPHRASE))["reason"] == "unavailable"
        assert not await is_ready(acme)
    await eventually(lambda: is_ready(acme))
    assert (await post(acme, "lookup", query=PARAPHRASE))["hit"]


async def test_a_failing_ledger_gives_misses_and_503s(acme, tmp_path):
    await post(acme, "store", query=STORED, answer=1)
    event = {"type": "document.deleted", "data": {"id": "d"}}
    with closing(sqlite3.connect(tmp_path / "data" / "ledger.sqlite3")) as db:
        db.execute("ALTER TABLE tenants RENAME TO away")
        miss = await post(acme, "lookup", query=STORED)
        assert miss["reason"] == "unavailable"
        assert (await acme.post("/v1/store", json={"query": "q", "answer": 1})).status_code == 503
        assert (await acme.post("/v1/revisions", json=event)).status_code == 503
        db.execute("ALTER TABLE away RENAME TO tenants")
    assert (await post(acme, "lookup", query=STORED))["hit"]
    refused = await post(acme, "store", query=STORED, answer=2, lease=miss["lease"])
    assert refused["reason"] == "stale"


async def test_a_lost_index_is_reported_and_repaired(service):
    await service.cache.store(Question(STORED), "answer")
    await service.cache.lookup(Question(PARAPHRASE))
    await service.index.clear()
    assert (await service.cache.lookup(Question(PARAPHRASE))).reason is Reason.UNAVAILABLE

    async def hits():
        return (await service.cache.lookup(Question(PARAPHRASE))).hit

    await eventually(hits)


@pytest.mark.parametrize(
    "interruption",
    [
        lambda cache: cache.revise(Revision("policy", "2")),
        lambda cache: cache.purge(Purge(all=True)),
    ],
)
async def test_what_dies_while_the_judge_reads_is_not_served(cache, models, interruption):
    await cache.store(Question(STORED, documents={"policy": "1"}), "answer")
    with stalled(models.judge, "confidence") as entered:
        looking = asyncio.create_task(cache.lookup(Question(PARAPHRASE)))
        await entered()
        await interruption(cache)
    result = await looking
    assert result.reason is Reason.STALE
    assert result.candidates[0].confidence >= result.threshold


async def test_an_index_that_points_at_another_partition_serves_nothing(service):
    stored = await service.cache.store(Question(STORED, scope=["board"]), "secret")
    entry = await service.ledger.get("default", stored.entry_id)
    asked = Question(PARAPHRASE, scope=["staff"])
    misfiled = Point(entry.key.question, key_for(service, asked).partition, entry.vector)
    await service.index.apply([misfiled], service.index.cursor)
    result = await service.cache.lookup(asked)
    assert (result.reason, result.candidates) == (Reason.NO_CANDIDATE, ())


def scramble(index):
    """Turn one vector round, in a file that is otherwise sound."""
    with ZipFile(index / "index.zip") as archive:
        vector = archive.read("vectors")
    saved = (index / "index.zip").read_bytes()
    turned = (-np.frombuffer(vector, "<f4")).tobytes()
    (index / "index.zip").write_bytes(saved.replace(vector, turned))


def of_format_1(index):
    (index / "index.zip").unlink()
    (index / "shard").mkdir()
    (index / "seal.json").write_text('{"contents": {"format": 1}, "cursor": "2:A"}')


@pytest.mark.parametrize(
    "damage",
    [
        lambda index: None,
        shutil.rmtree,
        scramble,
        of_format_1,
        lambda index: (index / "index.zip").write_text("["),
        lambda index: (shutil.rmtree(index), index.write_text("not a folder")),
    ],
)
async def test_a_missing_or_damaged_index_is_rebuilt(start, tmp_path, damage):
    async with start() as service:
        await service.cache.store(Question(STORED), "answer")
    damage(tmp_path / "data" / "index")
    async with start() as service:
        assert (await service.cache.lookup(Question(PARAPHRASE))).answer == "answer"


@pytest.mark.parametrize("width", [384, 768])
async def test_another_embedder_never_meets_the_old_vectors(start, models, width):
    def embed(text):
        turned = np.zeros(width, dtype=np.float32)
        turned[:384] = -models.embedder.embed(text)
        return turned

    other = copy.copy(models.embedder)
    other.manifest, other.embed = replace(other.manifest, identity="other", width=width), embed
    async with start() as service:
        await service.cache.store(Question(STORED), "answer")
        before = (await service.cache.lookup(Question(PARAPHRASE))).match.similarity
    async with start(Models(other, models.judge)) as service:
        after = (await service.cache.lookup(Question(PARAPHRASE))).candidates[0].similarity
    assert after == pytest.approx(before, abs=1e-4)


async def test_a_ledger_restored_from_a_backup_takes_the_index_back_with_it(start, tmp_path):
    ledger, backup = tmp_path / "data" / "ledger.sqlite3", tmp_path / "backup"
    async with start() as service:
        await service.cache.store(Question(STORED), "answer")
    shutil.copy(ledger, backup)
    async with start() as service:
        await service.cache.purge(Purge(all=True))
        await service.cache.store(Question("Do you ship abroad?"), "yes")
        lease = (await service.cache.lookup(Question("Is parking free?"))).lease
    shutil.copy(backup, ledger)
    async with start() as service:
        assert (await service.cache.lookup(Question(PARAPHRASE))).answer == "answer"
        assert not (await service.cache.lookup(Question("Do you ship abroad?"))).hit
        assert not (await service.cache.store(Question("Is parking free?"), 1, lease=lease)).stored


@pytest.mark.parametrize("lost", [False, True])
async def test_a_lease_survives_a_restart_but_not_the_loss_of_the_ledger(start, tmp_path, lost):
    async with start() as service:
        lease = (await service.cache.lookup(Question(STORED))).lease
    if lost:
        (tmp_path / "data" / "ledger.sqlite3").unlink()
    async with start() as service:
        result = await service.cache.store(Question(STORED), "answer", lease=lease)
    assert result.reason is (Reason.STALE if lost else Reason.STORED)


async def test_a_data_folder_has_one_owner(service, start):
    with pytest.raises(SetupError, match="in use by another"):
        await start().__aenter__()


async def test_python_callers_see_a_failed_store_as_an_error(cache, models, monkeypatch):
    monkeypatch.setattr(models.embedder, "embed", None)
    with pytest.raises(UnavailableError, match="embedder"):
        await cache.store(Question(STORED), "answer")
