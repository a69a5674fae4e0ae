"""A same-sound typo is repaired, and a word that merely sounds like another is left alone."""

import pytest

from cache_service import Question
from cache_service.matching.homophones import respelt


@pytest.mark.parametrize(
    ("typed", "other", "read"),
    [
        ("发漂丢了能补吗", "发票丢了能补吗", "发票丢了能补吗"),
        ("蜜码忘了咋整", "如何重置密码", "密码忘了咋整"),
        ("信用咔愈期了", "信用卡逾期怎么办", "信用卡逾期了"),
    ],
)
def test_a_slip_is_read_as_the_word_in_the_other_question(typed, other, read):
    assert respelt(typed, other) == read
    assert respelt(other, typed) == other


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("油费能报销吗", "邮费能报销吗"),
        ("定金能退吗", "订金能退吗"),
        ("买票要手续费吗", "卖票要手续费吗"),
        ("售房要交什么税", "收房要交什么税"),
        ("怎么借车", "怎么接车"),
        ("他们能退吗", "她们能退吗"),
        ("张伟的电话", "张薇的电话"),
        ("How do I pay?", "How do I play?"),
    ],
)
def test_two_meanings_with_one_sound_stay_apart(one, other):
    assert (respelt(one, other), respelt(other, one)) == (one, other)


@pytest.mark.parametrize(
    ("stored", "asked", "served"),
    [
        ("发票丢了能补吗", "发漂丢了能补吗", True),
        ("发票丢了能补吗", "发漂丢了能报销吗", False),
        ("邮费能报销吗", "邮费能抱销吗", True),
        ("邮费能报销吗", "油费能报销吗", False),
    ],
)
async def test_a_typo_hits_and_its_twin_does_not(cache, stored, asked, served):
    await cache.store(Question(stored), "可以。")
    assert (await cache.lookup(Question(asked))).hit == served
