import pytest

from cache_service.matching.models.prepared import Manifest
from cache_service.matching.policy import SHIPPED_POLICIES, Policies, Policy, Tuned


@pytest.mark.parametrize(
    ("basis", "warned"),
    [
        ({"certificates": []}, True),
        ({"certificates": [], "arithmetic": "float32"}, True),
        ({"certificates": [], "arithmetic": "int8-2"}, False),
        ({}, False),
    ],
)
def test_thresholds_from_another_quantisation_stay_in_force_with_a_warning(tmp_path, basis, warned):
    path, models = tmp_path / "policy.json", {"embedder": "e", "judge": "j"}
    tenants = {"acme": Tuned(pooled=0.7, basis=basis)}
    Policy(**models, default=Tuned(pooled=0.9), tenants=tenants).write(path)
    embedder, judge = (Manifest(name, name, 128, 3, quantised=True, format=2) for name in "ej")
    policies = Policies(path, embedder, judge)
    assert policies.thresholds("acme").of("en") == 0.7
    assert any("quantisation" in warning for warning in policies.warnings) is warned


@pytest.mark.parametrize("is_first", [True, False])
def test_a_policy_for_another_judge_is_set_aside_with_a_remedy(tmp_path, models, is_first):
    path, first = tmp_path / "policy.json", Policy.read(SHIPPED_POLICIES[0])
    judge = first.judge if is_first else "another"
    Policy(embedder=first.embedder, judge=judge, default=Tuned(pooled=0.5)).write(path)
    policies = Policies(path, models.embedder.manifest, models.judge.manifest)
    assert policies.thresholds(None).of("en") > 0.5
    assert "was tuned for other models" in policies.warnings[0]
    assert ("builtin:judge-1" in policies.warnings[0]) is is_first
