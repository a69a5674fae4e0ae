"""Turns the rows of users' files into labelled pairs, and into the requests of a question log."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from cache_service.core import limits
from cache_service.core.errors import InvalidInputError
from cache_service.core.language import normalise_language
from cache_service.core.question import Question
from cache_service.files.tables import Columns, Row, read_table
from cache_service.tuning.files.pairs import Pair, Split, shipped_pairs
from cache_service.tuning.files.topics import Labelled, Topic, Trap, shipped_topics

_BUILTIN = "builtin:"
_TOPICS = "builtin:topics-"
FITTED_ON = (_BUILTIN + "fit", _TOPICS + "fit")
"""The shipped sets that a shipped judge has seen."""
_LANGUAGE = "language locale 语言"
_PAIRS = Columns(
    {
        "a": "question1 sentence1 text1 query1 q1 s1 questiona sentencea texta querya "
        "stored storedquery storedquestion 问题1 问题一 问题a 句子1 句子一 文本1",
        "b": "question2 sentence2 text2 query2 q2 s2 questionb sentenceb textb queryb "
        "new newquery newquestion 问题2 问题二 问题b 句子2 句子二 文本2",
        "same": "label labels isduplicate duplicate issame sameanswer isparaphrase "
        "标签 是否相同 相同 是否重复",
        "lang": _LANGUAGE,
        "kind": "type category 类型 类别",
        # A line of JSONL can be a whole topic.
        "wordings": "",
        "traps": "",
    },
    required=("a", "b", "same"),
    lenient=("kind",),
)
_LOG = Columns(
    {
        "query": "question text prompt message utterance 问题 提问 文本",
        "answer": "response reply 答案 回答 回复",
        "time": "timestamp ts datetime created createdat 时间",
        "label": "intent group cluster answerid 标签 意图",
        "cost": "price costusd 费用 成本",
        "lang": _LANGUAGE,
        "scope": "scopes",
        "user": "userid 用户",
        "context": "",
    },
    required=("query",),
    lenient=("answer",),
)
# Spreadsheets save TRUE and FALSE in the language of their menus.
_YES = "1 true t yes y same duplicate 是 对 相同 真 wahr vrai verdadero verdadeiro"
_NO = "0 false f no n different not_duplicate 否 错 不同 不是 假 falsch faux falso"
_LABELS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_LONE_DIGIT = re.compile(r"(?<=[- ])\d(?!\d)")
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(?!\d{3}$)\d+")
"""1,234 is left out, since its comma could be either kind."""
_UNIX_TIMES = (1e8, 1e10)
"""The years 1973 to 2286, in seconds. That leaves out 20250331, and a spreadsheet's day numbers."""


@dataclass(frozen=True, slots=True)
class Request:
    """One line of a question log. Requests with the same `label` share an answer."""

    question: Question
    time: float | None = None
    label: str | None = None
    cost: float | None = None
    answer: object = None
    """What the model said, if the log has it."""


def read_pairs(
    sources: Sequence[str], *, encoding: str = "utf-8", skip_unlabelled: bool = False
) -> list[Pair]:
    """The pairs in some files and shipped sets, in order, and then those of their topics."""
    return read_labelled(sources, encoding=encoding, skip_unlabelled=skip_unlabelled).all_pairs()


def read_labelled(
    sources: Sequence[str], *, encoding: str = "utf-8", skip_unlabelled: bool = False
) -> Labelled:
    pairs: list[Pair] = []
    topics: list[Topic] = []
    for source in sources:
        if source.startswith(_BUILTIN):
            shipped = _builtin(source)
            pairs += shipped.pairs
            topics += shipped.topics
            continue
        for row in read_table(Path(source), _PAIRS, encoding):
            with _at(row):
                if "wordings" in row.cells and "a" not in row.cells:
                    topics.append(_topic(row))
                elif "same" in row.cells or not skip_unlabelled:
                    a, b = _query(row, "a"), _query(row, "b")
                    pairs.append(Pair(a, b, _label(row), _language(row), _keyword(row, "kind")))
    if sources and not pairs and not topics:
        raise InvalidInputError(", ".join(sources), "no pair has a label; fill in `same`")
    return Labelled(pairs, topics)


def _builtin(source: str) -> Labelled:
    for split in get_args(Split):
        if source == _BUILTIN + split:
            return Labelled(pairs=shipped_pairs(split))
        if source == _TOPICS + split:
            return Labelled(topics=shipped_topics(split))
    known = ", ".join(prefix + split for prefix in (_BUILTIN, _TOPICS) for split in get_args(Split))
    raise InvalidInputError(source, f"is not a shipped set; those are {known}")


