"""The forms under which one request may be cached, each with less of it in the key."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from cache_service.core.request import Omitted
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.protocols.base import Api
from cache_service.gateway.requests import history, lines, passages
from cache_service.gateway.requests.call import Options
from cache_service.gateway.requests.history import Turn
from cache_service.gateway.requests.ignore import without_ignored
from cache_service.gateway.requests.passages import Block, Layout, Pieces
from cache_service.gateway.requests.templates import by_template
from cache_service.gateway.wire import Json
from cache_service.matching import lexicon
from cache_service.settings.reading import ReadingSettings

SYSTEM_ROLES = ("system", "developer")
_BOT_ROLES = ("assistant", "model")


@dataclass(frozen=True, slots=True)
class Form:
    query: str
    """The text to compare by meaning."""
    request: Json
    """All else that must be equal."""
    omitted: Omitted = field(default_factory=Omitted)
    instructions: str = ""
    """Those in the user's own message, which count as the system prompt does."""


class Conversation:
    """A canonical request. Raises one of `wire.MISSHAPEN` if it has no question."""

    def __init__(
        self, api: Api, request: Json, options: Options, settings: ReadingSettings
    ) -> None:
        self._api, self._request, self._options, self._settings = api, request, options, settings
        self._turns: list[Json] = request[api.history]
        self._last = [at for at, turn in enumerate(self._turns) if turn.get("role") == "user"][-1]
        self._parts: list[Json] = self._turns[self._last][api.content]
        self._at = _holder(self._parts, options.query)
        self._message: str = self._parts[self._at]["text"]
        self._layout = None if options.query else self._layout_of(self._message)

    def verbatim(self) -> Form:
        """With all the text in the key, in its order."""
        if self._layout and "\n" not in self._layout.question:
            query = self._layout.question
        else:
            query = self._options.query or self._message
        # Several lines are probably a template, whose shared text would drown the question.
        is_exact = self._options.query is None and "\n" in query.strip()
        around = self._message if is_exact else self._message.split(query)
        request = {**self._request, self._api.history: self._with_message(around)}
        sides = around if self._layout and not is_exact else ()
        return Form(query, request, instructions="\n".join(sides))

    def shared(self, *, trim: bool) -> Form:
        """Without courtesies, ignored parts and the order of passages."""
        notes, whole = _Notes(), self.verbatim()
        query, turns = whole.query, whole.request[self._api.history]
        layout = self._layout or Layout([""], self._message, [""])
        trimmed = lines.trim(layout.question) if trim and not self._options.query else None
        if trimmed or (self._layout and "\n" not in layout.question):
            query = trimmed.question if trimmed else layout.question
            notes.details += trimmed.details if trimmed else ()
            notes.keeps_order = passages.depends_on_order(query)
            turns = self._with_message([notes.keyed(layout.before), notes.keyed(layout.after)])
        elif self._options.query and self._settings.passages and self._options.template is None:
            notes.keeps_order = passages.depends_on_order(query)
            sides = enumerate(self._message.split(query))
            split = (passages.split(side, headless=not at) for at, side in sides)
            turns = self._with_message([notes.keyed(pieces) for pieces in split])
        instructions = "\n".join(notes.frame).strip()
        request = self._with_prompt(turns, notes)
        omitted = Omitted(
            texts=(*notes.details, *notes.ignored),
            lines=trimmed is not None,
            numbering=notes.numbering,
            # Whoever continues from a provider's copy of the reply gets the whole request with it.
            is_private=bool(notes.details) and self._api.keeps_request(self._request),
        )
        return Form(query, request, omitted, instructions)

    def as_first_turn(self, shared: Form) -> Form | None:
        """If grammar shows nothing in the history that bears on the question."""
        if not self._settings.later_turns:
            return None
        turns = shared.request[self._api.history]
        users = [at for at, turn in enumerate(turns) if turn.get("role") == "user"]
        past = [
            at for at in range(users[0], users[-1]) if turns[at].get("role") not in SYSTEM_ROLES
        ]
        if not past:
            return None
        earlier = history.unrelated_by_grammar([self._said(turns[at]) for at in past], shared.query)
        if earlier is None:
            return None
        kept = [turn for at, turn in enumerate(turns) if at not in past]
        return replace(
            shared,
            request={**shared.request, self._api.history: kept},
            omitted=replace(shared.omitted, questions=tuple(earlier)),
        )

    def _layout_of(self, message: str) -> Layout | None:
        layout = by_template(self._settings.templates, message, with_query=True)
        return layout or (passages.find_question(message) if self._settings.passages else None)

    def _with_message(self, around: object) -> list[Json]:
        """The turns, with this in place of the text that holds the question."""
        parts, at = self._parts, self._at
        if self._options.template is None:
            parts = [*parts[:at], {**parts[at], "text": around}, *parts[at + 1 :]]
        else:
            parts = [part for part in parts if not _is_text(part)]
        asking = {**self._turns[self._last], self._api.content: parts}
        return [*self._turns[: self._last], asking, *self._turns[self._last + 1 :]]

    def _with_prompt(self, turns: list[Json], notes: "_Notes") -> Json:
        """The request, with its system prompt, welcome and opening turns as they are keyed."""
        settings = self._settings

        def welcome(text: str) -> str:
            text, ignored = without_ignored(settings.ignore, text)
            notes.ignored += ignored
            return text

        def system(text: str) -> object:
            text = welcome(text)
            if layout := by_template(settings.templates, text, with_query=False):
                return notes.keyed(layout.before)
            return notes.keyed(passages.split(text)) if settings.passages else text

        spoken = [at for at in range(self._last) if turns[at].get("role") not in SYSTEM_ROLES]
        first = next(at for at, turn in enumerate(turns) if turn.get("role") == "user")
        greeted = self._greetings(spoken, first, notes) if settings.later_turns else []
        keyed = [
            _rewritten(turn, system)
            if turn.get("role") in SYSTEM_ROLES
            else _rewritten(turn, welcome)
            if at < first
            else turn
            for at, turn in enumerate(turns)
            if at not in greeted
        ]
        prompts = {
            name: _rewritten(self._request[name], system)
            for name in self._api.system_fields
            if name in self._request
        }
        return {**self._request, **prompts, self._api.history: keyed}

    def _greetings(self, spoken: list[int], first: int, notes: "_Notes") -> list[int]:
        """The opening turns that are only courtesies. A welcome that says more stays in the key."""
        found: list[int] = []
        for run in ([at for at in spoken if at < first], [at for at in spoken if at >= first]):
            count, names = history.opening([self._said(self._turns[at]) for at in run])
            # The bot's reply to a greeting is not to be taken for its welcome.
            while count and count < len(run) and run[0] >= first and not self._is_user(run[count]):
                count -= 1
            # A greeting in Chinese may decide the language of the answer.
            said = "".join(
                str(self._turns[at][self._api.content]) for at in run[:count] if self._is_user(at)
            )
            if lexicon.HAN.search(said) and not lexicon.HAN.search(self._message):
                count = 0
            found += run[:count]
            notes.details += names if count else ()
        return found

    def _is_user(self, at: int) -> bool:
        return self._turns[at].get("role") == "user"

    def _said(self, turn: Json) -> Turn:
        parts, by_user = turn[self._api.content], turn.get("role") == "user"
        if not by_user:
            parts = [
                p for p in parts if "thinking" not in p.get("type", "") and not p.get("thought")
            ]
        if not all(map(_is_text, parts)) or not (by_user or turn.get("role") in _BOT_ROLES):
            return Turn(by_user, "" if turn.get("type") == "reasoning" else None)
        text = "\n".join(part["text"] for part in parts)
        trimmed = lines.trim(text) if by_user else None
        return Turn(by_user, trimmed.question if trimmed else text)


