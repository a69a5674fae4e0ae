"""Whether an answer repeats what its asker said of themselves, which a new question lacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import regex

from cache_service.core.text import fold_width
from cache_service.matching import lexicon
from cache_service.matching.kinds import features
from cache_service.matching.models.encoders import Floats

Embed = Callable[[str], Floats | None]

_EMAIL = regex.compile(r"(?<![\w.+-])([\w.+-]+)@[\w.-]+", regex.A)
_NUMBER = regex.compile(r"\d(?:[ ()-]{0,2}\d)+")
_BESIDE_NUMBER = regex.compile(
    r"\p{Han}{0,6}(?P<number>\d+)(?:[号號栋棟幢楼樓室弄]|(?: \p{Latin}+){1,3})"
)
_CODE = regex.compile(r"\b(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{3,}", regex.A)
_GREETING = "|".join(("hi", "hello", "hey", "dear", "thanks", "welcome", *lexicon.TITLES))
_ADDRESSED = regex.compile(
    rf"\b(?i:{_GREETING})[.,]? +(?P<greeted>\p{{Latin}}+)|(?P<greeted>\p{{Latin}}+),? ?[您你]好"
    r"|(?P<called>\p{Lu}\p{Latin}+)(?=[,!])"
    r"|(?<=^|, |\b(?i:yes|no|sure|you) )(?P<called>\p{Lu}\p{Latin}+)(?=[.?:]|\p{Han}|$)"
)
_ADDRESSED_IN_CHINESE = regex.compile(
    rf"(\p{{Han}})(?:{lexicon.CHINESE_TITLE}|[,]?[您你]好)|[小老阿](\p{{Han}})(?=[,!。您你])"
)
_OPENING_WORD = regex.compile(r"^(?![您你]好)(\p{Han}{2,3}?)(?:[,!]|[您你]好)")
_INTRODUCED = regex.compile(r"(?:我叫|我是|本人|名字[是叫]|姓名:?) ?(\p{Han}{2,3})")
_CLAUSE = regex.compile(r"(?:[^\n.!?;。！？；，,]|[.,](?=\S))+")
_EVERYDAY = 5.1
_LEAST_GAIN = 0.04
"""A remark on the asker is nearer to their question than to the bare one, by this much cosine."""
_END = 1_000
_CLAUSES = 3
"""Remarks on the asker open or close an answer, so this many are read at each end."""


def repeats_details(stored: str, answer: str, query: str) -> bool:
    """A name or a contact detail. Circumstances are for the fitted heads."""
    stored, query = fold_width(stored), fold_width(query)
    answer = fold_width(_excerpt(answer, stored, query))
    checks = _repeats_contact, _repeats_address, _repeats_name, _repeats_chinese_name
    return any(check(stored, answer, query) for check in checks)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a fitted head reads."""

    features: set[str]
    measures: Floats


def aside(stored: str, query: str, embed: Embed) -> Evidence | None:
    """What the stored question has and the new one lacks. It says whether to read the answer."""
    said, asked = embed(stored), embed(query)
    if said is None or asked is None:
        return None
    lengths = np.log([len(lexicon.words(text)) + 1 for text in (stored, query)]) / 2
    return Evidence(features(stored) - features(query), np.hstack([said - asked, lengths]))


def _excerpt(answer: str, stored: str, query: str) -> str:
    """A long answer's ends, and where it first has each word that only the stored question has."""
    if len(answer) <= 3 * _END:
        return answer
    lower, surplus = (
        answer.lower(),
        {*lexicon.words(stored.lower())} - {*lexicon.words(query.lower())},
    )
    places = [at for word in surplus if (at := lower.find(word, _END)) >= 0]
    return "\n".join([answer[:_END], *(answer[at - 40 : at + 60] for at in places), answer[-_END:]])


def end_clauses(answer: str) -> list[str]:
    ends = answer if len(answer) <= 2 * _END else f"{answer[:_END]}\n{answer[-_END:]}"
    # Any two addresses look alike to the embedder. `repeats_details` compares them exactly.
    ends = _EMAIL.sub(" ", ends)
    clauses = [c.strip()[:300] for c in _CLAUSE.findall(ends) if sum(map(str.isalpha, c)) > 1]
    return list(dict.fromkeys([*clauses[:_CLAUSES], *clauses[-_CLAUSES:]]))


def gains_of(stored: str, answer: str, query: str, embed: Embed) -> dict[str, float]:
    """How much nearer each end clause is to the stored question than to the new one."""
    said, asked = embed(stored), embed(query)
    if said is None or asked is None:
        return {}
    vectors = ((clause, embed(clause)) for clause in end_clauses(answer))
    return {clause: float(v @ (said - asked)) for clause, v in vectors if v is not None}


def likeliest_remark(stored: str, answer: str, query: str, embed: Embed) -> Evidence | None:
    gains = gains_of(stored, answer, query, embed)
    if max(gains.values(), default=0) < _LEAST_GAIN:
        return None
    clause = max(gains, key=gains.__getitem__)
    said, asked, remark = (np.asarray(embed(text)) for text in (stored, query, clause))
    rarity = [7 - (lexicon.frequency(word) or 3) for word in _repeated(stored, clause, query)]
    relevance = min(float(np.asarray(embed(other)) @ asked) for other in gains)
    measures = [
        6 * gains[clause],
        remark @ asked,
        relevance,
        said @ asked,
        max(rarity, default=0) / 2,
    ]
    return Evidence(features(" ".join(gains)), np.hstack([remark, measures], dtype=np.float32))