def _topic(row: Row) -> Topic:
    wordings, traps = _wordings(row, row.cells["wordings"], least=2), row.cells.get("traps", [])
    if not isinstance(traps, list) or not all(isinstance(trap, dict) for trap in traps):
        raise InvalidInputError("traps", 'must be a list of objects such as {"wordings": ["..."]}')
    near = [Trap(wordings=_wordings(row, trap.get("wordings"), least=1)) for trap in traps]
    return Topic(topic=wordings[0], wordings=wordings, lang=_language(row), traps=near)


def _wordings(row: Row, cell: object, least: int) -> list[str]:
    texts = cell if isinstance(cell, list) else []
    wordings = [_query(Row(row.where, {"wordings": text}), "wordings") for text in texts]
    if len(set(wordings)) < least:
        raise InvalidInputError("wordings", f"must be a list of {least} or more questions")
    return list(dict.fromkeys(wordings))


def read_log(path: Path, *, encoding: str = "utf-8") -> list[Request]:
    """A log's requests, oldest first."""
    rows = read_table(path, _LOG, encoding)
    timed = any("time" in row.cells for row in rows)
    requests = (request_in(row, timed=timed) for row in rows)
    return sorted(requests, key=lambda request: request.time or 0)


def request_in(row: Row, *, timed: bool) -> Request:
    with _at(row):
        question = Question(
            _query(row, "query"),
            scope=_scope(row),
            user=_text(row, "user"),
            language=_language(row),
            context=row.cells.get("context"),
        )
        when = _time(row) if timed else None
        return Request(question, when, _keyword(row, "label"), _cost(row), _answer(row))


@contextmanager
def _at(row: Row) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(row.where, f"`{error.field}` {error.message}") from None


def _text(row: Row, field: str) -> str | None:
    cell = row.cells.get(field)
    if cell is None:
        return None
    if isinstance(cell, dict | list):
        raise InvalidInputError(field, "must be text")
    limits.check_text(field, str(cell))
    return str(cell).strip()


def _keyword(row: Row, field: str) -> str | None:
    """A value whose letter case, width and final full stop mean nothing. Questions keep theirs."""
    text = _text(row, field)
    return text and unicodedata.normalize("NFKC", text).casefold().removesuffix(".")


def _query(row: Row, field: str) -> str:
    if (text := _text(row, field)) is None:
        raise InvalidInputError(field, "is missing or empty")
    limits.check_name(field, text, limits.MAX_QUERY_CHARS)
    return text


def _answer(row: Row) -> object:
    cell = row.cells.get("answer")
    answer = cell if isinstance(cell, dict | list) else _text(row, "answer")
    limits.check_json("answer", answer)
    return answer


def _label(row: Row) -> bool:
    if (text := _keyword(row, "same")) is None:
        raise InvalidInputError("same", "is missing or empty; label it, or use --skip-unlabelled")
    word = text.replace(" ", "_")
    with suppress(ValueError):
        word = f"{float(word.replace(',', '.')):g}"
    if word not in _LABELS:
        raise InvalidInputError("same", f"is {text[:40]!r}; use 1/0, true/false, yes/no or 是/否")
    return _LABELS[word]


def _language(row: Row) -> str | None:
    if not (text := _keyword(row, "lang")):
        return None
    try:
        return normalise_language(text)
    except InvalidInputError as error:
        raise InvalidInputError("lang", f"is {text[:40]!r}, which {error.message}") from None


def _scope(row: Row) -> list[str]:
    if isinstance(cell := row.cells.get("scope"), list):
        return [str(name) for name in cell]
    return [text] if (text := _text(row, "scope")) else []


def _time(row: Row) -> float:
    if (text := _text(row, "time")) is None:
        raise InvalidInputError("time", "is missing, though other rows have one")
    with suppress(ValueError):
        for seconds in (float(text), float(text) / 1_000):
            if _UNIX_TIMES[0] <= seconds < _UNIX_TIMES[1]:
                return seconds
    with suppress(ValueError, OverflowError):
        # Year first is the one order that cannot be misread; Excel drops leading zeros.
        moment = datetime.fromisoformat(_LONE_DIGIT.sub(r"0\g<0>", text.replace("/", "-")))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    raise InvalidInputError(
        "time", f"is {text[:40]!r}; write it as 2025-03-31 14:05:00, or in Unix seconds"
    )


def _cost(row: Row) -> float | None:
    if (text := _keyword(row, "cost")) is None:
        return None
    with suppress(ValueError):
        number = text.strip("$€£¥ ")
        cost = float(number.replace(",", ".") if _DECIMAL_COMMA.fullmatch(number) else number)
        if math.isfinite(cost) and cost >= 0:
            return cost
    raise InvalidInputError("cost", f"is {text[:40]!r}; write a plain number, such as 0.002")
