"""Takes a RAG prompt apart into its frame, its passages and its question.

Nothing is dropped: the frame stays in the key as it is, and each passage by its hash. So a layout
that is misread can cost a hit, but cannot serve an answer from other text.
"""

from dataclasses import dataclass

import regex

from cache_service.core.question import digest
from cache_service.gateway.requests import lines

MAX_CHARS = 400_000

_QUESTION = (
    r"(?:(?:user|customer)(?:'s)? )?(?:question|query)|q"
    r"|(?:用[户戶]的?|客[户戶]的?)?(?:[问問][题題]|提[问問])"
    r"|[问問]"
)
_SOURCES = (
    r"(?:(?:retrieved|relevant|reference) )?(?:context|documents|sources|passages|information"
    r"|knowledge(?: base)?|search results|notes|excerpts|references?)|data|background"
    r"|上下文(?:信息)?"
    r"|(?:已知|背景|[参參]考|相[关關]|[检檢]索到?的?)?"
    r"(?:信息|[资資][料讯訊]|[内內]容|文[档檔]|知[识識][库庫]?|[结結]果)"
)
_ANSWER = r"(?:(?:helpful|final|your) )?(?:answer|response)|a|assistant|(?:有用的)?回答|答案?"


def _label(names: str) -> str:
    return (
        rf"^[ \t]*(?:(?:#+ ?|\*\*)?(?:{names})(?:\*\*)? ?[:：](?:\*\*)?|#+ ?(?:{names})[ \t]*$"
        rf"|[【\[](?:{names})[】\]][:：]?)|<(?:{names})>"
    )


_FLAGS = regex.IGNORECASE | regex.MULTILINE
_ASKS = regex.compile(rf"(?:{_label(_QUESTION)}|[问問][题題]是[:：])\s*(?:\"\"\")?", _FLAGS)
_QUESTION_ENDS = regex.compile(
    rf"{_label(f'{_SOURCES}|{_ANSWER}')}|</(?:{_QUESTION})>|\"\"\"|^[-=]{{3,}}[ \t]*$", _FLAGS
)
_ANSWERED = regex.compile(rf"(?:{_label(_ANSWER)})\s*\S", _FLAGS)
_HEADING = regex.compile(
    rf"{_label(_SOURCES)}|</(?:{_SOURCES})>|^[-=]{{10,}}[ \t]*$|^(?:```|\"\"\")$", _FLAGS
)
_NAMES_SOURCES = regex.compile(
    r"\b(?:information|documents?|sources?|passages?|excerpts?|articles?|notes|results|knowledge)\b"
    r"|信息|[资資][料讯訊]|[内內]容|文[档檔]|知[识識]|片段",
    _FLAGS,
)
_SAYS_ANSWER = regex.compile(r"\banswer|回答|作答", _FLAGS)
_SAYS_CONTEXT = regex.compile(r"\bcontext\b|\brelevant documents\b|上下文|已知信息", _FLAGS)
_INSTRUCTION = regex.compile(
    r"^\s*(?:(?:answer|respond|reply|cite|you are an?) |instructions?:|你是|[请請]?用.{1,4}回答)"
    r"|(?:don't|do not) know|不知道",
    _FLAGS,
)
_NUMBER = regex.compile(
    r"^(?:[\[【]\d{1,3}[\]】]|\[?(?:source|document|doc|passage|chunk"
    r"|文[档檔]|[资資]料|片段|[来來]源) ?"
    r"\d{1,3}(?:\]:?|[:：]))\s*|(?<=^<\w+) (?:index|id)=\"\d{1,3}\"",
    _FLAGS,
)
_STARTS = regex.compile(rf"{_NUMBER.pattern}|^<(?:doc|document|passage|source|chunk)\b", _FLAGS)
_BETWEEN = regex.compile(r"\n\s*\n(?:[-=*]{3,9}\n\s*)?|\n[-=*]{3,9}\n\s*")
_LEADS_ON = regex.compile(r"(?:\A|\n)(?:#.*|[a-z_]+: .*|.*[:：?？]|[^.!。！\n]{1,40})\Z")
_WHOLE = regex.compile(r"[.!。！][\"”)]?\s*$|^[-*•] ")
_ABOUT_ORDER = regex.compile(
    r"\b(?:first|second|third|last) (?:\w+ )?(?:one|passage|document|source|paragraph|line|item)"
    r"|\b(?:in|what|which) order\b|\bcomes? (?:first|last|next)"
    r"|第.[个個段条條篇]|最[后後]一|[顺順]序",
    _FLAGS,
)


