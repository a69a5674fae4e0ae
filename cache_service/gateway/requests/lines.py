"""Finds the one question in a message that has greetings, thanks or a signature round it."""

from dataclasses import dataclass

import regex

from cache_service.gateway.requests import courtesies
from cache_service.matching import lexicon

_MAX_LINES = 16
_DASHES = regex.compile(r"[-–—_~]+\s*")
_ON_A_DEVICE = regex.compile(
    r"(?i)\b(?:apps?|download|install|phone|mobile|device)|下[载載]|安[装裝]|手[机機]|客[户戶]端"
)
"""The answer to such a question may follow the device that a footer names."""
_FOOTER = regex.compile(
    r"(?:sent (?:from|via|with|using)|get outlook for) (?:my )?((?:[\w-]+ ?){1,5})\.?"
    r"|(?:[发發]自|[来來]自|从|從|[获獲]取)(?:我的)? ?([\w ]{0,12}?"
    r"(?:phone|ipad|ios|android|手[机機]|[邮郵]箱|[邮郵]件))(?:[发發]送)?",
    regex.IGNORECASE,
)
_CONTACT = regex.compile(
    r"(?:(?:[a-z]|tel|phone|mobile|cell|fax|e-?mail|web|[电電][话話]|手[机機]|[邮郵]箱)[.:：] ?)?"
    r"(?:[\w.+-]+@[\w.-]+|(?:https?://|www\.)[\w.-]+/?|\+?[\d(][\d ().-]{6,20})",
    regex.IGNORECASE,
)
_EMPLOYER = regex.compile(
    r"(?=\p{Lu})(?:(?:\p{Lu}[\w.'-]*|of|and|at|[&|])[, ]*)*?"
    r"(?:Ltd|Limited|Inc|LLC|GmbH|PLC|Corp\w*|Co|Company|Group|Department|University|Manager"
    r"|Director|Engineer|Officer|Assistant|Analyst|Consultant|Coordinator|Head|Lead|Founder|C.O)\b"
    r"(?:[.,| ]+(?:\p{Lu}[\w.'-]*|of|and|at|&))*\.?"
    r"|(?![^我]*我)(?:\p{Han}{0,14}(?:公司|集[团團]|大[学學]|部|[经經]理"
    r"|[总總][监監]|主管|工程[师師])[ |]*)+"
)
_MAX_SIGNATURE_LINE = 80


@dataclass(frozen=True, slots=True)
class Trimmed:
    question: str
    details: tuple[str, ...]
    """The names, contact details and devices in the lines that were left out."""


def trim(message: str) -> Trimmed | None:
    """None unless exactly one line is more than a courtesy."""
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    if not 1 < len(lines) <= _MAX_LINES:
        return None
    details: list[str] = []
    at = 0
    while at < len(lines) and (names := courtesies.names_in_courtesy(lines[at])) is not None:
        details += names
        at += 1
    if at == len(lines) or (signed := _ending(lines[at + 1 :])) is None:
        return None
    if _ON_A_DEVICE.search(lines[at]) and any(map(_FOOTER.fullmatch, lines[at + 1 :])):
        return None
    # A greeting in Chinese may decide the language of the answer.
    if lexicon.HAN.search(message) and not lexicon.HAN.search(lines[at]):
        return None
    return Trimmed(lines[at], (*details, *signed))


def _ending(lines: list[str]) -> list[str] | None:
    """The details in the lines after a question, or None if one of them may bear on it."""
    details: list[str] = []
    may_sign = signed = False
    for line in lines:
        dashes = _DASHES.match(line)
        line = line[dashes.end() :] if dashes else line
        may_sign |= bool(dashes)
        if (names := courtesies.names_in_courtesy(line)) is not None:
            details += names
            may_sign, signed = may_sign or courtesies.closes(line), signed or bool(names)
        elif len(line) > _MAX_SIGNATURE_LINE:
            return None
        elif footer := _FOOTER.fullmatch(line):
            details.append(footer[1] or footer[2])
        elif may_sign and not signed and "?" not in line and courtesies.is_name(line):
            details.append(line)
            signed = True
        elif signed and _is_under_a_name(line):
            details.append(line)
        else:
            return None
    return details


def _is_under_a_name(line: str) -> bool:
    try:
        return all(
            _CONTACT.fullmatch(part) or _EMPLOYER.fullmatch(part, timeout=0.01)
            for part in regex.split(r" *[|·•] *", line)
        )
    except TimeoutError:
        return False
