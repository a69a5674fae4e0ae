"""OpenAI Chat Completions."""

import uuid
from collections.abc import Iterator

from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.protocols.base import Assembler, given, gravest, unknown_kind
from cache_service.gateway.protocols.openai import OpenAiApi, is_inline, no_usage, read_usage
from cache_service.gateway.wire import Json, frame, without

_CALLS = ("tool_calls", "function_call")
_COUNTS = ("prompt_tokens", "completion_tokens")


class _Chunks(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        if event.get("error"):
            self.failed = True
            return
        fields = without(event, "choices", "obfuscation")
        self.reply |= {name: value for name, value in fields.items() if value is not None}
        for piece in event.get("choices") or ():
            self._add_choice(piece)
        choices = [self._choices[index] for index in sorted(self._choices)]
        self.reply |= {"object": "chat.completion", "choices": choices}
        self.ending = bool(choices) and all(choice.get("finish_reason") for choice in choices)

    def finish(self) -> None:
        # Some servers send no [DONE]. Usage comes last, so with it nothing can be missing.
        self.ended |= self.ending and "usage" in self.reply

    def _add_choice(self, piece: Json) -> None:
        blank = {"message": {"role": "assistant", "content": None}, "logprobs": None}
        choice = self._choices.setdefault(piece.get("index", 0), blank)
        fields = without(piece, "delta", "logprobs")
        choice |= {name: value for name, value in fields.items() if value is not None}
        message = choice["message"]
        for name, value in without(piece.get("delta") or {}, "role").items():
            if isinstance(value, str):
                message[name] = (message.get(name) or "") + value
            elif value:
                message[name], self.lossless = value, False
        for name, tokens in (piece.get("logprobs") or {}).items():
            logprobs = choice["logprobs"] = choice["logprobs"] or {}
            if tokens is None:
                logprobs.setdefault(name, None)
            else:
                logprobs[name] = logprobs.get(name) or []
                logprobs[name] += tokens


def _part_bypass(part: Json) -> Reason | None:
    match part.get("type"):
        case "text" | "refusal" | "input_audio":
            return None
        case "image_url":
            return None if is_inline(part["image_url"]["url"]) else Reason.SERVER_STATE
        case "file":
            return Reason.SERVER_STATE if part["file"].get("file_id") else None
        case kind:
            return unknown_kind(kind)


def _wants_usage(body: Json) -> bool:
    return bool((body.get("stream_options") or {}).get("include_usage"))


class Chat(OpenAiApi):
    name = "chat"
    layout = (
        "model",
        "tools",
        "functions",
        "response_format",
        "reasoning_effort",
        "verbosity",
        "messages",
    )
    tool_fields = ("tools", "tool_choice", "functions", "function_call", "web_search_options")
    # A moderation verdict is about the very text sent, so it cannot go to a paraphrase.
    state_fields = ("moderation",)
    assembler = _Chunks

    def bypass(self, body: Json) -> Reason | None:
        # Search models use the web without being asked to.
        return Reason.TOOLS if "-search" in body.get("model", "") else super().bypass(body)

    def turn_bypass(self, turn: Json) -> Reason | None:
        if turn["role"] in ("tool", "function") or any(given(turn.get(name)) for name in _CALLS):
            return Reason.TOOLS
        if turn.get("audio"):
            return Reason.SERVER_STATE
        if turn["role"] not in ("system", "developer", "user", "assistant"):
            return Reason.UNSUPPORTED
        return gravest(map(_part_bypass, self.parts(turn.get("content"))))

    def outbound(self, body: Json, *, stream_usage: bool) -> Json:
        if body.get("stream") is not True or not stream_usage or _wants_usage(body):
            return body
        options = {**(body.get("stream_options") or {}), "include_usage": True}
        return {**body, "stream_options": options}

    def is_extra(self, event: Json, body: Json) -> bool:
        return bool(event.get("usage")) and event.get("choices") == [] and not _wants_usage(body)

    def usage(self, reply: Json) -> Usage:
        return read_usage(reply, *_COUNTS)

    def unfit(self, reply: Json) -> Reason | None:
        if reply.get("error") or not reply["choices"]:
            return Reason.INCOMPLETE
        for choice in reply["choices"]:
            message = choice["message"]
            if any(message.get(name) for name in (*_CALLS, "annotations")):
                return Reason.TOOLS
            if message.get("audio"):
                return Reason.SERVER_STATE
            if choice.get("finish_reason") != "stop" or message.get("refusal"):
                return Reason.INCOMPLETE
            if not message["content"]:
                return Reason.INCOMPLETE
        return None

    def texts(self, reply: Json) -> list[str]:
        return ["".join(choice["message"].get("content") or "") for choice in reply["choices"]]

    def storable(self, reply: Json) -> Json:
        return without(reply, "id", "usage", "metadata", "timings")

    def renewed(self, kept: Json, body: Json, now: float) -> Json:
        echo = {"metadata": body["metadata"]} if "metadata" in body else {}
        fresh = {"created": int(now), "usage": no_usage(*_COUNTS), **echo}
        return {"id": f"chatcmpl-{uuid.uuid4().hex}", **kept, **fresh}

    def events(self, reply: Json, body: Json) -> Iterator[bytes]:
        head = without(reply, "choices", "usage") | {"object": "chat.completion.chunk"}
        if _wants_usage(body):
            head["usage"] = None
        for position, choice in enumerate(reply["choices"]):
            blank = {"index": choice.get("index", position), "logprobs": None}
            said = {name: value for name, value in choice["message"].items() if value}
            for piece in (
                {"delta": {"role": "assistant", "content": ""}},
                {"delta": without(said, "role"), "logprobs": choice.get("logprobs")},
                {"delta": {}, **without(choice, "message", "logprobs")},
            ):
                yield frame({**head, "choices": [{**blank, "finish_reason": None, **piece}]})
        if _wants_usage(body):
            yield frame({**head, "choices": [], "usage": reply["usage"]})
        yield b"data: [DONE]\n\n"
