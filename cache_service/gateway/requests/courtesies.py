"""Recognises greetings, thanks and names, in English and Chinese.

A sentence is a courtesy if it has a set phrase and otherwise only filler words or a name. Any other
word might be a condition, so the sentence then counts as content.
"""

from functools import cache

import regex
from babel import Locale

from cache_service.core.text import fold_width
from cache_service.matching import lexicon

MAX_CHARS = 300

_OPENING = (
    r"h+i+(?:ya)?|h[ae]llo+|he+y+a?|howdy|yo|dear|greetings|(?:good )?(?:morning|afternoon|evening)"
    r"|good day|to whom it may concern|welcome(?: back)?(?: to)?"
    r"|[您你]们?好|大家好|哈[喽啰囉罗]|嗨|喂|(?:早上|上午|中午|下午|晚上)好|早安?|[尊敬亲親][敬爱愛]的"
    r"|(?:各位|老[师師]|客服)好|[亲親]+|[欢歡]迎(?:光[临臨]|[来來]到|使用|回[来來])?"
)
_CLOSING = (
    r"thank(?:s| you| u)?(?: for (?:contacting|choosing|reaching out(?: to)?))?|thankyou|thanx|thx"
    r"|tks|tia|ty|ta|cheers|regards|rgds|br|sincerely|faithfully|respectfully|cordially|warmly"
    r"|best wishes|all the best|^(?:best|yours(?: truly)?)\b(?! \p{Ll})|take care|(?:good)?bye"
    r"|[谢謝]{1,2}|[多感][谢謝]|感激(?:不[尽盡])?|辛苦|麻[烦煩]|拜[托託]|有[劳勞]|此致|敬[礼禮上]|再[见見]"
    r"|[顺順][颂頌祝]商[祺安]|祝(?:[您你]|工作|生活|生意|一切|周末|好|[顺順]利|愉快|[兴興]隆)+"
)
_INTRODUCTION = r"my name is|(?:i'?m|i am|this is)(?= (?-i:\p{Lu}))|我[叫是]"
_PHRASE = (
    r"appreciated?|grateful|(?:i )?hope (?:this|you|your|all|every\w+)(?: \w+){0,4} (?:well|good)"
    r"|how are (?:you|things)|how'?s it going|(?:any|some)(?:one|body) (?:there|here)"
    r"|are you there|have an? (?:nice|good|great|lovely|wonderful) (?:day|one|evening|weekend)"
    r"|look(?:ing)? forward|(?:sorry|apologies)(?: to (?:bother|trouble)| for \w+ing)?|excuse me"
    r"|(?:i (?:have|had|'ve got|got) )?(?:an?|one|quick|another|more) question|let me know"
    r"|(?:please|pls|can you|could you|i need(?: some)?) (?:help|advise)|ok(?:ay)?|got it|i see"
    r"|great|perfect|cool|alright|you'?re welcome|no problem|my pleasure"
    r"|(?:happy|glad|here) to help"
    r"|(?:how|what) (?:can|may) i (?:help|assist|do)"
    r"|what (?:would you like|do you need)(?: to know)?"
    r"|ask me anything"
    r"|(?:is there )?anything (?:else(?: i can (?:help|do))?|i can help)|nice to meet"
    r"|(?:i'?m|i am) (?:doing )?(?:fine|good|well)"
    r"|(?:your|an?|the) (?:(?:virtual|ai|support|digital) ){0,2}assistant"
    r"|在[吗嗎么麼不]在?|有人在?[吗嗎]|打[扰擾]|不好意思|抱歉|[请請][问問教]|咨[询詢]|諮詢|[问問](?:一?下|[个個])"
    r"|有[个個][问問][题題]|盼[复覆復]|(?:期待|等待|[静靜]候)|好的|好[嘞滴]|嗯+|明白|收到|知道了|不客[气氣]"
    r"|有什[么麼](?:可以|能|需要)[帮幫为為]|需要什[么麼][帮幫]助|很高[兴興]|[还還]有(?:其他|[别別]的|什[么麼])"
    r"|(?:智能|在[线線])(?:客服|助手)"
)
_FILLER = (
    "a again advance all and any anyone be can customer do everybody everyone folks for friend "
    "friends from guys hearing help helps i in is it just kind kindest kindly lot lots madam many "
    "me much oh or please really reply response service sir sirs so soon support team that that's "
    "the there this time to today us very warm warmest will with would you your yours assistance "
    "best million"
)
_FILLER_ZH = (
    "非常|十分|[万萬]分|提前|先|[您你][们們]?|我|的|了|啦|呀|啊|哈|哦|呢|[吗嗎]|哟|想|再|一下|下|一?[个個]|小|"
    "[问問][题題]|各位|大家|客服|老[师師板闆]|[团團][队隊]|人[员員]|[帮幫][助忙到]?|解答|回[复覆復]|答[复覆]|"
    "耐心|[为為]|服[务務]|做|需要|可以|[还還]|今天|[见見]到"
)


def _words(alternatives: str) -> str:
    return rf"(?:(?<![a-z'])|(?=\p{{Han}}))(?:{alternatives})(?:(?![a-z'])|(?<=\p{{Han}}))"


