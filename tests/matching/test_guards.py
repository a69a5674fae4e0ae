import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_service import Reason
from cache_service.matching.guards.vetoes import veto

NUMBER, UNIT = Reason.DIFFERENT_NUMBER, Reason.DIFFERENT_UNIT
DATE, IDENTIFIER = Reason.DIFFERENT_DATE, Reason.DIFFERENT_IDENTIFIER


@pytest.mark.parametrize(
    ("language", "question", "paraphrase", "trap", "reason"),
    [
        ("en", "fee for 25 seats", "fee for twenty-five seats", "fee for thirty seats", NUMBER),
        ("en", "fee for one bag", "fee for 1 bag", "fee for two bags", NUMBER),
        ("en", "tax on 10,000", "tax on 10k", "tax on 100,000", NUMBER),
        ("en", "new in Python 3.10", "Python 3.10 news", "new in Python 3.1", NUMBER),
        ("en", "is .5 mg safe", "is 0.5 mg safe", "is 5 mg safe", NUMBER),
        ("en", "2 rooms for 2 nights", "two rooms, two nights", "2 rooms for 5 nights", NUMBER),
        ("en", "what is ½ of 8", "what is 1/2 of 8", "what is ¼ of 8", NUMBER),
        ("zh", "温度-5度可以吗", "温度 -5 度行吗", "温度5度可以吗", NUMBER),
        ("zh", "3月5日营业吗", "三月五号开门吗", "5月3日营业吗", DATE),
        ("zh", "星期天营业吗", "周日开门吗", "星期一营业吗", DATE),
        ("en", "May I come in May?", "am I able to come in May", "May I come in June?", DATE),
        ("en", "open on Jan 5?", "open on January 5?", "open on Feb 5?", DATE),
        ("en", "open at 5 am?", "open at 5am", "open at 5 pm?", DATE),
        ("en", "is 5 mcg safe", "is 5 micrograms safe", "is 5 mg safe", UNIT),
        ("en", "5 km to miles", "5 kilometers to miles", "5 km to feet", UNIT),
        ("en", "where is seat 12A", "seat 12A location", "where is seat 12B", IDENTIFIER),
        ("en", "size of AB-123", "how big is AB-123", "size of CD-123", IDENTIFIER),
        ("en", "open /etc/Foo", "how to open /etc/Foo", "open /etc/foo", IDENTIFIER),
        ("en", "square of -5", "what is -5 squared", "square of 5", NUMBER),
        ("en", "what is 10/2", "10 / 2 = ?", "what is 2/10", NUMBER),
        ("en", "plot x²", "draw x²", "plot x³", NUMBER),
        ("de", "Zinsen auf 1.000 Euro", "Zinsen auf tausend Euro", "Zinsen auf 1,5 Euro", NUMBER),
        ("zh", "三十天内能退吗", "30天内能退吗", "十三天内能退吗", NUMBER),
        ("zh", "借3万利息多少", "问一下借30000利息多少", "借3千利息多少", NUMBER),
        ("zh-Hant", "兩個人多少錢", "2個人多少錢", "三個人多少錢", NUMBER),
        ("en", "is 5 kg allowed", "is five kilograms allowed", "is 5 lb allowed", UNIT),
        ("en", "5 mW in watts", "convert 5mW to watts", "5 MW in watts", UNIT),
        ("en", "is 100 Mbps fast", "is 100 mbps fast", "is 100 MBps fast", UNIT),
        ("en", "can I pay in EUR", "can I pay in euro", "can I pay in GBP", UNIT),
        ("zh", "3天能到吗", "三天能到吗", "3小时能到吗", UNIT),
        ("en", "open on Monday?", "open on Mondays?", "open on Tuesday?", DATE),
        ("fr", "météo en juin", "le temps en juin", "météo en juillet", DATE),
        ("zh", "周六营业吗", "星期六营业吗", "周日营业吗", DATE),
        ("en", "pointers in C++", "c++ pointers", "pointers in C", IDENTIFIER),
        ("en", "what does ls -r do", "explain ls -r", "what does ls -R do", IDENTIFIER),
        ("en", "use json.loads", "json.loads usage", "use json.load", IDENTIFIER),
        ("en", "fix error E404", "error e-404 fix", "fix error E405", IDENTIFIER),
        ("en", "meaning of a == b", "what is a==b", "meaning of a != b", IDENTIFIER),
        ("en", 'reverse "stop"', 'write "stop" backwards', 'reverse "spot"', IDENTIFIER),
        ("zh", "iPhone15怎么截图", "iphone 15如何截屏", "iPhone14怎么截图", IDENTIFIER),
    ],
)
def test_a_guard_vetoes_the_trap_and_not_the_paraphrase(
    language, question, paraphrase, trap, reason
):
    assert veto(question, paraphrase, language) is None
    assert veto(question, trap, language) is reason
    assert veto(trap, question, language) is reason


texts = st.text('0123456789.,:-−/ kK万千两十点分之半年月负三²٣𝟗aM+#"`', max_size=16) | st.text(
    max_size=16
)


@given(texts, texts, st.sampled_from(["en", "zh", "zh-Hant", "de", "ja", "ko", "tlh", "sr-Latn"]))
def test_guards_are_symmetric_and_never_veto_the_same_text(a, b, language):
    assert veto(a, a, language) is None
    assert veto(a, b, language) == veto(b, a, language)
