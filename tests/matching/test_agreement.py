import pytest

from cache_service.matching.agreement import agree, gist_of

REFUND = "Refunds are accepted within 30 days of delivery."


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        (REFUND, "Great question! You can get a refund up to 30 days after delivery.", True),
        (REFUND, REFUND.replace("30", "60"), False),
        (REFUND, REFUND.replace("are", "are not"), False),
        ("Great question! We ship to Canada.", "Great question! Passwords expire yearly.", False),
        ("签收后7天内可以申请退款。", "您好，退款需要在签收7天以内申请哦。", True),
        ("签收后7天内可以申请退款。", "您好，发票可以在订单页面下载哦。", False),
        ("30 days.", "30 days.", True),
        ("Yes.", "Yes.", False),
        ("Yes, you can.", "Yes, you can.", False),
        ("可以。", "可以。", False),
    ],
)
def test_answers_agree_when_they_say_the_same(a, b, same):
    assert agree(gist_of(a), gist_of(b)) is same
