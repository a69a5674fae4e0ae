"""Whether an answer uses something that was left out of its request's key, in any spelling."""

import regex
from anyascii import anyascii

from cache_service.core.request import Omitted
from cache_service.core.text import fold_width
from cache_service.matching import lexicon
from cache_service.matching.guards import echo

_MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|march|mar|apr(?:il)?|(?-i:May)(?! I)|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_DAY = "(?:mon|tues|wednes|thurs|fri|satur|sun)day|(?:星期|[周週]|[礼禮]拜)[一二三四五六日天]"
_NUMERAL = r"[\d〇零一二三四五六七八九十]"
_DATE = regex.compile(
    rf"(?<![a-z])(?:{_MONTHS}|{_DAY}|today|tonight|tomorrow|yesterday)(?![a-z])"
    r"|(?<!\d)(?:(?:19|20)\d\d(?:\d{4})?|\d\d?[/.-]\d\d?[/.-]\d\d|(?!24/7)\d\d?/\d\d?)(?!\d)"
    rf"|\b\d\d?(?:st|nd|rd|th)\b|{_NUMERAL}月|{_NUMERAL}[号號]|[今明昨后後][天日年]|本[周週月]",
    regex.IGNORECASE,
)
_TIME = regex.compile(
    rf"\d:\d\d|\d ?[ap]\.?m\b|o'clock|{_NUMERAL}[点點]|good (?:morning|afternoon|evening)"
    r"|(?:早上|[上中下]午|晚上)好|right now|currently|[现現]在",
    regex.IGNORECASE,
)
_TIMELESS = regex.compile(
    rf"(?:{_DAY}) ?(?:to|through|[-–到至]) ?(?:{_DAY})|(?:help|assist)[a-z ]{{0,20}} today",
    regex.IGNORECASE,
)
_CITES = regex.compile(
    r"[\[【(]\^?\d{1,3}(?:[\]】,]|\))|(?:source|document|doc|passage|chunk"
    r"|文[档檔]|[资資]料|片段|[来來]源)s?[:：]? ?#?\d"
    r"|(?:first|second|third|last) (?:source|document|passage)|第.[段条條篇]",
    regex.IGNORECASE,
)
_ADDRESSES = regex.compile(
    r"\b(?i:hi|hello|hey|dear|thanks|mrs?|ms|miss)[.,]? (?!I\b|Thanks|Yes|You|The|We|Our)\p{Lu}"
    r"|\p{Han}(?:先生|女士|小姐)|^\W*(?!亲|親)\p{L}{2,4},? ?[您你]好"
)
_TOKEN = regex.compile(r"\p{Han}+|[\p{L}\p{M}--\p{Han}]+|\d+", regex.V1)
_FUNCTION_WORD = 6.0
"""On the Zipf scale."""


def uses_omitted(omitted: Omitted, answer: str, question: str) -> bool:
    answer = fold_width(answer)
    if omitted.numbering and _CITES.search(answer):
        return True
    return any(_uses(fold_width(text), answer, question) for text in omitted.texts)


def _uses(text: str, answer: str, question: str) -> bool:
    # A date can be respelt, or counted from, so any date in the answer may come from it.
    for kind in (_DATE, _TIME):
        if kind.search(text) and kind.search(_TIMELESS.sub(" ", answer)):
            return True
    if _DATE.search(text) or _TIME.search(text):
        text = regex.sub(r"(?<![\w#])\d{1,4}(?:[-/.:T]\d{1,4})*(?:Z|st|nd|rd|th)?\b", " ", text)
        text = regex.sub(rf"{_NUMERAL}+[年月日号號点點分]", " ", text)
        text = _TIME.sub(" ", _DATE.sub(" ", text))
    if not (tokens := _TOKEN.findall(text)):
        return False
    # A name can be translated or shortened, so any form of address may come from it.
    if any(token[0].isupper() or lexicon.HAN.match(token) for token in tokens) and (
        _ADDRESSES.search(answer)
    ):
        return True
    said = _spellings(answer)
    words = [word for token in tokens for word in _telling(token)]
    return any(f" {_spellings(word).strip()} " in said for word in words) or (
        echo.repeats_details(f"I am {text}", answer, question) or _has_other_script(tokens, answer)
    )


def _telling(token: str) -> list[str]:
    if lexicon.HAN.match(token):
        return [token, *(word for word in lexicon.words(token) if len(word) > 1)]
    is_plain = token.islower() and lexicon.frequency(token) >= _FUNCTION_WORD
    return [] if is_plain or (len(token) == 1 and token.isalpha()) else [token]


def _spellings(text: str) -> str:
    """As lower-case ASCII words, so that Müller is Mueller and 張偉 is 张伟."""
    spaced = regex.sub(r"\p{Han}", r" \g<0> ", regex.sub(r"(?<=\d),(?=\d{3})", "", text))
    words = regex.findall(r"[a-z]+|\d+", anyascii(spaced).lower())
    return " " + regex.sub(r"(?<=[aou])e", "", " ".join(words)) + " "


def _has_other_script(tokens: list[str], answer: str) -> bool:
    """A Chinese name in pinyin, or the other way round, wherever the spaces fall."""
    syllables = _spellings(answer).split()
    runs = {"".join(syllables[at : at + n]) for n in (1, 2, 3) for at in range(len(syllables))}
    for token in tokens:
        own = _spellings(token).split()
        forms = {"".join(own), "".join(own[1:]) if len(own) > 2 else ""}
        if (token[0].isupper() or len(own) > 1) and any(len(f) > 3 and f in runs for f in forms):
            return True
    return False