def _repeated(stored: str, answer: str, query: str) -> set[str]:
    said, asked = (set(lexicon.words(text.casefold())) for text in (stored, query))
    return {word for word in said - asked if _has_word(answer.casefold(), word)}


def _repeats_contact(stored: str, answer: str, query: str) -> bool:
    """A mailbox, a code, or a number or its last digits, however they are spaced."""
    stored, answer, query = stored.casefold(), answer.casefold(), query.casefold()
    boxes = [
        box
        for box in _EMAIL.findall(answer)
        if _has_word(stored, box) and not lexicon.frequency(box)
    ]
    tokens = [*_EMAIL.findall(stored), *boxes, *_CODE.findall(stored)]
    if any(_has_word(answer, token) and not _has_word(query, token) for token in tokens):
        return True
    answered = set(_numbers(answer))
    digits = " ".join(answered)
    return any(
        answered & {number, number[-3:]}
        or any(number[at : at + 4] in digits for at in range(len(number) - 3))
        for number in set(_numbers(stored)) - set(_numbers(query))
    )


def _repeats_address(stored: str, answer: str, query: str) -> bool:
    """An uncommon word from beside a number that the new question lacks: a street, or an estate."""
    for found in _BESIDE_NUMBER.finditer(stored):
        if found["number"] not in query:
            runs = [
                run[at : at + 3]
                for run in lexicon.HAN.findall(found[0])
                for at in range(len(run) - 2)
            ]
            words = [w for w in _repeated(found[0], answer, query) if w.isascii() and w.isalpha()]
            if any(
                run in answer and run not in query and not lexicon.frequency(run) for run in runs
            ):
                return True
            if any(lexicon.frequency(word) < 4 and word.title() in answer for word in words):
                return True
    return False


def _numbers(text: str) -> Iterator[str]:
    for number in _NUMBER.findall(text):
        yield "".join(filter(str.isdecimal, number))


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(regex.search(rf"(?<![a-z]){regex.escape(word)}(?![a-z])", text))


def _repeats_name(stored: str, answer: str, query: str) -> bool:
    asked = set(lexicon.words(lexicon.plain(query)))
    said = [word for word in lexicon.words(stored) if lexicon.plain(word) not in asked]
    surplus = {lexicon.plain(word) for word in said if word.isalpha()}
    gave_name = any(
        lexicon.is_name(word) and (word.istitle() or lexicon.frequency(word) < _EVERYDAY)
        for word in said
        if word.isascii() and lexicon.frequency(word) < 5.5
    )
    for found in _ADDRESSED.finditer(answer):
        word = found["greeted"] or found["called"]
        is_rare = lexicon.frequency(word) < (4.5 if found["greeted"] else 3)
        is_spelt_so = word in said and word.istitle() and lexicon.frequency(word) < 4.5
        if is_spelt_so or ((is_rare or lexicon.is_name(word)) and lexicon.plain(word) in surplus):
            return True
        # A nickname: Liz for Elizabeth.
        is_nickname = word[0].isupper() and (
            lexicon.is_given_name(word) or (is_rare and found["greeted"])
        )
        opens = not answer[: found.start("called")].strip() and lexicon.frequency(word) >= _EVERYDAY
        if gave_name and is_nickname and not opens and lexicon.plain(word) not in asked:
            return True
    capitalised = {lexicon.plain(word) for word in regex.findall(r"\p{Lu}\p{Latin}+", answer)}
    return any(
        _is_plainly_name(word, stored) for word in said if lexicon.plain(word) in capitalised
    )


def _is_plainly_name(word: str, stored: str) -> bool:
    has_own_capital = word.istitle() and bool(
        regex.search(rf"(?:[\w,] |['’-]){regex.escape(word)}", stored)
    )
    if has_own_capital:
        return lexicon.is_name(word) or not lexicon.frequency(word)
    return lexicon.is_given_name(word) and lexicon.frequency(word) < _EVERYDAY


def _repeats_chinese_name(stored: str, answer: str, query: str) -> bool:
    surnames = lexicon.chinese_surnames()
    for found in _ADDRESSED_IN_CHINESE.finditer(answer):
        char, before = found[1] or found[2], answer[max(0, found.start() - 1) : found.start()]
        is_name = char in surnames or before == char or (before and before + char in stored)
        if is_name and stored.count(char) > query.count(char):
            return True
    names = [
        word
        for word, tag in lexicon.tagged(stored, guess=True)
        if tag.startswith("nr") and word[0] in surnames and lexicon.frequency(word) < 3.5
    ]
    opening = [word for word in _OPENING_WORD.findall(answer) if word in stored]
    names += [word for word in opening if lexicon.frequency(word) < 4]
    parts = {
        part for name in (*names, *_INTRODUCED.findall(stored)) for part in (name[:2], name[1:])
    }
    return any(len(part) > 1 and part in answer and part not in query for part in parts)
