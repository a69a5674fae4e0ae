"""What libraries know of words: how common they are, in which language, and which are names."""

import unicodedata
from collections.abc import Mapping
from functools import cache
from importlib import import_module

import regex

from cache_service.core.text import fold_width

LANGUAGES = "en es fr de pt it nl pl tr id vi sv da fi cs ro hu fil ru uk zh ja".split()  # noqa: SIM905
_NAME_LOCALES = ("en", "en_US", "en_GB", "en_IE", "en_IN", "de_DE", "es_ES", "fr_FR", "it_IT")
_RAREST = 3.0
"""On the Zipf scale, where 3 is once in a million words and 6 once in a thousand."""
_COMMON = 3.7
"""The same for languages other than English and Chinese, to save memory."""

CHINESE_TITLE = (
    "先生|女士|小姐|老[师師板闆]|同[学學志]|[经經]理|主任|教授|博士|[律医醫][师師生]|[师師]傅|"
    "阿姨|叔|奶奶|爷爷|[大老小]?[哥姐]|[总總]|大夫|工(?=[,，])"
)
TITLES = ("mr", "mrs", "ms", "miss", "dr", "prof")
HAN = regex.compile(r"\p{Han}+")
_WORD = regex.compile(r"\p{Han}+|[\p{L}\p{M}--\p{Han}]+|\d+", regex.V1)


def words(text: str) -> list[str]:
    """In their own letter case. Chinese is split by dictionary."""
    import rjieba

    runs = _WORD.findall(fold_width(text))
    return [word for run in runs for word in (rjieba.cut(run, False) if HAN.match(run) else [run])]


def tagged(text: str, *, guess: bool) -> list[tuple[str, str]]:
    """Chinese words and their parts of speech: `nr` is a person. `guess` adds unknown words."""
    import rjieba

    return list(rjieba.tag(text, guess))


def plain(text: str) -> str:
    """Without letter case or accents."""
    return regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFKD", text.casefold()))


@cache
def frequencies(language: str) -> Mapping[str, float]:
    """The Zipf frequency of each of a language's common words."""
    import wordfreq

    least = _RAREST if language in ("en", "zh") else _COMMON
    bands = wordfreq.read_cBpack(wordfreq.available_languages("small")[language])
    zipfs = ((round(9 - number / 100, 2), band) for number, band in enumerate(bands))
    return {word: zipf for zipf, band in zipfs if zipf >= least for word in band}


def frequency(word: str) -> float:
    """In English or Chinese, and 0 for a rare word."""
    return frequencies("zh" if HAN.match(word) else "en").get(word.casefold(), 0.0)


@cache
def _latin_names(part: str) -> frozenset[str]:
    return frozenset(plain(name) for locale in _NAME_LOCALES for name in _names(locale, part))


def is_given_name(word: str) -> bool:
    return plain(word) in _latin_names("first_names")


def is_name(word: str) -> bool:
    """Many everyday words are names too."""
    return is_given_name(word) or plain(word) in _latin_names("last_names")


@cache
def chinese_surnames() -> frozenset[str]:
    return frozenset(_names("zh_CN", "last_names")) | frozenset(_names("zh_TW", "last_names"))


def _names(locale: str, part: str) -> list[str]:
    return list(getattr(import_module(f"faker.providers.person.{locale}").Provider, part))


def load_lexicon() -> None:
    """About a second, once."""
    words("预热")
    is_name("?")
    chinese_surnames()
    for language in LANGUAGES:
        frequencies(language)
