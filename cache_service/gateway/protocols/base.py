"""What the proxy must know of an API. Any method may raise one of `wire.MISSHAPEN`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.errors import error_body
from cache_service.gateway.wire import Json, frame, without
from cache_service.settings.backends import Protocol


class Assembler(ABC):
    """Folds a stream's events into the reply that a plain request would have had."""

    def __init__(self) -> None:
        self.reply: Json = {}
        self.ending = False
        """A client could take what it has seen for the whole answer."""
        self.ended = False
        self.failed = False
        """The backend sent an error."""
        self.lossless = True
        """False once an event held something that `reply` does not."""

    @abstractmethod
    def add(self, event: Json) -> None: ...

    def finish(self) -> None:
        """The HTTP body has ended cleanly, which for some streams is the only end marker."""
        return

    @property
    def cut_short(self) -> bool:
        """Whether a stream that stops here leaves its client with part of an answer."""
        return not self.ending


class Api(ABC):
    name: ClassVar[str]
    protocol: ClassVar[Protocol]
    history: ClassVar[str] = "messages"
    content: ClassVar[str] = "content"
    """The fields that hold the turns, and a turn's parts."""
    text_type: ClassVar[str] = "text"
    marker: ClassVar[str] = ""
    """The field that asks the provider to cache the prompt up to a part."""
    layout: ClassVar[tuple[str, ...]]
    """The fields that the provider's prompt cache depends on, in its order."""
    neutral: ClassVar[tuple[str, ...]]
    """Fields that cannot change the answer. Any other field is taken to."""
    tool_fields: ClassVar[tuple[str, ...]]
    system_fields: ClassVar[tuple[str, ...]] = ()
    """Where a system prompt may be, other than in a turn."""
    state_fields: ClassVar[tuple[str, ...]] = ()
    assembler: ClassVar[type[Assembler]]

    def spelled(self, body: Json) -> Json:
        """The request with its fields under their usual names."""
        return body

    def turns(self, body: Json) -> list[Json]:
        turns = body[self.history]
        return [{"role": "user", "content": turns}] if isinstance(turns, str) else list(turns)

    def parts(self, content: Any) -> list[Json]:
        """Content as a list of parts, less the cache markers."""
        if isinstance(content, str):
            return [{"type": self.text_type, "text": content}]
        return [without(part, self.marker) for part in content or ()]

    def canonical(self, body: Json) -> Json:
        """All that shapes the answer, with equivalent forms made equal."""
        turns = [
            {**turn, self.content: self.parts(turn.get(self.content))} for turn in self.turns(body)
        ]
        return {**without(body, *self.neutral), self.history: turns}

    def bypass(self, body: Json) -> Reason | None:
        """Why the answer may depend on more than the request."""
        if self.has_tools(body):
            return Reason.TOOLS
        if any(given(body.get(name)) for name in self.state_fields):
            return Reason.SERVER_STATE
        return gravest(self.turn_bypass(turn) for turn in self.turns(body))

    def has_tools(self, body: Json) -> bool:
        return any(given(body.get(name)) for name in self.tool_fields)

    @abstractmethod
    def without_offered_tools(self, body: Json) -> Json:
        """The request less tools that only its client can run, if the model need call none."""

    def keeps_request(self, body: Json) -> bool:
        """Whether the provider keeps the conversation, to be continued by the reply's id."""
        return False

    @abstractmethod
    def turn_bypass(self, turn: Json) -> Reason | None: ...

    def end_users(self, body: Json) -> list[Any]:
        """The values of the request's own fields for an end-user id."""
        return []

    def has_all_answers(self, reply: Json, body: Json) -> bool:
        """For an API whose streams have no end marker: whether each answer asked for has begun."""
        return True

    def outbound(self, body: Json, *, stream_usage: bool) -> Json:
        """The request as the backend must get it: `body` itself, unless something has to change."""
        return body

    def is_extra(self, event: Json, body: Json) -> bool:
        """Whether only `outbound`, and not the client, asked for this event."""
        return False

    def may_mark(self, role: str | None, part: Any) -> bool:
        return False

    def may_mark_turn(self, turn: Json) -> bool:
        return True

    @abstractmethod
    def usage(self, reply: Json) -> Usage: ...

    @abstractmethod
    def unfit(self, reply: Json) -> Reason | None:
        """Why a reply must not be stored."""

    @abstractmethod
    def texts(self, reply: Json) -> list[str]:
        """What each of the reply's choices says, without its reasoning."""

    @abstractmethod
    def storable(self, reply: Json) -> Json:
        """The reply less its usage and all that it echoes of its caller."""

    @abstractmethod
    def without_reasoning(self, kept: Json) -> Json:
        """A stored reply less the model's reasoning, whether readable, signed or encrypted."""

    @abstractmethod
    def renewed(self, kept: Json, body: Json, now: float) -> Json:
        """A stored reply made new for this request, with no tokens used."""

    @abstractmethod
    def events(self, reply: Json, body: Json) -> Iterator[bytes]: ...

    def error_event(self, status: int, message: str) -> bytes:
        """An event on which the provider's SDK raises."""
        error = error_body(self.protocol, status, message)
        return frame(error, named="type" in error)


def given(value: object) -> bool:
    """An empty object counts: `web_search_options: {}` turns search on."""
    return value is not None and value is not False and value != []


def gravest(reasons: Iterable[Reason | None]) -> Reason | None:
    found = set(reasons)
    order = (Reason.TOOLS, Reason.SERVER_STATE, Reason.UNSUPPORTED)
    return next((reason for reason in order if reason in found), None)


def unknown_kind(kind: object) -> Reason:
    """The reason to give for a part or an item that is not on an allow-list."""
    words = ("tool", "call", "mcp", "function", "program", "execut")
    return Reason.TOOLS if any(word in str(kind).lower() for word in words) else Reason.UNSUPPORTED
