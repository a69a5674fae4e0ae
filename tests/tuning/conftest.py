"""Runs commands in this process, on the session's models, with a score cache of the test's own."""

import json

import pytest
from typer.testing import CliRunner

from cache_service import wiring
from cache_service.cli.main import app
from cache_service.tuning.measure import bench
from cache_service.tuning.measure.memo import Memo


@pytest.fixture
def loads(monkeypatch, models):
    """One item for each time that a command loads the models."""
    seen = []
    monkeypatch.setattr(wiring, "load_models", lambda settings: seen.append(settings) or models)
    return seen


@pytest.fixture
def run(loads, monkeypatch, tmp_path):
    monkeypatch.setattr(bench, "Memo", lambda _: Memo(tmp_path))
    monkeypatch.chdir(tmp_path)

    def _run(*arguments, status=0):
        arguments = [str(argument) for argument in arguments]
        if arguments[0] not in ("feedback", "stats"):
            arguments += ["--data-dir", str(tmp_path / "data")]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return _run


@pytest.fixture
def figures(run):
    return lambda *arguments, **options: json.loads(run(*arguments, "--json", **options).stdout)


@pytest.fixture
def jsonl(tmp_path):
    """Writes rows to a file. A tuple stands for a, b, same and lang."""

    def _write(*rows, name="rows.jsonl"):
        fields = ("a", "b", "same", "lang")
        rows = [dict(zip(fields, r, strict=False)) if isinstance(r, tuple) else r for r in rows]
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return _write
