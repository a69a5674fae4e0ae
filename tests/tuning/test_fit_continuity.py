import json

from typer.testing import CliRunner

from benchmarks.support import read_rows
from cache_service.cli.main import app
from cache_service.matching.kinds import Head, features
from cache_service.tuning.fit import continuity


def test_the_command_fits_heads_that_tell_its_examples_apart(tmp_path, monkeypatch, request):
    def few(name):
        return read_rows(request.config.rootpath / "evalsets" / f"{name}.jsonl")[::8]

    monkeypatch.setattr(continuity, "shipped_rows", few)
    out = tmp_path / "heads.json"
    assert CliRunner().invoke(app, ["fit", "continuity", "--out", str(out)]).exit_code == 0
    head = Head(**json.loads(out.read_bytes())["words_only"]["open"])
    rows = few("conversations/subjects")
    right = [(head.log_odds(features(r["text"])) > 0) == (r["label"] == "open") for r in rows]
    assert sum(right) > 0.85 * len(rows)
