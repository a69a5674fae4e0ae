"""The judge on the way people write: wordings that must hit, beside traps that must not."""

import pytest

from cache_service import Question
from cache_service.matching.models.encoders import Judge
from cache_service.matching.policy import UNTUNED
from cache_service.settings.models import ModelSettings
from cache_service.wiring import Models, prepare_models
from tests.support import NEAR_MISS, PARAPHRASE, STORED

PASSWORD, HOURS = "How do I reset my password?", "What are your customer service hours?"
CANADA, STORY = (
    "Do you ship to Canada?",
    "My sister lives in Toronto and her birthday is coming up.",
)


@pytest.fixture(scope="module")
def first(models):
    prepared = prepare_models(ModelSettings(adapter="builtin:judge-1"))[1]
    return Models(models.embedder, Judge(prepared))


@pytest.mark.parametrize(
    ("stored", "asked", "served"),
    [
        (STORED, "How long does a refund take?", False),
        (STORED, "how long until i get a refund", False),
        (STORED, "How long do I have to get a refund?", True),
        (STORED, PARAPHRASE, True),
        ("退款的期限是多久？", "请问退款多久能到账呀", False),
        (PASSWORD, "forgot password", True),
        (PASSWORD, "forgot username", False),
        (HOURS, "when is customer service open", True),
        (HOURS, "support hours", True),
        ("怎么开发票？", "怎么开专票", False),
        ("怎么开发票？", "Hi，怎么开invoice？", True),
        (HOURS, "support number", False),
        (CANADA, f"{STORY} Do you ship to Canada?", True),
        (CANADA, f"{STORY} How long does shipping to Canada take?", False),
        ("怎么取消订阅？", "额 那个 怎么取消订阅啊", True),
        ("怎么取消订阅？", "额 那个 怎么恢复订阅啊", False),
    ],
)
async def test_a_wording_is_served_only_if_the_answer_fits(cache, stored, asked, served):
    assert (await cache.store(Question(stored, user="ann"), "answer", ttl=60)).entry_id
    result = await cache.lookup(Question(asked, user="ann"))
    assert result.hit == served, result


async def test_the_first_judge_can_be_chosen_and_has_its_own_thresholds(start, models, first):
    found = []
    for chosen in (models, first):
        async with start(chosen) as service:
            found.append(service.policies.thresholds(None))
            await service.cache.store(Question(STORED), "answer")
            hits = [(await service.cache.lookup(Question(q))).hit for q in (PARAPHRASE, NEAR_MISS)]
            assert hits == [True, False]
    assert found[0] != found[1]
    assert UNTUNED not in found
