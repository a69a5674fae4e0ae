"""`fit judge` from end to end, on a tiny model that is built here and a task that it can learn."""

import pytest
import torch
from tokenizers import Tokenizer, pre_tokenizers, processors
from tokenizers.models import WordLevel
from transformers import (
    DebertaV2Config,
    DebertaV2ForSequenceClassification,
    PreTrainedTokenizerFast,
)
from typer.testing import CliRunner

from cache_service.cli.main import app
from cache_service.matching.export.adapters import Adapter
from cache_service.matching.models.encoders import Judge
from cache_service.matching.models.prepared import prepare
from cache_service.tuning.files import inputs
from cache_service.tuning.fit import adapter
from cache_service.tuning.fit.compare import Outcome, compare

THINGS = [f"{kind} {name}" for kind in ("red", "big", "old", "new", "wet") for name in "abcdefgh"]
TOPICS = [
    {
        "wordings": [f"{verb} {thing}" for verb in ("buy", "get", "order")],
        "traps": [{"wordings": [f"{verb} {thing}"]} for verb in ("sell", "return")],
    }
    for thing in THINGS
]
PAIRS = [
    (f"buy {thing}", f"{verb} {thing}", verb in ("get", "order"))
    for thing in THINGS
    for verb in ("get", "order", "sell", "return")
]
"""The verb alone decides these. Telling topics apart is beyond so small a model."""


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "buy", "get", "order", "sell", "return"]
    words += sorted({word for thing in THINGS for word in thing.split()})
    tokenizer = Tokenizer(WordLevel({word: at for at, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]", model_max_length=64
    ).save_pretrained(folder)
    torch.manual_seed(0)
    config = DebertaV2Config(
        vocab_size=len(words),
        hidden_size=32,
        pooler_hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        relative_attention=True,
        share_att_key=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        initializer_range=0.2,
        num_labels=1,
    )
    DebertaV2ForSequenceClassification(config).save_pretrained(folder)
    return folder


@pytest.fixture
def fit(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("CACHE_SERVICE_MODELS__JUDGE", str(tiny))
    # The tiny model knows none of the shipped sets' words.
    monkeypatch.setattr(inputs, "FITTED_ON", ())

    def _fit(file, out="new.safetensors", epochs=8):
        arguments = [file, "--out", tmp_path / out, "--epochs", epochs]
        return CliRunner().invoke(app, ["fit", "judge", *map(str, arguments)])

    return _fit


def test_a_fitted_judge_is_recommended_and_can_be_served(fit, jsonl, tiny, tmp_path):
    result = fit(jsonl(*PAIRS), epochs=16)
    assert result.exit_code == 0, result.output
    assert "Adopt it" in result.stdout
    assert not list(tmp_path.glob("*.checkpoint"))

    judge = Judge(prepare("judge", str(tiny), tmp_path / "models", tmp_path / "new.safetensors"))
    assert len(list(judge.opinions("buy red a", "get red a"))) == len(judge.combiner.weights) == 2
    assert judge.confidence("buy red a", "get red a") > 0.5
    assert judge.confidence("buy red a", "sell red a") < 0.5


def test_an_interrupted_fit_resumes_and_ends_the_same(fit, jsonl, tmp_path, monkeypatch):
    file, loss, seen = jsonl(*TOPICS), adapter._loss, []

    def counted(*arguments):
        seen.append(None)
        if len(seen) == stop:
            raise KeyboardInterrupt
        return loss(*arguments)

    monkeypatch.setattr(adapter, "_loss", counted)
    monkeypatch.setattr(adapter, "_CHECKPOINT_SECONDS", 0)
    stop = None
    assert fit(file, "whole", epochs=1).exit_code == 0
    batches, stop = len(seen), len(seen) + 4
    assert fit(file, "resumed", epochs=1).exit_code != 0
    assert fit(file, "resumed", epochs=1).exit_code == 0
    assert len(seen) == 2 * batches + 1
    whole, resumed = (Adapter.read(tmp_path / name).tensors for name in ("whole", "resumed"))
    torch.testing.assert_close(whole, resumed)


def test_too_little_data_is_refused(fit, jsonl):
    result = fit(jsonl(TOPICS[0], ("a", "b", 1)))
    assert result.exit_code == 2
    assert "too few unrelated questions" in result.stderr


@pytest.mark.parametrize(("improved", "adopt"), [(0, False), (1, False), (15, True)])
def test_adopting_takes_a_lead_that_is_not_luck(improved, adopt):
    outcomes = [Outcome(str(n), False, 0.5, 0.5) for n in range(30)]
    outcomes += [Outcome(str(n), True, 0.1, 0.9 if n < improved else 0.1) for n in range(30)]
    comparison = compare(outcomes)
    assert (comparison.current, comparison.fitted) == (0, improved / 30)
    assert comparison.adopt == adopt