@dataclass(frozen=True, slots=True)
class Block:
    """Passages that stand together, in the order given."""

    passages: tuple[str, ...]

    @property
    def hashes(self) -> list[str]:
        return sorted(digest(_NUMBER.sub("", passage, count=1)) for passage in self.passages)

    @property
    def is_numbered(self) -> bool:
        return any(_NUMBER.search(passage) for passage in self.passages)


Pieces = list[str | Block]


@dataclass(frozen=True, slots=True)
class Layout:
    before: Pieces
    question: str
    after: Pieces


def find_question(message: str) -> Layout | None:
    """The question in a user's message that also has passages."""
    if len(message) > MAX_CHARS:
        return None
    start, end = _labelled(message) or _leading(message) or (0, 0)
    if not (question := message[start:end].strip()):
        return None
    before, after = split(message[:start], headless=True), split(message[end:])
    if not any(isinstance(piece, Block) for piece in (*before, *after)):
        return None
    return Layout(before, question, after)


def _labelled(message: str) -> tuple[int, int] | None:
    """The last question with no answer under it. One that has an answer is part of a passage."""
    for label in [*_ASKS.finditer(message)][:-20:-1]:
        ending = _QUESTION_ENDS.search(message, label.end())
        end = ending.start() if ending else len(message)
        if not _ANSWERED.match(message, end):
            return _one_question(message, label.end(), end)
    return None


def _leading(message: str) -> tuple[int, int] | None:
    """A question with no label, above the line that announces the passages."""
    first, _, rest = message.partition("\n\n")
    is_announced = _announces(rest.lstrip().partition("\n")[0])
    return _one_question(message, 0, len(first)) if is_announced and not _announces(first) else None


def _one_question(message: str, start: int, end: int) -> tuple[int, int]:
    """Lines after the first stay in the key, unless they are courtesies."""
    text = message[start:end]
    if lines.trim(text):
        return start, end
    return start, start + len(text.partition("\n")[0])


def _announces(line: str) -> bool:
    return bool(
        _HEADING.match(line)
        or _SAYS_CONTEXT.search(line)
        or (_NAMES_SOURCES.search(line) and _SAYS_ANSWER.search(line))
    )


def split(text: str, *, headless: bool = False) -> Pieces:
    """Passages begin below a line that announces them or, if `headless`, at the very start."""
    if len(text) > MAX_CHARS:
        return [text]
    pieces: Pieces = []
    body: list[str] = []
    for line, is_frame in _lines(text):
        if not is_frame and headless:
            body.append(line)
            continue
        pieces += [*block_of("\n".join(body)), line]
        body, headless = [], headless or _announces(line)
    pieces += block_of("\n".join(body))
    return pieces if any(isinstance(piece, Block) for piece in pieces) else [text]


def _lines(text: str) -> list[tuple[str, bool]]:
    """Each with whether it is part of the frame. A heading is parted from a passage beside it."""
    found = []
    for line in text.split("\n"):
        for at, part in enumerate(regex.split(f"({_HEADING.pattern})", line, flags=_FLAGS)):
            is_frame = at % 2 or _announces(part) or _INSTRUCTION.search(part)
            if part or not line:
                found.append((part, bool(is_frame or _is_bare_label(part))))
    return found


def _is_bare_label(line: str) -> bool:
    return bool(_ASKS.fullmatch(line) or _QUESTION_ENDS.fullmatch(line.rstrip())) and any(
        map(str.isalpha, line)
    )


def block_of(text: str) -> list[Block]:
    """A heading stays with the text below it, so that two pages cannot trade their contents."""
    if not (text := text.strip()):
        return []
    starts = sorted({text.rfind("\n", 0, found.start()) + 1 for found in _STARTS.finditer(text)})
    if starts[:1] == [0]:
        cut = (text[a:b] for a, b in zip(starts, [*starts[1:], len(text)], strict=True))
        return [Block(tuple(_BETWEEN.sub("\n\n", part).strip() for part in cut))]
    parts = _BETWEEN.split(text)
    if len(parts) == 1 and _WHOLE.search(text.rpartition("\n")[2]):
        rows = text.split("\n")
        parts = rows if all(_WHOLE.search(row) for row in rows) else parts
    passages: list[list[str]] = [[]]
    for part in map(str.strip, parts):
        passages[-1].append(part)
        if (_WHOLE.search(part) and not part.startswith("#")) or not _LEADS_ON.search(part):
            passages.append([])
    return [Block(tuple("\n\n".join(passage) for passage in passages if passage))]


def depends_on_order(question: str) -> bool:
    return bool(_ABOUT_ORDER.search(question))
