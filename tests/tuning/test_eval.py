import asyncio
import json
import subprocess

import pytest

from cache_service.core.question import Question
from cache_service.tuning.files.pairs import shipped_pairs
from cache_service.tuning.measure import bench
from tests.support import (
    COMMAND,
    NEAR_MISS,
    NEAR_MISS_ZH,
    PARAPHRASE,
    STORED,
    STORED_ZH,
)

REORDERED_ZH = ("怎么修改登录密码", "登录密码怎么修改")
CLEAR = [
    (STORED, PARAPHRASE, True),
    (STORED, NEAR_MISS, False),
    (*REORDERED_ZH, True),
    (STORED_ZH, NEAR_MISS_ZH, False),
]


def test_rates_by_detected_language_beside_the_baselines(figures, jsonl):
    result = figures("eval", jsonl(*CLEAR, (STORED, STORED.lower(), True)), "--max-false-hits", 0)
    assert (result["hit_rate"], result["false_hit_rate"]) == (1, 0)
    assert {tag: group["same"] for tag, group in result["by_language"].items()} == {
        "en": 2,
        "zh": 1,
    }
    assert result["baselines"]["exact_only"]["hits"] == 1


def test_false_hits_are_listed_and_fail_the_gate(figures, jsonl):
    path = jsonl((STORED, PARAPHRASE, False), (STORED, NEAR_MISS, False))
    result = figures("eval", path, "--max-false-hits", 0.49, status=1)
    assert [mistake["b"] for mistake in result["worst_false_hits"]] == [PARAPHRASE]
    assert result["hit_rate"] is None
    assert figures("eval", path, "--max-false-hits", 0.5)["false_hit_rate"] == 0.5


async def test_scores_are_a_running_services_own(figures, jsonl, cache):
    await cache.store(Question(STORED), "30 days")
    match = (await cache.lookup(Question(PARAPHRASE))).match
    result = await asyncio.to_thread(figures, "eval", jsonl((STORED, PARAPHRASE, False)))
    (listed,) = result["worst_false_hits"]
    assert listed["confidence"] == match.confidence
    assert listed["similarity"] == pytest.approx(match.similarity)


def test_pairs_that_never_reach_the_judge_say_why_and_have_a_cosine(figures, jsonl):
    path = jsonl(
        (STORED, "Why do penguins huddle?", True, "en"),
        (STORED, STORED_ZH, True),
        ("Can I return it within 14 days?", "Can I return it within 30 days?", True, "en"),
        ("Where is my order?", "where is my order", True, "en"),
    )
    result = figures("eval", path)
    assert set(result["miss_reasons"]) == {"no_candidate", "different_language", "different_number"}
    assert all(miss["similarity"] is not None for miss in result["worst_misses"])
    assert result["hits"] == 1


def test_the_tenants_settings_apply(figures, run, jsonl, tmp_path):
    config = tmp_path / "c.toml"
    config.write_text('[tenants.strict]\nmin_confidence = 1\n[tenants.trial]\nmode = "shadow"\n')
    command = ("eval", jsonl(CLEAR[0]), "--config", config, "--tenant")
    assert figures(*command, "strict")["hit_rate"] == 0
    trial = figures(*command, "trial")
    assert trial["hit_rate"] == 1
    assert "shadow mode" in " ".join(trial["warnings"])
    assert "which have strict, trial" in run(*command, "typo", status=2).stderr


def test_a_second_run_loads_no_model_unless_the_code_changed(
    figures, jsonl, loads, tmp_path, monkeypatch
):
    command = ("eval", jsonl(*CLEAR), "--full-cache")
    assert figures(*command) == figures(*command)
    assert len(loads) == 1
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("scores-*"))
    assert b"judged" in kept
    assert b"refund" not in kept
    monkeypatch.setattr(bench, "_code_version", lambda *_: "another")
    figures(*command[:2])
    assert len(loads) == 2


def test_a_damaged_score_cache_costs_only_time(figures, jsonl, tmp_path):
    (tmp_path / "scores-1.sqlite3").write_text("not a database" * 100)
    assert figures("eval", jsonl(*CLEAR))["hit_rate"] == 1


def test_a_model_fault_is_an_error_and_never_a_score(run, figures, jsonl, models, monkeypatch):
    path = jsonl(CLEAR[0])
    with monkeypatch.context() as patch:
        patch.setattr(models.judge, "confidence", lambda *pair: 1 / 0)
        assert "Error: lookup" in run("eval", path, status=2).stderr
    assert figures("eval", path)["hit_rate"] == 1


def test_a_full_cache_counts_unlabelled_hits_apart(figures, jsonl):
    path = jsonl(
        (STORED, NEAR_MISS, False, "en"),
        ("Why do penguins huddle?", PARAPHRASE, False, "en"),
        ("How tall is Everest?", "how tall is Everest", True, "en"),
        (*REORDERED_ZH, False, "zh"),
    )
    full = figures("eval", path, "--full-cache")["full_cache"]
    assert [full[name] for name in ("lookups", "right", "wrong", "unlabelled")] == [4, 1, 1, 1]
    assert (full["wrong_per_lookup"], full["wrong_or_unlabelled_per_lookup"]) == (0.25, 0.5)
    assert [(hit["a"], hit["b"]) for hit in full["unlabelled_hits"]] == [(STORED, PARAPHRASE)]


def test_fitted_pairs_are_flagged_whatever_their_file(run, jsonl):
    pair = shipped_pairs("fit")[0]
    assert "was fitted on 1 " in run("eval", jsonl((pair.b, pair.a, pair.same))).stderr
    assert "was fitted" not in run("eval", jsonl(("Is Zork on?", "is Zork on", True))).stderr


def test_questions_stay_text_in_the_report_and_the_terminal(run, jsonl, tmp_path):
    text = "<script>x</script> [bold]{{ 7 * 7 }} \x1b[2J"
    path = jsonl(*CLEAR, {"a": text, "b": text, "same": False, "kind": "<i>"})
    shown = run("eval", path, "--report", "r.html").stdout
    assert "[bold]" in shown
    assert "\x1b" not in shown
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "&lt;script&gt;x&lt;/script&gt; [bold]{{ 7 * 7 }}" in page
    assert not any(mark in page for mark in ("<script", "<i>", "src=", "href=", "url("))
    assert page.count("<svg") == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval", "absent.csv"], "cannot be read"),
        (["eval", "rows.jsonl", "--max-false-hits", "0.1"], "there are no traps"),
        (["eval", "rows.jsonl", "--max-false-hits", "nan"], "1% is 0.01"),
        (["eval", "rows.jsonl", "--report", "rows.jsonl"], "must end in .html"),
        (["eval", "rows.jsonl", "--report", "absent/r.html"], "does not exist"),
        (["tune", "rows.jsonl", "--max-false-hits", "0"], "above 0"),
        (["tune", "rows.jsonl", "--out", "rows.jsonl"], "is not a policy file"),
    ],
)
def test_bad_options_are_refused_before_any_scoring(run, jsonl, loads, arguments, message):
    jsonl(CLEAR[0])
    assert message in run(*arguments, status=2).stderr
    assert not loads


def test_the_real_command_prints_only_json(jsonl, tmp_path):
    command = [COMMAND, "eval", jsonl(*CLEAR), "--json", "--data-dir", tmp_path / "data"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (result["hit_rate"], result["false_hit_rate"]) == (1, 0)
    assert not (tmp_path / "data").exists()
