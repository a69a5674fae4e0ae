import pytest

from cache_service.matching.models.prepared import Manifest
from cache_service.matching.policy import Policies, Policy, Tuned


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
