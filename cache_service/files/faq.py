"""Reads an FAQ as people keep it: wordings in further columns, in one cell, or in repeated rows."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from cache_service.core import limits
from cache_service.core.errors import InvalidInputError
from cache_service.core.question import digest
from cache_service.core.text import normalise
from cache_service.files.tables import Columns, NoHeaderError, Row, fold, parse_table

_ALIASES = {
    "query": "question questions q faq faqquestion standardquestion mainquestion userquestion "
    "customerquestion 问题 問題 问 "
    "标准问 标准问题 标准问法 標準問題 常见问题 常見問題 用户问题 提问",
    "answer": "a answers response reply faqanswer standardanswer answertext "
    "答案 答 回答 回复 回覆 答复 解答 标准答案 標準答案 标准回复 回复内容 答案内容",
    "language": "lang locale 语言 語言",
    "scope": "scopes 权限 權限",
    "user": "userid 用户",
    "context": "",
    "documents": "",
    "collections": "collection",
    "ttl": "",
}
_ASKED = "(?:question|query|queries|wording|phrasing|phrase)s?"
_WORDINGS = re.compile(
    rf"(?:alt|alternative|alternate|similar|other|further|extra|additional|more){_ASKED}"
    rf"|(?:{_ASKED})?(?:wording|phrasing|paraphrase|variant|variation|alternative|alt)s?"
    r"|utterances?|synonyms?|alias(?:es)?|alsoasked(?:as)?|otherwaystoask"
    r"|(?:相似|类似|類似|扩展|擴展|同义|同義|其他|其它)(?:[问問][题題法句]?|[说說]法)|[问問]法"
)
_NOTE = re.compile(r"\([^()]*\)")
_NUMBER = re.compile(r"(?:\d+|[一二三四五六七八九十]+)$")
_BULLET = re.compile(r"^(?:[-*•·]\s+|\d{1,3}(?:[.)]\s+|[、）]))")
_SEPARATORS = ("\n", "[|｜]+|##", "[;；]")
"""The first that a cell has is its separator, so a wording on its own line may hold the others."""
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:REF|VALUE|NUM|NULL|DIV/0)!)")
_ONE, _MANY, _UNUSED = "wording ", "wordings ", "unused "


@dataclass(slots=True)
class Item:
    """One answer, with every question for it."""

    where: str
    query: str
    answer: str | None
    fields: dict[str, Any]
    """Those of a store: `scope`, `user`, `language`, `context`, `documents` and so on."""
    wordings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Faq:
    items: list[Item]
    unused: list[str]
    """The columns that hold something and were not read. The user should be told."""


def read_faq(name: str, data: bytes, encoding: str = "utf-8", *, answered: bool = True) -> Faq:
    """`name` is the file's. Unless `answered`, a question may lack its answer.

    Raises InvalidInputError, which names the row.
    """
    try:
        rows = parse_table(name, data, _FaqColumns(_ALIASES, ("query", "answer")), encoding)
    except NoHeaderError:
        if answered:
            raise
        rows = parse_table(name, data, _FaqColumns(_ALIASES, ("query",)), encoding)
    items = _by_answer(_by_question(rows))
    _check(items, answered=answered)
    unused = (key for row in rows for key in row.cells if key.startswith(_UNUSED))
    return Faq(items, [key.removeprefix(_UNUSED) for key in dict.fromkeys(unused)])


def _heading(name: object) -> tuple[str, bool]:
    """A header without any note in brackets, and whether it ended in a number."""
    plain = fold(_NOTE.sub("", unicodedata.normalize("NFKC", str(name or "")[:200])))
    return _NUMBER.sub("", plain), bool(_NUMBER.search(plain))


class _FaqColumns(Columns):
    def matches(self, names: Sequence[object]) -> dict[str, list[int]]:
        headings = [*map(_heading, names)]
        found = super().matches(["" if numbered else text for text, numbered in headings])
        # "Question 1", "Question 2": the first is the question, and the rest are its wordings.
        if "query" not in found and (every := super().matches([h for h, _ in headings])):
            found |= {"query": every["query"][:1]} if "query" in every else {}
        return found

    def locate(self, names: Sequence[object], where: str) -> dict[str, int]:
        positions = super().locate(names, where)
        taken, kind = set(positions.values()), _UNUSED
        for place, name in enumerate(names):
            text, numbered = _heading(name)
            if place in taken:
                kind = _UNUSED
                continue
            if _WORDINGS.fullmatch(text) or (numbered and super().matches([text]).get("query")):
                kind = _ONE if numbered else _MANY
            elif text:
                kind = _UNUSED
                # Ignoring it would put a restricted answer where anyone gets it.
                if meant := get_close_matches(text, ("scope", "user"), 1, 0.75):
                    raise InvalidInputError(
                        where, f"has the column {name!r}; name it {meant[0]!r}, or remove it"
                    )
            label = str(name).strip()[:60] if text and kind == _UNUSED else f"column {place + 1}"
            positions[kind + label] = place
        return positions


def _text(row: Row, column: str) -> str | None:
    cell = row.cells.get(column)
    if cell is None:
        return None
    # A date or a percentage is held as another number than the one that the sheet shows.
    if type(cell) not in (str, int) or _SPREADSHEET_ERROR.fullmatch(str(cell)):
        raise InvalidInputError(
            row.where,
            f"has {str(cell)[:40]!r} as its {column}; format the cell as text and retype it",
        )
    return str(cell).strip()


def _split(text: str, separators: Sequence[str] = _SEPARATORS) -> list[str]:
    with suppress(ValueError, RecursionError):
        if text.startswith("[") and all(isinstance(item, str) for item in json.loads(text)):
            return [item for item in json.loads(text) if item.strip()]
    for separator in separators:
        if len(pieces := re.split(separator, text)) > 1:
            return [_BULLET.sub("", piece.strip()) for piece in pieces if piece.strip()]
    return [text]


def _questions(row: Row) -> list[str]:
    """The question's own cell is a list only if each of its parts ends in a question mark."""
    if (text := _text(row, "query")) is None:
        return []
    parts = _split(text, _SEPARATORS[:2])
    return parts if parts and all(part.endswith(("?", "？")) for part in parts) else [text]


