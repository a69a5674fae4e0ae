"""Preparing and running models, including ones other than the defaults."""

import pytest

from cache_service import Question, Reason, SetupError
from cache_service.matching.models.encoders import Embedder
from cache_service.matching.models.prepared import prepare
from cache_service.settings.models import ModelSettings
from cache_service.wiring import Models
from tests.support import NEAR_MISS, PARAPHRASE, STORED, http_clients


def test_the_default_judge_has_its_adapter_and_is_symmetric(models):
    assert models.judge.manifest.adapted
    for other in (PARAPHRASE, NEAR_MISS):
        assert models.judge.confidence(STORED, other) == models.judge.confidence(other, STORED)


def test_the_judge_declines_a_difference_that_it_cannot_see(models):
    assert models.judge.confidence("What does 𓀀 mean?", "What does 𓀁 mean?") is None
    assert models.judge.confidence("What does 𓀀 mean?", "What is the meaning of 𓀀?") is not None


def test_the_short_deberta_pass_equals_the_stock_one():
    import torch
    from transformers import DebertaV2Config, DebertaV2ForSequenceClassification

    from cache_service.matching.export.deberta import ShortDeberta

    torch.manual_seed(0)
    config = DebertaV2Config(
        vocab_size=50,
        hidden_size=32,
        pooler_hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        relative_attention=True,
        share_att_key=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        norm_rel_ebd="layer_norm",
        initializer_range=0.5,
    )
    model = DebertaV2ForSequenceClassification(config).eval()
    tokens, mask = torch.randint(1, 50, (2, 20)), torch.ones(2, 20, dtype=torch.long)
    mask[1, 9:] = 0
    short, expected = ShortDeberta(model, window=24), model(tokens, mask).logits
    torch.testing.assert_close(short(tokens, mask), expected, atol=1e-4, rtol=1e-4)
    short.fold()
    torch.testing.assert_close(short(tokens, mask), expected, atol=1e-4, rtol=1e-4)


async def test_an_english_embedder_matches_chinese_exactly_only(start, models):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    english = Embedder(prepare("embedder", name, ModelSettings().cache_dir))
    async with start(Models(english, models.judge)) as service, http_clients(service) as connect:
        await service.cache.store(Question("如何退货"), "answer")
        await service.cache.store(Question(STORED), "answer")
        assert (await service.cache.lookup(Question("营业时间是几点"))).reason is Reason.EXACT_ONLY
        assert (await service.cache.lookup(Question("如何退货"))).hit
        assert (await service.cache.lookup(Question(PARAPHRASE))).candidates[0].query == STORED
        assert "cache-service tune" in (await connect().get("/readyz")).json()["warnings"][0]


def test_an_unreachable_hub_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(SetupError, match=r"(?s)acme/model.*HF_ENDPOINT.*models\.embedder"):
        prepare("embedder", "acme/model", tmp_path / "models")
    assert not [path for path in (tmp_path / "models").iterdir() if path.is_dir()]
