"""Where the models run. No test here has a GPU."""

import os
import sys

import onnxruntime
import pytest

from cache_service import SetupError
from cache_service.matching.models.encoders import Embedder, Judge
from cache_service.matching.models.prepared import prepare
from cache_service.matching.models.runtime import choose_device, model_threads
from cache_service.settings.models import ModelSettings
from cache_service.wiring import prepare_models
from tests.support import NEAR_MISS, NEAR_MISS_ZH, PARAPHRASE, PARAPHRASE_ZH, STORED, STORED_ZH

without_cuda = pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is installed"
)


@without_cuda
def test_without_cuda_the_cpu_is_used_unless_cuda_was_demanded():
    assert choose_device("auto") == choose_device("cpu") == "cpu"
    with pytest.raises(SetupError, match=r"models\.device.*onnxruntime-gpu"):
        choose_device("cuda")


@without_cuda
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_cuda_provider_that_does_not_start_is_not_chosen(monkeypatch, caplog, capsys):
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load"))
    listed = [*onnxruntime.get_available_providers(), "CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    assert choose_device("auto") == "cpu"
    assert "did not start" in caplog.text
    assert capsys.readouterr().out == ""
    with pytest.raises(SetupError, match="did not start"):
        choose_device("cuda")


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_the_export_for_cuda_is_in_full_precision_and_agrees_with_int8():
    name, folder = "sentence-transformers/all-MiniLM-L6-v2", ModelSettings().cache_dir
    full, small = (Embedder(prepare("embedder", name, folder, device=d)) for d in ("cuda", "cpu"))
    assert not full.manifest.quantised
    assert full.manifest.identity == small.manifest.identity
    assert full.embed(STORED) @ small.embed(STORED) > 0.98 > full.embed(STORED) @ small.embed("Hi")


def test_a_score_does_not_depend_on_the_cores_that_are_free():
    prepared = prepare_models(ModelSettings())[1]
    alone, shared = Judge(prepared, 1), Judge(prepared, 2)
    pairs = [
        (STORED, PARAPHRASE),
        (STORED, NEAR_MISS),
        (STORED_ZH, PARAPHRASE_ZH),
        (STORED_ZH, NEAR_MISS_ZH),
    ]
    expected = [alone.confidence(*pair) for pair in pairs]
    assert [shared.confidence(*pair) for pair in pairs] == expected
    with model_threads("test", 4) as pool:
        assert list(pool.map(lambda pair: shared.confidence(*pair), pairs * 2)) == expected * 2


@pytest.mark.skipif(sys.platform != "linux", reason="threads share one priority elsewhere")
def test_only_the_models_threads_give_way():
    before = os.nice(0)
    with model_threads("test", 1) as pool:
        assert pool.submit(os.nice, 0).result() >= min(before + 1, 19)
    assert os.nice(0) == before
