import asyncio
from copy import copy
from dataclasses import replace

import pytest

from cache_service import wiring
from cache_service.core.question import Question
from cache_service.matching.policy import Policy, Tuned
from tests.support import NEAR_MISS, PARAPHRASE, STORED, eventually

# Five traps with none served certify 50%.
LIMIT = ("--max-false-hits", 0.5)
TRAPS = [(f"What is in room {n}?", f"What is in room {n + 1}?", False, "en") for n in range(1, 5)]


@pytest.fixture
def pairs(jsonl):
    return jsonl(*TRAPS, (STORED, NEAR_MISS, False, "en"), (STORED, PARAPHRASE, True, "en"))


@pytest.fixture
def policy(tmp_path):
    return tmp_path / "data" / "policy.json"


def test_too_few_traps_certify_nothing(figures, pairs, policy):
    result = figures("tune", pairs, "--max-false-hits", 0.01, status=1)
    assert (result["hit_rate"], result["false_hit_rate"], result["certified"]) == (1, 0, False)
    assert "at least 299 distinct traps" in result["warnings"][0]
    assert not policy.exists()


def test_a_trap_that_matches_exactly_is_served_at_every_threshold(figures, jsonl, policy):
    result = figures("tune", jsonl(*TRAPS, (STORED, STORED, False, "en")), *LIMIT, status=1)
    assert result["false_hit_rate"] == 0.2
    assert "serves 1 of 5 traps" in result["warnings"][0]
    assert not policy.exists()


def test_eval_then_agrees_and_says_that_it_was_tuned_on(run, figures, pairs):
    assert "tuned on these" not in run("eval", pairs).stderr
    tuned, after = figures("tune", pairs, *LIMIT), figures("eval", pairs)
    assert tuned["thresholds"] == after["thresholds"]
    assert tuned["certificates"][0]["bound"] <= 0.5
    assert "tuned on these" in " ".join(after["warnings"])


def test_out_leaves_the_policy_in_use_alone(run, pairs, policy, tmp_path):
    assert (
        "Certificates" in run("tune", pairs, *LIMIT, "--out", "p.json", "--report", "r.html").stdout
    )
    assert "en" in Policy.read(tmp_path / "p.json").default.languages
    assert not policy.exists()


def test_a_policy_for_other_models_is_set_aside(run, pairs, policy):
    old = Policy(embedder="x", judge="y", tenants={"acme": Tuned(pooled=0.1)})
    old.write(policy)
    run("tune", pairs, *LIMIT)
    assert Policy.read(policy).tenants == {}
    assert Policy.read(policy.with_name("policy.json.old")) == old


async def test_a_running_service_picks_up_one_tenants_thresholds(
    run, pairs, policy, models, start, tmp_path
):
    closed = Tuned(pooled=1)
    identities = {name: getattr(models, name).manifest.identity for name in ("embedder", "judge")}
    Policy(**identities, tenants={"acme": closed, "globex": closed}).write(policy)
    (tmp_path / "c.toml").write_text("[tenants.acme]\n")
    async with start() as service:

        async def hits(tenant="acme"):
            return (await service.cache.lookup(Question(PARAPHRASE, tenant=tenant))).hit

        for tenant in ("acme", "globex"):
            await service.cache.store(Question(STORED, tenant=tenant), "30 days")
        assert not await hits()
        await asyncio.to_thread(
            run, "tune", pairs, *LIMIT, "--config", "c.toml", "--tenant", "acme"
        )
        await eventually(hits)
        assert not await hits("globex")


async def test_another_judge_needs_tuning_until_it_is_tuned(
    run, pairs, models, start, monkeypatch, caplog
):
    judge = copy(models.judge)
    judge.manifest = replace(judge.manifest, identity="another")
    other, prepare = replace(models, judge=judge), wiring.prepare_models

    def prepare_other(settings):
        embedder, usual = prepare(settings)
        return embedder, replace(usual, manifest=judge.manifest)

    monkeypatch.setattr(wiring, "prepare_models", prepare_other)
    monkeypatch.setattr(wiring, "load_models", lambda _: other)
    async with start(models=other) as service:
        assert "need tuning" in caplog.text
        assert "cache-service tune" in service.policies.warnings[0]
        await asyncio.to_thread(run, "tune", pairs, *LIMIT)

        async def content():
            return not service.policies.warnings

        await eventually(content)
