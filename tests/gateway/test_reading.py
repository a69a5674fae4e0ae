"""The rules that read a bot's request, each with a twin that must go the other way."""

import pytest
from pydantic import ValidationError

from cache_service.core.request import Omitted
from cache_service.gateway.requests import history, lines, passages
from cache_service.gateway.requests.history import Turn
from cache_service.gateway.requests.ignore import without_ignored
from cache_service.gateway.requests.templates import by_template
from cache_service.matching.guards.omitted import uses_omitted
from cache_service.settings.root import Settings

Q, ZH = "What is the deadline for a refund?", "退款的期限是多久？"
A, B = "Refunds are possible for 30 days.", "Exchanges are possible for 60 days."


@pytest.mark.parametrize(
    ("message", "details"),
    [
        (f"Hi,\n{Q}", ()),
        (f"{Q}\n\nSent from my iPhone", ("iPhone",)),
        (f"Hello team,\r\n\r\n{Q}\r\n\r\nThanks a lot,\r\nAnna", ("Anna",)),
        (f"Hi, I'm Omar.\n{Q}\nBest regards, Omar Haddad", ("Omar", "Omar Haddad")),
        (
            f"{Q}\n-- \nAnna Berg\nAcme Inc.\nanna@example.com",
            ("Anna Berg", "Acme Inc.", "anna@example.com"),
        ),
        (f"Good afternoon!\n{Q}\nThank you for your time.", ()),
        (f"你好，\n{ZH}\n谢谢！", ()),
        (f"Hi\n请问一下\n{ZH}\n感谢\n刘洋", ("刘洋",)),
        (f"{ZH}\n\n发自我的iPhone", ("iPhone",)),
    ],
)
def test_courtesies_are_taken_off(message, details):
    assert lines.trim(message) == lines.Trimmed(Q if Q in message else ZH, details)


@pytest.mark.parametrize(
    "message",
    [
        f"Hi,\n{Q}\nCan I call you?",
        f"Hi,\nIt was a sale item.\n{Q}",
        f"Hi from Canada,\n{Q}",
        f"I'm Canadian.\n{Q}",
        f"I'm Diabetic\n{Q}",
        f"Welcome to Enterprise Support!\n{Q}",
        "Where can I download the app?\n\nSent from my iPhone",
        f"我是老师\n{ZH}",
        f"{Q}\nThanks, in German please",
        f"{Q}\nThanks\nSale Items",
        f"{Q}\nGeorgia",
        f"{Q}\nThanks,\nAnna\nIt was refurbished",
        f"{Q}\n{{}}",
        f"{Q}\n30",
        f"你好\n{Q}",
        f"{ZH}\n谢谢\n高级版",
        f"你好，我是会员\n{ZH}",
        "Hi\nThanks",
    ],
)
def test_anything_else_is_not(message):
    assert lines.trim(message) is None


def _unrelated(*texts):
    turns = [Turn(at % 2 == 0, text) for at, text in enumerate(texts[:-1])]
    return history.unrelated_by_grammar(turns, texts[-1])


@pytest.mark.parametrize(
    ("texts", "is_apart"),
    [
        (("How do I sign in?", "With your email. Anything else?", Q), True),
        (("How do I sign in?", "Are you a member?", Q), False),
        (("How do I sign in?", "I see you are on the Pro plan.", Q), False),
        (("How do I sign in?", "By email.", "Is it possible to pay by card?"), True),
        (("How do I sign in?", "By email.", "Is it free?"), False),
        (("How do I sign in?", "By email.", "and for sale items?"), False),
        (("How do I sign in?", "By email.", "¿Y para los niños?"), False),
        (("I bought it refurbished.", "OK.", Q), False),
        (("How do I sign in? I live in Peru.", "By email.", Q), False),
        (("Reply in German.", "Gern.", Q), False),
        (("Is German an option?", "Ja.", Q), False),
        (("How do I sign in?", None, Q), False),
        (("怎么登录？", "用邮箱。", ZH), True),
        (("怎么登录？", "用邮箱。", "那换货呢？"), False),
        (("我是会员，怎么登录？", "用邮箱。", ZH), False),
        (("可以用日语吗？", "可以。", ZH), False),
    ],
)
def test_grammar_tells_when_history_bears(texts, is_apart):
    assert (_unrelated(*texts) is not None) is is_apart


def _keyed(pieces):
    return [piece if isinstance(piece, str) else piece.hashes for piece in pieces]


