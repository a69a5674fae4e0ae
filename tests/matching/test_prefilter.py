import pytest

from cache_service import Question, Reason
from cache_service.matching.prefilter import is_promising


@pytest.mark.parametrize(
    ("stored", "reworded", "unrelated"),
    [
        ("How do I cancel my subscription?", "SUBSCRIPTION cancelling", "Where's the lift?"),
        ("怎么取消订阅", "订阅如何取消", "电梯在哪里"),
        ("구독을 취소하는 방법", "구독 취소 방법", "엘리베이터 위치"),
    ],
)
def test_a_far_neighbour_needs_shared_spelling_or_a_lead(stored, reworded, unrelated):
    assert is_promising(stored, reworded, cosine=0.45, lead=0)
    assert not is_promising(stored, unrelated, cosine=0.45, lead=0)
    assert is_promising(stored, unrelated, cosine=0.45, lead=0.25)
    assert is_promising(stored, unrelated, cosine=0.6, lead=-0.3)


def test_text_with_no_letters_shares_nothing():
    assert not is_promising("?!", "?!…", cosine=0.4, lead=0)


async def test_a_question_on_another_subject_is_not_judged(cache):
    await cache.store(Question("What is the deadline for a refund?"), "30 days.")
    far = await cache.lookup(Question("Do you sell gift cards?"))
    assert (far.reason, far.candidates[0].confidence) == (Reason.NO_CANDIDATE, None)
    near = await cache.lookup(Question("How long do I have to get my money back?"))
    assert near.candidates[0].confidence is not None
