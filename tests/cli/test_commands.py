"""The daily commands, against a real service."""

import hashlib
import json
import time

import pytest
from typer.testing import CliRunner

from cache_service import Question, Revision
from cache_service.cli.main import app
from cache_service.settings.root import load_settings
from tests.support import NEAR_MISS, PARAPHRASE, STORED


def command(*arguments, status=0, **options):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def run(url, monkeypatch):
    monkeypatch.setenv("CACHE_SERVICE_API_KEY", "acme-key")
    return lambda *arguments, **options: command(*arguments, "--url", url, **options)


@pytest.fixture
def pages(tmp_path):
    folder = tmp_path / "pages"
    (folder / "中文").mkdir(parents=True)
    (folder / ".git").mkdir()
    for name in ("a.md", "b.md", "中文/退款.md", ".git/HEAD"):
        (folder / name).write_text(name, encoding="utf-8")
    return folder


@pytest.mark.parametrize("tenant", ["shop", "shop.eu", "商店"])
def test_init_writes_settings_that_load_with_fresh_private_keys(tmp_path, tenant):
    first, second = tmp_path / "a.toml", tmp_path / "b.toml"
    said = command("init", first, "--tenant", tenant, "--language", "zh_CN", "--shadow")
    command("init", second)
    made, other = load_settings(first).tenants[tenant], load_settings(second).tenants["default"]
    assert (made.mode, made.languages, other.mode) == ("shadow", ("zh",), "semantic")
    assert len({*made.keys, *other.keys, made.webhook_secret, other.webhook_secret}) == 6
    assert made.keys[0].get_secret_value() not in said
    assert first.stat().st_mode & 0o777 == 0o600
    assert "exists" in command("init", first, status=2)
    assert load_settings(first).tenants[tenant] == made


def test_init_refuses_bad_input_and_writes_nothing(tmp_path):
    assert "--tenant" in command("init", tmp_path / "a.toml", "--tenant", 'a"b', status=2)
    assert "language" in command("init", tmp_path / "a.toml", "--language", "?", status=2)
    assert "cannot be written" in command("init", tmp_path / "no" / "a.toml", status=2)
    assert not list(tmp_path.iterdir())


def test_store_lookup_revise_and_purge(run):
    fields = ("--scope", "a", "--scope", "b", "--context", '{"v": 1}', "--document", "d=v=1")
    assert run("store", STORED, "30 days", *fields).startswith("stored: ")
    assert run("lookup", PARAPHRASE, *fields) == "hit: semantic\n30 days\n"
    assert STORED in run("lookup", NEAR_MISS, *fields, "--explain", status=1)
    assert run("lookup", STORED, *fields[2:], status=1) == "miss: no_candidate\n"
    assert [run("revise", "d", "v=1") for _ in "12"] == ["applied\n", "unchanged\n"]
    assert json.loads(run("lookup", STORED, *fields, "--json"))["answer"] == "30 days"
    run("revise", "d", "--deleted")
    assert run("lookup", STORED, *fields, status=1) == "miss: stale\n"
    assert run("store", STORED, "30 days", *fields, status=1) == "not stored: stale\n"

    for user in "ab":
        run("store", STORED, "-", "--user", user, input="三十天\x1b[2J")
    assert run("purge", "--user", "a") == "purged: 1\n"
    run("lookup", STORED, "--user", "a", status=1)
    assert run("lookup", STORED, "--user", "b") == "hit: exact\n三十天\\u001b[2J\n"
    run("purge", "--all")
    run("lookup", STORED, "--user", "b", status=1)


def test_bad_input_is_named(run):
    for arguments, cause in (
        (("lookup", STORED, "--context", "{"), "--context"),
        (("lookup", STORED, "--document", "d=1", "--document", "d=2"), "two versions"),
        (("lookup", STORED, "--key", "wrong"), "CACHE_SERVICE_API_KEY"),
        (("store", STORED, "a", "--ttl", "nan"), "ttl"),
        (("store", STORED, " "), "answer"),
        (("revise", "d"), "--deleted"),
        (("revise", "d", "1", "--deleted"), "--deleted"),
        (("purge",), "--all"),
        (("purge", "--all", "--user", "a"), "--all"),
        (("purge", "--user", ""), "user: must not be empty"),
    ):
        assert cause in run(*arguments, status=2), arguments


def test_a_service_that_is_down_is_a_fault_and_not_a_miss(dead_url, pages):
    for arguments in (("lookup", STORED), ("revise", "d", "1"), ("sync", pages)):
        assert "Error: service" in command(*arguments, "--url", dead_url, status=2)


def test_sync_ends_the_answers_of_changed_and_deleted_files_only(run, client, pages):
    names = ("a.md", "b.md", "中文/退款.md")

    def served():
        return [client.lookup(Question(STORED, scope=[name])).hit for name in names]

    for name in names:
        cited = {name: hashlib.sha256(name.encode()).hexdigest()}
        client.store(Question(STORED, scope=[name], documents=cited), "30 days")
    assert run("sync", pages).endswith("0 deleted, 0 changed, 3 added, 0 unchanged\n")
    assert run("sync", pages) == "0 deleted, 0 changed, 0 added, 3 unchanged\n"
    (pages / "a.md").write_text("new")
    (pages / "中文/退款.md").unlink()
    changes = "deleted 中文/退款.md\nchanged a.md\n1 deleted, 1 changed, 0 added, 1 unchanged"
    assert run("sync", pages, "--dry-run") == f"{changes} (dry run)\n"
    assert served() == [True, True, True]
    assert run("sync", pages) == f"{changes}\n"
    assert served() == [False, True, False]
    assert run("sync", pages) == "0 deleted, 0 changed, 0 added, 2 unchanged\n"


def test_sync_follows_a_renamed_folder_and_spares_other_documents(run, client, pages, tmp_path):
    client.revise(Revision("by-hand", "1"))
    (tmp_path / "faq").mkdir()
    (tmp_path / "faq" / "c.md").write_text("c")
    run("sync", tmp_path / "faq")
    run("sync", pages, "--prefix", "copy/")
    run("sync", pages)
    moved = pages.rename(tmp_path / "checkout")
    (moved / "a.md").unlink()
    run("sync", moved)
    (tmp_path / "faq" / "c.md").unlink()
    assert [item.document for item in client.documents() if item.deleted] == ["a.md"]
    run("sync", tmp_path / "faq")
    assert [item.document for item in client.documents() if item.deleted] == ["a.md", "c.md"]


def test_sync_follows_links_and_reports_what_it_could_not_do(run, client, pages):
    assert "cannot be read" in run("sync", pages / "missing", status=2)
    (pages / "zh").symlink_to("中文")
    (pages / "中文" / "up").symlink_to("..")
    client.revise(Revision("a.md", "1", timestamp=time.time() + 100))
    assert "refused a.md: out_of_order" in run("sync", pages, status=1)
    announced = [item.document for item in client.documents()]
    assert announced == ["a.md", "b.md", "zh/退款.md", "中文/退款.md"]