def _wordings(row: Row) -> list[str]:
    return [
        wording
        for column in row.cells
        if column.startswith((_ONE, _MANY))
        for wording in _split(
            _text(row, column) or "", _SEPARATORS if column.startswith(_MANY) else _SEPARATORS[:1]
        )
    ]


def _fields(row: Row) -> dict[str, Any]:
    names = _ALIASES.keys() - {"query", "answer", "ttl"}
    fields: dict[str, Any] = {name: text for name in sorted(names) if (text := _text(row, name))}
    if "language" in fields:
        fields["language"] = unicodedata.normalize("NFKC", fields["language"]).lower().rstrip(".")
    for name in fields.keys() & {"scope", "collections"}:
        fields[name] = sorted(_split(fields[name]))
    if "documents" in fields:
        cited = [item.partition("=") for item in _split(fields["documents"])]
        if not all(name.strip() and version.strip() for name, _, version in cited):
            raise InvalidInputError(row.where, "must give its documents as ID=VERSION; ID=VERSION")
        fields["documents"] = {name.strip(): version.strip() for name, _, version in cited}
    if "ttl" in row.cells:
        fields["ttl"] = _seconds(row)
    return fields


def _seconds(row: Row) -> float:
    text = str(row.cells["ttl"]).strip()
    with suppress(ValueError):
        # 3.600 could be either of two numbers.
        if not re.search(r"[.,]\d{3}$", text) and 0 < float(text) <= limits.MAX_TTL:
            return float(text)
    raise InvalidInputError(row.where, f"has the ttl {text[:40]!r}; write seconds, such as 86400")


def _by_question(rows: Sequence[Row]) -> list[Item]:
    """A row continues the one above if it has only wordings, or the same question and no answer."""
    items: list[Item] = []
    for row in rows:
        asked, answer, fields = _questions(row), _text(row, "answer"), _fields(row)
        wordings, above = [*asked[1:], *_wordings(row)], items[-1] if items else None
        if (
            above
            and asked[:1] in ([], [above.query])
            and answer in (None, above.answer)
            and _is_within(fields, above.fields, whole=bool(asked and answer))
        ):
            above.wordings += wordings
        elif asked:
            items.append(Item(row.where, asked[0], answer, fields, wordings))
        elif answer or wordings:
            raise InvalidInputError(row.where, "has no question; write one, or remove the row")
    return items


def _is_within(fields: Mapping[str, Any], above: Mapping[str, Any], *, whole: bool) -> bool:
    return fields == above if whole else all(above.get(k) == v for k, v in fields.items())


def _by_answer(items: Sequence[Item]) -> list[Item]:
    """Rows with one answer become one item, unless it is an answer like "Yes." to any question."""
    from cache_service.matching.agreement import gist_of

    kept, first = [], dict[str, Item]()
    for item in items:
        twin = first.setdefault(digest(item.answer, item.fields), item)
        if twin is not item and item.answer and gist_of(item.answer):
            twin.wordings += [item.query, *item.wordings]
        else:
            kept.append(item)
    for item in kept:
        own = normalise(item.query)
        distinct = {normalise(text): text for text in item.wordings}
        item.wordings = [text for plain, text in distinct.items() if plain != own]
    return kept


def _check(items: Sequence[Item], *, answered: bool) -> None:
    owners: dict[tuple[str, str], Item] = {}
    for item in items:
        if answered and item.answer is None:
            raise InvalidInputError(
                item.where, "has no answer; write one, repeat the one above, or remove the row"
            )
        try:
            limits.check_query(item.query)
            limits.check_wordings(item.wordings)
        except InvalidInputError as error:
            raise InvalidInputError(item.where, f"`{error.field}` {error.message}") from None
        audience = digest({name: value for name, value in item.fields.items() if name != "ttl"})
        for text in (item.query, *item.wordings):
            other = owners.setdefault((audience, normalise(text)), item)
            if other.answer != item.answer:
                raise InvalidInputError(
                    item.where, f"gives {text[:60]!r} another answer than {other.where}; keep one"
                )