@pytest.mark.parametrize(
    "layout",
    [
        "Use the context to answer.\n\n{a}\n\n{b}\n\nQuestion: {q}\nHelpful Answer:",
        "You are an assistant.\nQuestion: {q} \nContext: {a}\n\n{b} \nAnswer:",
        "{a}\n{b}\n\nQuestion: {q}",
        "Context:\n- {a}\n- {b}\n\nUser question: {q}\n\nBe brief.",
        "Context:\n{a}\n---\n{b}\n\nQuestion:\n{q}",
        "<context>\n{a}\n\n{b}\n</context>\n<question>{q}</question>",
        '<documents>\n<document index="1">{a}</document>\n<document index="2">{b}</document>\n'
        "</documents>\n\nQuestion: {q}",
        "Sources:\n[1] {a}\n[2] {b}\n\nQ: {q}\nA:",
        "## Context\n{a}\n\n{b}\n\n## Question\n{q}",
        "{q}\n\nAnswer using the following information:\n{a}\n\n{b}",
        "【指令】根据已知信息回答问题。\n\n【已知信息】{a}\n\n{b}\n\n【问题】{q}\n",
        "<已知信息>{a}\n{b}</已知信息>\n<问题>{q}</问题>",
        "已知信息：\n{a}\n{b} \n\n根据上述已知信息，简洁地回答。 问题是：{q}",
        "参考资料：\n文档1：{a}\n文档2：{b}\n\n用户问题：{q}\n回答：",
    ],
)
def test_a_layout_gives_its_question_and_its_passages_in_any_order(layout):
    def read(a, b):
        found = passages.find_question(layout.format(a=a, b=b, q=Q))
        assert found.question == Q
        return _keyed([*found.before, *found.after])

    assert read(A, B) == read(B, A) != read(A, B.replace("60", "6"))


def test_a_question_inside_a_passage_is_not_the_user_s():
    assert passages.find_question(f"Context:\n{B}\nQuestion: {Q}\nAnswer: {A}\n\nSum up.") is None
    assert passages.find_question(f"Question: {Q}") is None


@pytest.mark.parametrize(
    "page",
    [
        "# Laptops\n\n{}\n\n# Phones\n\n{}",
        "Laptops.\n{}\n\nPhones.\n{}",
        "Laptops:\n{}\nPhones:\n{}",
    ],
)
def test_two_headings_cannot_trade_their_text(page):
    assert _keyed(passages.block_of(page.format(A, B))) != _keyed(
        passages.block_of(page.format(B, A))
    )


def test_a_template_must_fit_the_whole_text():
    templates = ["Notes:\n{passages}\n\nCustomer: {query}"]
    found = by_template(templates, f"Notes:\n{B}\n\n{A}\n\nCustomer: {Q}", with_query=True)
    assert (found.question, found.before[1].passages) == (Q, (B, A))
    assert by_template(templates, f"Shout.\nNotes:\n{A}\n\nCustomer: {Q}", with_query=True) is None


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"templates": ["{context} {query}"]}, "only placeholders"),
        ({"templates": ["{passages}{query}"]}, "some text between"),
        ({"templates": ["Notes"]}, "once each"),
        ({"ignore": ["("]}, "not a regular expression"),
    ],
)
def test_bad_settings_are_refused(table, message):
    for values in (
        {"proxy": table},
        {"tenants": {"a": table}},
        {"tenants": {"a": {"proxy": table}}},
    ):
        with pytest.raises(ValidationError, match=message):
            Settings(**values)


@pytest.mark.parametrize(
    ("ignored", "uses", "does_not"),
    [
        ("Today is 2026-03-05", "You have until April 4.", "It is 30 days. How can I help today?"),
        ("Today is 2026-03-05", "It's Thursday, so yes.", "We open Monday to Friday, for 5 hours."),
        ("Today is 2026-03-05", "截止到三月五日。", "30天内可以退款。"),
        ("Customer: Elizabeth", "Sure, Liz! 30 days.", "Any customer has 30 days."),
        ("Customer: Müller", "For the MUELLER account, 30 days.", "You have 30 days."),
        ("Customer: 张伟", "張偉，期限是30天。", "您好，期限是30天。"),
        ("Customer: 张伟", "For Zhang Wei it is 30 days.", "Hello! It is 30 days."),
        ("Customer: 张伟", "张先生，期限是30天。", "期限是30天。"),
        ("Plan gold", "On Gold you have 60 days.", "On any plan you have 30 days."),
    ],
)
def test_an_ignored_part_is_found_in_any_spelling(ignored, uses, does_not):
    patterns = [r"Today is \S+", r"Customer: \w+", "Plan (gold|silver)"]
    omitted = Omitted(texts=tuple(without_ignored(patterns, f"Be brief. {ignored}")[1]))
    assert uses_omitted(omitted, uses, Q)
    assert not uses_omitted(omitted, does_not, Q)


def test_a_pattern_that_runs_out_of_time_ignores_nothing():
    text = "a" * 50_000 + "!"
    assert without_ignored([r"(a|aa)+$"], text) == (text, [])
