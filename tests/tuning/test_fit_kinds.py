import json

from typer.testing import CliRunner

from cache_service.cli.main import app
from cache_service.matching.kinds import FORMAT, Head, features
from cache_service.tuning.files.pairs import shipped_rows
from cache_service.tuning.fit import kinds


def test_the_command_fits_heads_that_tell_its_examples_apart(tmp_path, monkeypatch):
    def few(name):
        rows = shipped_rows(name)
        return rows[:: len(rows) // (1 if name.startswith("topics") else 30)]

    monkeypatch.setattr(kinds, "shipped_rows", few)
    out = tmp_path / "kinds.json"
    # `personal` is the command's name in the first release.
    assert CliRunner().invoke(app, ["fit", "personal", "--out", str(out)]).exit_code == 0
    fitted = json.loads(out.read_bytes())
    assert fitted["format"] == FORMAT
    head = Head(**fitted["words_only"]["time_bound"])
    odds = {
        label: [
            head.log_odds(features(r["text"])) for r in few("kinds/fit-zh") if r["label"] == label
        ]
        for label in ("time_bound", "ordinary")
    }
    assert min(odds["time_bound"]) > sorted(odds["ordinary"])[len(odds["ordinary"]) // 2]