_SET_PHRASE = regex.compile(
    _words(f"{_PHRASE}|{_OPENING}|{_CLOSING}|{_INTRODUCTION}"), regex.IGNORECASE | regex.POSIX
)
_FILLERS = regex.compile(
    _words(f"{'|'.join(_FILLER.split())}|{_FILLER_ZH}"), regex.IGNORECASE | regex.POSIX
)
_TAKES_NAME = regex.compile(_words(f"{_OPENING}|{_CLOSING}|{_INTRODUCTION}"), regex.IGNORECASE)
_SAYS_WHO = regex.compile(r"\b(?i:i'?m|i am|this is) \p{Lu}|我是")
_CLOSES = regex.compile(_words(_CLOSING), regex.IGNORECASE)
_SENTENCE = regex.compile(r"(?<=[!?。\n]|(?<!\b(?:Mrs?|Ms|Dr|\p{Lu}))\.(?=\s))")
_WORD = regex.compile(r"\p{Han}+|[\p{L}\p{M}\p{N}'--\p{Han}]+", regex.V1)
_CODE = regex.compile(r"[`{}\[\]<>=|\\\"“「]")
_CHINESE_NAME = regex.compile(rf"[小老阿]\p{{Han}}|\p{{Han}}{{1,3}}(?:{lexicon.CHINESE_TITLE})")
_RARE = 3.5
"""On the Zipf scale. A capitalised word that is rarer than this is taken for a name."""


def sentences(text: str) -> list[str]:
    plain = fold_width(text).replace("’", "'")
    return [part.strip() for part in _SENTENCE.split(plain) if part.strip()]


def names_in_courtesy(text: str) -> list[str] | None:
    """The names in a text that is only courtesies, or None if it says anything else."""
    if len(text) > MAX_CHARS or _CODE.search(text):
        return None
    names = []
    for sentence in sentences(text):
        rest, phrases = _SET_PHRASE.subn(" ", sentence)
        if not phrases and _WORD.search(sentence):
            return None
        words = _WORD.findall(_FILLERS.sub(" ", rest))
        # "I'm Diabetic" and 我是老师 are conditions, so here a word must be known as a name.
        if _SAYS_WHO.search(sentence) and not (words and _is_known_name(" ".join(words))):
            return None
        if words:
            is_named = is_name(" ".join(words))
            is_object = regex.search(rf"\b(?i:for|with|in|from) {words[0]}", sentence)
            if is_object or not (is_named and _TAKES_NAME.search(sentence)):
                return None
            names.append(" ".join(words))
    return names


def closes(text: str) -> bool:
    """Whether a name may be signed below it."""
    return bool(_CLOSES.search(fold_width(text).strip()))


def is_name(text: str) -> bool:
    words = [word for word in _WORD.findall(text) if word.casefold() not in lexicon.TITLES]
    if not 0 < len(words) <= 4 or not all(word.replace("'", "").isalpha() for word in words):
        return False
    if names_language(text) or text in _countries():
        return False
    first = words[0]
    if lexicon.HAN.match(first):
        return len(words) == 1 and _is_chinese_name(first)
    if not all(word[0].isupper() or lexicon.is_name(word) for word in words):
        return False
    is_rare = first.istitle() and lexicon.frequency(first) < _RARE
    return lexicon.is_given_name(first) or is_rare or len(first) == 1 or _has_title(text)


def _is_known_name(text: str) -> bool:
    first = _WORD.findall(text)[0]
    return bool(lexicon.HAN.match(first)) or lexicon.is_given_name(first) or _has_title(text)


def _has_title(text: str) -> bool:
    return _WORD.findall(text)[0].casefold() in lexicon.TITLES


def _is_chinese_name(word: str) -> bool:
    if _CHINESE_NAME.fullmatch(word):
        return word.lstrip("小老阿")[:1] in lexicon.chinese_surnames()
    surnames = lexicon.chinese_surnames()
    if not 2 <= len(word) <= 3 or not (word[0] in surnames or word[:2] in surnames):
        return False
    # Many words begin with a surname, as 高级版 does, so the dictionary must not know it as one.
    return all(
        len(part) == 1 or tag.startswith("nr") for part, tag in lexicon.tagged(word, guess=False)
    )


def names_language(text: str) -> bool:
    """To name a language is to ask for it, or may be."""
    return bool(_languages().search(text))


@cache
def _languages() -> regex.Pattern[str]:
    tags = (*lexicon.LANGUAGES, "ko", "ar", "hi", "yue")
    english, *chinese = (
        [Locale.parse(locale).languages[tag] for tag in tags]
        for locale in ("en", "zh_Hans", "zh_Hant")
    )
    stems = "|".join({name[:-1] for names in chinese for name in names})
    names = "|".join([*english, "mandarin"])
    return regex.compile(rf"\b(?:{names})\b|(?:{stems})[文语語]|[简簡繁][体體]", regex.IGNORECASE)


@cache
def _countries() -> frozenset[str]:
    return frozenset(name for tag in ("en", "zh") for name in Locale(tag).territories.values())
