"""What an answer must pass before it is stored, or served in place of a stronger model's."""

import json
import unicodedata
from dataclasses import dataclass, field
from typing import NoReturn

import jsonschema_rs
import regex

from cache_service.core.reasons import Reason
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import MISSHAPEN, Json

# Chinese and Japanese put no spaces between words, so only these have edges to respect.
_LETTER = r"[\p{Latin}\p{Cyrillic}\p{Greek}]"
_NUMERAL = "[〇零一二两兩三四五六七八九十百千万萬亿億]"
_ESCAPE = regex.compile(r"\\(?:u....|.)")


@dataclass(frozen=True, slots=True, kw_only=True)
class Checks:
    required: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    schema: Json | None = None
    validator: "jsonschema_rs.Validator | None" = field(default=None, compare=False)

    def failure(self, api: Api, reply: Json) -> str | None:
        """The name of the first check that the reply fails. A tool call is not yet an answer."""
        try:
            unfit, texts = api.unfit(reply), api.texts(reply)
        except MISSHAPEN:
            return "incomplete"
        if unfit is Reason.TOOLS:
            return None
        if unfit is Reason.INCOMPLETE:
            return "incomplete"
        return next(filter(None, map(self.failure_of, texts)), None)

    def failure_of(self, text: str) -> str | None:
        try:
            value = json.loads(text, parse_constant=_not_json)
            if self.validator and not self.validator.is_valid(value):
                return "json_schema"
            # JSON may spell any character as an escape.
            plain = json.dumps(value, ensure_ascii=False)
            text += "\n" + _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), plain)
        except MISSHAPEN:
            if self.validator:
                return "json_schema"
        text = _folded(text)
        if not all(_says(text, fact, numerals=True) for fact in self.required):
            return "required"
        return "forbidden" if any(_says(text, phrase) for phrase in self.forbidden) else None


def _not_json(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _says(text: str, phrase: str, *, numerals: bool = False) -> bool:
    """A phrase does not count inside a word or a number: "30 days" is not in "130 days".

    `numerals` adds Chinese numbers. Their characters also make up words, so that would hide a
    forbidden 一定 in 周五一定.
    """
    phrase = _folded(phrase)
    before = _edge(phrase[:1], rf"(?<!{_LETTER})", r"(?<!\d[.,]?)")
    after = _edge(phrase[-1:], rf"(?!{_LETTER})", r"(?![.,]?\d)")
    if numerals and regex.match(_NUMERAL, phrase[:1]):
        before = f"(?<!{_NUMERAL})"
    if numerals and regex.match(_NUMERAL, phrase[-1:]):
        after = f"(?!{_NUMERAL})"
    return phrase in text and bool(regex.search(before + regex.escape(phrase) + after, text))


def _edge(char: str, of_word: str, of_number: str) -> str:
    return of_number if char.isdecimal() else of_word if regex.match(_LETTER, char) else ""
