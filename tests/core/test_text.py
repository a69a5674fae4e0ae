import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_service import InvalidInputError, Question
from cache_service.core.language import normalise_language
from cache_service.core.question import key_of
from cache_service.core.text import normalise


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("How do I  reset my password? ", "how do I reset my password"),
        ("退款要多久？", "退款要多久"),
        ("ＡＰＩ　ｋｅｙ", "API key"),
        ("cafe\u0301 hours", "caf\u00e9 hours."),
        ("Où est la gare ?", "Où est la gare"),
    ],
)
def test_the_exact_tier_ignores_surface(a, b):
    assert normalise(a) == normalise(b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("What is C?", "What is C++?"),
        ("1.5 mg", "15 mg"),
        ("derivative of x²", "derivative of x2"),
        ("5 mW in watts", "5 MW in watts"),
        ("Mb to kB", "mb to kB"),
        ("what is 5!", "what is 5"),
        ("explain git add .", "explain git add"),
        ("ls -r", "ls -R"),
        ("Mbar to pascal", "mbar to pascal"),
        ("  x = 1\ny = 2", "x = 1\ny = 2"),
        ('len("e\u0301")', 'len("\u00e9")'),
        ("turn ＡＢＣ into ABC", "turn ABC into ＡＢＣ"),
        ("if x:\n  y\nz", "if x:\n  y\n  z"),
        ('length of "a  b"', 'length of "a b"'),
    ],
)
def test_the_exact_tier_keeps_meaning(a, b):
    assert normalise(a) != normalise(b)


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        ("EN", "en"),
        ("en-US", "en"),
        ("en_us", "en"),
        ("zh", "zh"),
        ("zh-Hans-CN", "zh"),
        ("cmn", "zh"),
        ("zh-TW", "zh-Hant"),
        ("zh_hk", "zh-Hant"),
        ("sr-Latn", "sr-Latn"),
    ],
)
def test_language_tags(tag, expected):
    assert normalise_language(tag) == expected


@pytest.mark.parametrize("tag", ["english", "", "und", "中文", "zz", "en--", "e" * 100])
def test_bad_language_tags_are_refused(tag):
    with pytest.raises(InvalidInputError, match="language"):
        normalise_language(tag)


names = st.text('ab,"', min_size=1, max_size=3)
partitions = st.tuples(
    names, st.frozensets(names, max_size=2), st.none() | names, st.none() | names
)


@given(partitions, partitions)
def test_partitions_are_equal_only_when_every_field_is(one, other):
    def partition(tenant, scope, user, context):
        question = Question("q", tenant=tenant, scope=scope, user=user, context=context)
        return key_of(question, "en").partition

    assert (partition(*one) == partition(*other)) == (one == other)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"scope": "staff"}, "not one string"),
        ({"context": {1: "a"}}, "key that is not a string"),
        ({"context": {"a"}}, "not JSON"),
        ({"context": float("nan")}, "not finite"),
        ({"user": "\ud800"}, "surrogate"),
    ],
)
def test_python_callers_get_the_same_checks(fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Question("q", **fields)
