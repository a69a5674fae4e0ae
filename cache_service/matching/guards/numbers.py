"""The numbers in a question, whether written in digits or in words."""

import re
import unicodedata
import warnings
from collections import Counter
from decimal import Decimal

import cn2an
from text_to_num import alpha2digit

_SPELLED = {"de", "en", "es", "fr", "it", "nl", "pt"}
_DECIMAL_COMMA = {"de", "es", "fr", "it", "nl", "pt"}
_SCALES = {
    **dict.fromkeys(["百", "백"], 100),
    **dict.fromkeys(["k", "K", "thousand", "mil", "千", "천"], 1_000),
    **dict.fromkeys(["w", "万", "萬", "만"], 10_000),
    **dict.fromkeys(["million", "百万", "백만"], 10**6),
    **dict.fromkeys(["千万", "천만"], 10**7),
    **dict.fromkeys(["亿", "億", "억"], 10**8),
    "billion": 10**9,
}
_SCALE = "|".join(sorted(_SCALES, key=len, reverse=True))
# A dash is a minus after a space or a Han character, but not in a range such as 1月-3月.
_SIGN = r"(?<![^\s(=\u4e00-\u9fff])(?<!\d[年月日号点])[-−]"
_NUMBER = re.compile(rf"({_SIGN})?(\d+(?:[.,]\d+)*)(?::00)?(?: ?({_SCALE})(?![A-Za-z克米瓦卡]))?")
_BARE_POINT = re.compile(r"(?<![^\s($=-])\.(?=\d)")
_FRACTION = re.compile("[¼-¾⅐-⅞]")
_HAN_NUMERAL = re.compile("[零〇一二两兩三四五六七八九十百千]")
# cn2an reads Simplified only, and takes 两 for "two" only before a measure word that it knows.
_SIMPLIFIED_NUMERALS = str.maketrans("兩萬億點個張歲週時塊", "两万亿点个张岁周时块")

# cn2an warns of every word that only looks like a number, and quotes the user's text.
warnings.filterwarnings("ignore", module=r"cn2an\.")


def in_digits(text: str, language: str) -> str:
    """`text` with its number words turned into digits."""
    text = _FRACTION.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]), text)
    if _HAN_NUMERAL.search(text):
        text = cn2an.transform(text.translate(_SIMPLIFIED_NUMERALS))
    converted: str = alpha2digit(text, language if language in _SPELLED else "en", threshold=0)
    return converted


def numbers_in(text: str, language: str) -> Counter[str]:
    """The values written in digits. They stay text, so that versions 3.1 and 3.10 differ."""
    group = r"\." if language in _DECIMAL_COMMA else ","
    values = Counter[str]()
    for sign, digits, scale in _NUMBER.findall(_BARE_POINT.sub("0.", text)):
        if re.fullmatch(rf"[1-9]\d{{0,2}}({group}\d{{3}})+([.,]\d+)?", digits):
            digits = re.sub(group, "", digits)
        if language in _DECIMAL_COMMA and digits.count(",") == 1:
            digits = digits.replace(",", ".")
        *listed, last = (re.sub(r"^0(?=\d$)|\.00$", "", part) for part in digits.split(","))
        if scale and last.count(".") <= 1:
            last = f"{(Decimal(last) * _SCALES[scale]).normalize():f}"
        values.update([*listed, "-" + last if sign else last])
    return values
