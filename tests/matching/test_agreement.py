import json

import pytest

from cache_service.core.answers import said_in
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
    assert bool(agree(gist_of(a), gist_of(b))) is same


UNRELATED = [
    "Click Forgot password on the sign-in page.",
    "Refunds reach your bank within a week.",
    "Our warehouse ships parcels by courier.",
    "Gift cards never expire.",
    "Invoices are under Billing.",
    "Phone support opens at dawn.",
    "Holiday leave needs a manager's approval.",
    "Laptops carry a hardware warranty.",
    "Parking permits come from reception.",
    "Restart the router and modem.",
]
FOOTER = (
    " If you need further assistance, please contact our customer support team through the"
    " Help Center or live chat. Thank you for choosing Acme Bank!"
)


def langchain(text):
    metadata = {
        "model_name": "gpt-4o-mini",
        "model_provider": "openai",
        "system_fingerprint": "fp_abc",
        "service_tier": "default",
        "finish_reason": "stop",
        "logprobs": None,
    }
    message = {"content": text, "additional_kwargs": {"refusal": None}}
    info = {"finish_reason": "stop", "logprobs": None}
    return [
        {
            "text": text,
            "generation_info": info,
            "message": message | {"response_metadata": metadata},
        }
    ]


def thinking(text):
    return (
        "<think>Okay, the user is asking a question. Let me recall the relevant policy details."
        " I should provide a concise, helpful response and avoid unnecessary jargon.</think>" + text
    )


SHAPES = {
    "plain": lambda text: text,
    "langchain": langchain,
    "object": lambda text: {"answer": text, "sources": ["handbook.pdf"], "model": "gpt-4o"},
    "footer": lambda text: text + FOOTER,
    "thinking": thinking,
}


def agreeing(a, b):
    return agree(*(gist_of(said_in(json.dumps(x).encode())) for x in (a, b)))


@pytest.mark.parametrize("shape", SHAPES)
def test_unrelated_answers_disagree(shape):
    answers = [SHAPES[shape](text) for text in UNRELATED]
    assert not any(agreeing(a, b) for at, a in enumerate(answers) for b in answers[:at])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "other", ["Happy to help! " + REFUND, "Get a refund within 30 days of delivery."]
)
def test_rewordings_agree_in_any_shape(shape, other):
    assert agreeing(SHAPES[shape]("Sure thing. " + REFUND), SHAPES[shape](other))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Refunds take five business days.", "Refunds take ten business days."),
        ("退款会在三个工作日内到账。", "退款会在七个工作日内到账。"),
    ],
)
def test_numbers_in_words_disagree(a, b):
    assert not agreeing(a, b)
