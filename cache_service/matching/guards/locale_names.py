"""The units, currencies, weekdays and months that a question names, from Unicode CLDR data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Literal

from babel import Locale, UnknownLocaleError
from babel.units import format_unit

_UNITS = {
    "length": "millimeter centimeter meter kilometer inch foot yard mile",
    "mass": "microgram milligram gram kilogram tonne ounce pound",
    "volume": "milliliter liter gallon pint quart cup teaspoon tablespoon",
    "duration": "millisecond second minute hour day week month year",
    "digital": "bit byte kilobit kilobyte megabit megabyte gigabit gigabyte terabyte",
    "power": "milliwatt watt kilowatt megawatt",
    "temperature": "celsius fahrenheit kelvin",
}
_CURRENCIES = "USD EUR GBP JPY CNY HKD TWD KRW AUD CAD CHF INR SGD BRL MXN".split()  # noqa: SIM905
_CURRENCY_SIGNS = {"€": "EUR", "£": "GBP", "₩": "KRW", "₹": "INR", "$": "USD"}
# What people write, and Babel has no accessor for.
_EVERYDAY_DATES = {
    **dict.fromkeys(["星期天", "礼拜天", "禮拜天", "周天"], "day 6"),
    **dict.fromkeys(["yesterday", "昨天"], "yesterday"),
    **dict.fromkeys(["today", "今天"], "today"),
    **dict.fromkeys(["tomorrow", "明天"], "tomorrow"),
    **dict.fromkeys(["am", "上午"], "am"),
    **dict.fromkeys(["pm", "下午"], "pm"),
}
_NOT_A_DATE = re.compile(r"^May\b|\bmay\b|(?<!\d)(?<!\d )\b[Aa]m\b")
_LETTER = "a-zà-ÿ"


@dataclass(frozen=True, slots=True)
class _Names:
    meanings: Mapping[str, str]
    pattern: re.Pattern[str]

    def find(self, text: str) -> frozenset[str]:
        return frozenset(self.meanings[match[1]] for match in self.pattern.finditer(text.lower()))


def _names(meanings: Mapping[str, str], before: str) -> _Names:
    longest_first = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
    after = f"(?:(?<![{_LETTER}])|(?![{_LETTER}]))"
    return _Names(meanings, re.compile(f"{before}({longest_first}){after}"))


def _locales(language: str) -> list[Locale]:
    """English, whose abbreviations are used everywhere, and then the language itself."""
    try:
        return [Locale("en"), Locale.parse(language, sep="-")]
    except (UnknownLocaleError, ValueError):
        return [Locale("en")]


@lru_cache(maxsize=64)
def _units(language: str, length: Literal["short", "long"]) -> _Names:
    meanings = {"mcg": "microgram", "lbs": "pound"} if length == "short" else {}
    for locale in _locales(language):
        for kind, units in _UNITS.items():
            for unit, count in product(units.split(), (1, 2)):
                form = format_unit(count, f"{kind}-{unit}", length, locale=locale)
                if form.startswith(str(count)):
                    meanings[form[1:].strip().lower()] = unit
    # Only after a number or "to", where "in", "m", "feet" or 天 are units and not ordinary words.
    return _names(meanings, before=r"(?:(?<=\d)[ -]?|(?<=\bto )(?=\w{4}))")


@lru_cache(maxsize=32)
def _currencies(language: str) -> _Names:
    meanings = {code.lower(): code for code in _CURRENCIES} | _CURRENCY_SIGNS
    for locale in _locales(language):
        meanings |= {locale.currencies.get(code, code).lower(): code for code in _CURRENCIES}
    return _names(meanings, before=f"(?<![{_LETTER}])")


@lru_cache(maxsize=32)
def _dates(language: str) -> _Names:
    meanings = dict(_EVERYDAY_DATES)
    for locale in _locales(language):
        days, months = locale.days["format"], locale.months["format"]
        meanings |= {name.lower(): f"day {day}" for day, name in days["wide"].items()}
        if locale.language == "zh":
            meanings |= {name: f"day {day}" for day, name in days["abbreviated"].items()}
            continue
        # Numbered months are left to the number guard.
        for width in ("wide", "abbreviated") if locale.language == "en" else ("wide",):
            names = months[width].items()
            meanings |= {name.lower(): f"month {n}" for n, name in names if name[0].isalpha()}
    return _names(meanings, before=f"(?<![{_LETTER}])")


def units_in(text: str, language: str) -> frozenset[str]:
    return _units(language, "long").find(text) | _units(language, "short").find(text)


def currencies_in(text: str, language: str) -> frozenset[str]:
    return _currencies(language).find(text)


def dates_in(text: str, language: str) -> frozenset[str]:
    return _dates(language).find(_NOT_A_DATE.sub(" ", text))
