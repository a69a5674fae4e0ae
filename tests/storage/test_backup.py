"""`export` and `import`, through the command, beside running services."""

import asyncio
import gzip
import stat
import time

import pytest
from typer.testing import CliRunner

from cache_service import Purge, Question, Reason, Revision
from cache_service.cli.main import app
from tests.storage.servers import unique
from tests.support import PARAPHRASE, STORED, STORED_ZH, eventually

PLAIN = Question(STORED, tenant="acme", scope=["staff"], context={"model": "m"})
CITING = Question(STORED_ZH, tenant="acme", documents={"政策": "1"})
ANNS = Question("Do you ship abroad?", tenant="globex", user="ann")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.jsonl"


@pytest.fixture
def on(request, start, tmp_path):
    """Opens a service on a new, empty store of the kind named."""

    def _on(kind):
        storage = {"data_dir": tmp_path / unique(), "timeout": 60}
        if kind != "embedded":
            storage |= {"redis_url": request.getfixturevalue(f"{kind}_url"), "namespace": unique()}
        return start(storage=storage)

    return _on


async def command(service, *arguments, status=0, tenants=("default", "acme", "globex")):
    storage = service.settings.storage
    url = storage.redis_url.get_secret_value() if storage.redis_url else ""
    config = storage.data_dir / "cache.toml"
    config.write_text(
        f"[storage]\ndata_dir = '{storage.data_dir}'\nredis_url = '{url}'\ntimeout = 60\n"
        f"namespace = '{storage.namespace}'\n" + "".join(f"[tenants.{t}]\n" for t in tenants)
    )
    line = [*map(str, arguments), "--config", str(config)]
    result = await asyncio.to_thread(CliRunner().invoke, app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


async def answers(service, *questions):
    return [(await service.cache.lookup(question)).answer for question in questions]


@pytest.mark.parametrize(
    ("source", "target"), [("embedded", "redis"), ("redis", "embedded"), ("cluster", "cluster")]
)
async def test_a_cache_moves_whole(on, file, clock, source, target):
    gathered = Question("Is parking free?", tenant="acme", documents={"parking": "1"})
    async with on(source) as old:
        for version in "01":
            await old.cache.revise(Revision("政策", version), tenant="acme")
        await old.cache.store(PLAIN, {"days": 30}, ttl=5_000)
        entry_id = (await old.cache.store(CITING, "三十天")).entry_id
        await old.cache.store(ANNS, "yes")
        await old.cache.store(gathered, "no", collections=["kb"])
        await old.cache.feedback(entry_id, "可以换货的期限", correct=False, tenant="acme")
        await old.ledger.add_counts("acme", {"hits": 7})
        feedback = await old.ledger.feedback("acme")
        assert "entries: 4, feedback: 1" in await command(old, "export", file)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    async with on(target) as new:
        assert "Imported 4 of 4" in await command(new, "import", file, "--trust-documents")
        assert "Imported 0 of 4" in await command(new, "import", file, "--trust-documents")
        served = await answers(new, PLAIN, CITING, ANNS, gathered)
        assert served == [{"days": 30}, "三十天", "yes", "no"]
        assert (await new.cache.lookup(PLAIN)).ttl == 5_000
        assert await new.ledger.feedback("acme") == feedback
        assert await new.ledger.counts("acme") == {"hits": 7}
        outdated = Question("Why?", tenant="acme", documents={"政策": "0"})
        assert (await new.cache.store(outdated, 0)).reason is Reason.STALE

        async def found_by_meaning():
            asked = Question(PARAPHRASE, tenant="acme", scope=["staff"], context={"model": "m"})
            return (await new.cache.lookup(asked)).hit

        await eventually(found_by_meaning)


@pytest.mark.parametrize("kind", ["embedded", "redis"])
@pytest.mark.parametrize("announced_before", [False, True])
@pytest.mark.parametrize(("version", "answer"), [("1", "三十天"), ("2", None)])
async def test_an_imported_answer_waits_for_its_document(
    on, file, kind, announced_before, version, answer
):
    async with on(kind) as old:
        if announced_before:
            await old.cache.revise(Revision("政策", "1", event_id="e"), tenant="acme")
        await old.cache.store(PLAIN, "plain")
        await old.cache.store(CITING, "三十天")
        await command(old, "export", file)
    async with on(kind) as new:
        assert "1  wait until" in await command(new, "import", file)
        # Nor does passing through another backup, even a trusted one, end the wait.
        await command(new, "export", file)
        await command(new, "import", file, "--trust-documents")
        assert await answers(new, PLAIN, CITING) == ["plain", None]
        await new.cache.revise(Revision("政策", version, event_id="e"), tenant="acme")
        assert await answers(new, CITING) == [answer]


@pytest.mark.parametrize("kind", ["embedded", "redis"])
async def test_a_restore_undoes_a_purge_but_no_revision_and_no_erasure(on, file, kind):
    async with on(kind) as service:
        for question in (PLAIN, CITING, ANNS):
            await service.cache.store(question, "old")
        await command(service, "export", file)
        for version in "21":
            await service.cache.revise(Revision("政策", version), tenant="acme")
        await service.cache.purge(Purge(all=True), tenant="acme")
        await service.cache.purge(Purge(user="ann"), tenant="globex")
        await command(service, "import", file, "--trust-documents")
        assert await answers(service, PLAIN, CITING, ANNS) == ["old", None, None]


async def test_what_cannot_be_confirmed_or_has_expired_is_skipped(on, file, monkeypatch):
    async with on("embedded") as old:
        await old.cache.store(CITING, "cites a collection", collections=["kb"])
        await old.cache.store(PLAIN, "brief", ttl=1_000)
        await command(old, "export", file)
    async with on("embedded") as new:
        later = time.time() + 2_000
        monkeypatch.setattr(time, "time", lambda: later)
        output = await command(new, "import", file)
    assert "1  skipped: expired" in output
    assert "1  skipped: they cite a collection" in output


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: data.rindex(b"{")], "cut short"),
        (lambda data: data.replace(b"refund", b"REFUND"), "damaged"),
        (lambda data: data.replace(b'"format": 2', b'"format": 9'), "format 9"),
        (gzip.compress, "unpack it"),
        (lambda data: b"", "was not written by"),
        (lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n"), None),
    ],
)
async def test_a_file_is_imported_whole_or_not_at_all(on, file, damage, message):
    async with on("embedded") as old:
        await old.cache.store(PLAIN, "answer")
        await command(old, "export", file)
    file.write_bytes(damage(file.read_bytes()))
    async with on("embedded") as new:
        output = await command(new, "import", file, status=2 if message else 0)
        assert (message or "Imported 1") in output
        assert await answers(new, PLAIN) == [None if message else "answer"]


async def test_mistakes_are_named_and_cost_nothing(on, file, tmp_path):
    async with on("embedded") as service:
        await service.cache.store(ANNS, "yes")
        await command(service, "export", file, tenants=())
        assert "lack: globex" in await command(service, "import", file, status=2, tenants=())
        assert "Cannot write" in await command(service, "export", file / "x", status=2)
        assert "Cannot read" in await command(service, "import", tmp_path / "none", status=2)
        before, elsewhere = file.read_bytes(), tmp_path / "elsewhere"
        output = await command(service, "export", file, "--data-dir", elsewhere, status=2)
        assert "There is no cache in" in output
        assert file.read_bytes() == before