@dataclass(slots=True)
class _Notes:
    """What reading one request has found."""

    details: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    frame: list[str] = field(default_factory=list)
    numbering: bool = False
    keeps_order: bool = False

    def keyed(self, pieces: Pieces) -> object:
        """A text with no passages is keyed as itself."""
        texts = [piece for piece in pieces if isinstance(piece, str)]
        self.frame += texts
        if len(texts) == len(pieces):
            return "".join(texts)
        return [piece if isinstance(piece, str) else self._cited(piece) for piece in pieces]

    def _cited(self, block: Block) -> Json:
        self.numbering |= block.is_numbered
        # A short text alone may be an instruction that no pattern knows.
        self.frame += [
            text for text in block.passages if len(block.passages) == 1 and len(text) < 200
        ]
        return {"passages": [*block.passages] if self.keeps_order else block.hashes}


def _is_text(part: Json) -> bool:
    return isinstance(part.get("text"), str)


def _holder(parts: list[Json], query: str | None) -> int:
    """The part of the last user message that has the question."""
    texts = [at for at, part in enumerate(parts) if _is_text(part)]
    if query is None:
        return texts[-1]
    if not (holders := [at for at in texts if query in parts[at]["text"]]):
        raise ProxyError(
            400,
            "cache.query: is not in the last user message; give the text exactly as it is there",
        )
    return holders[-1]


def _rewritten(value: Any, change: Callable[[str], object]) -> Any:
    """A prompt in any of the providers' shapes, with each of its texts changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_rewritten(item, change) for item in value]
    if isinstance(value, dict):
        inner = (name for name in ("content", "parts", "text") if name in value)
        return value | {name: _rewritten(value[name], change) for name in inner}
    return value
