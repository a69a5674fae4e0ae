import asyncio
import json
import socket

import pytest

from cache_service.api.app import create_app
from cache_service.core.policy import Thresholds
from cache_service.core.question import Question
from cache_service.tuning.files.inputs import Request, read_pairs
from cache_service.tuning.measure.replay import Outcome, mine
from tests.support import NEAR_MISS, PARAPHRASE, STORED, serving


def test_replay_counts_hits_wrong_hits_and_savings(figures, jsonl, loads):
    log = jsonl(
        {"query": STORED, "intent": "refund"},
        {"query": PARAPHRASE, "intent": "refund", "cost": 5},
        {"query": NEAR_MISS, "intent": "exchange"},
        {"query": NEAR_MISS, "intent": "other"},
        {"query": STORED},
    )
    result = figures("replay", log, "--cost", 2)
    assert [result[name] for name in ("hits", "wrong_hits", "cost", "saved")] == [3, 1, 13, 7]
    assert result["wrong_per_hit"] == 0.5
    assert result["baselines"]["exact_only"]["hits"] == 2
    assert [part["hits"] for part in result["over_time"]] == [0, 1, 0, 1, 1]
    assert figures("replay", log, "--cost", 2) == result
    assert len(loads) == 1


def test_replay_keeps_to_expiry_scopes_and_the_personal_guard(run, figures, jsonl):
    log = jsonl(
        {"query": STORED, "time": "2025-01-01 00:00"},
        {"query": STORED, "time": "2025-01-01 23:00"},
        {"query": STORED, "time": "2025-01-01 23:10", "scope": "staff"},
        {"query": STORED, "time": "2025-01-02 01:00"},
        *[{"query": "Where is my order?", "time": "2025-01-03"}] * 2,
    )
    result = figures("replay", log)
    assert [part["hits"] for part in result["over_time"]] == [0, 1, 0, 0, 0, 0]
    assert result["reasons"]["personal"] == 2
    assert (result["wrong_hits"], result["saved"]) == (None, None)
    assert "2025-01-01T23:10" in run("replay", log).stdout


def test_mined_pairs_become_an_eval_set_once_labelled(run, figures, jsonl, tmp_path):
    log = jsonl(*({"query": query} for query in (STORED, PARAPHRASE, PARAPHRASE, STORED)))
    run("mine", log, "--out", "mined.csv")
    assert "may hold labels" in run("mine", log, "--out", "mined.csv", status=2).stderr
    assert "line 2: `same`" in run("eval", "mined.csv", status=2).stderr
    path = tmp_path / "mined.csv"
    path.write_bytes(path.read_bytes().replace(b',"",', b",1,"))
    result = figures("eval", path)
    assert (result["same"], result["hits"]) == (1, 1)
    assert "not a random sample" in " ".join(result["warnings"])


def test_mining_takes_the_nearest_on_either_side():
    confidences = [0.01, 0.85, 0.9999, 0.92]
    log = [Request(Question(text)) for text in ("stored", *map(str, confidences))]
    outcomes = [Outcome("", "en", None, None, j) for j in ([], *([(0, c)] for c in confidences))]
    assert [row["b"] for row in mine(log, outcomes, Thresholds(0.9), 2)] == ["0.92", "0.85"]


@pytest.mark.parametrize("config", [{"tenants": {"acme": {"mode": "shadow"}}}])
async def test_feedback_and_shadow_matches_are_exported(run, service, tmp_path):
    stored = await service.cache.store(Question(STORED, tenant="acme"), "30 days")
    await service.cache.lookup(Question(PARAPHRASE, tenant="acme"))
    await service.cache.feedback(stored.entry_id, NEAR_MISS, correct=False, tenant="acme")
    async with serving(create_app(service)) as url:

        async def export(key, *options, status=0):
            command = ("feedback", "--url", url, "--key", key, *options)
            return await asyncio.to_thread(run, *command, status=status)

        await export("acme-key", "--out", "f.xlsx")
        shadow = json.loads((await export("acme-key", "--shadow")).stdout)
        assert (await export("globex-key")).stdout == ""
        refused = (await export("wrong-key", status=2)).stderr
    (pair,) = read_pairs([str(tmp_path / "f.xlsx")])
    assert (pair.a, pair.b, pair.same, pair.lang) == (STORED, NEAR_MISS, False, "en")
    assert (shadow["a"], shadow["b"], shadow["same"]) == (STORED, PARAPHRASE, None)
    assert "401" in refused
    assert "wrong-key" not in refused


def test_feedback_says_when_no_service_answers(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for command in ("feedback", "stats"):
            error = run(command, "--url", url.replace("//", "//me:hunter2@"), status=2).stderr
            assert "cannot reach" in error
            assert "hunter2" not in error
