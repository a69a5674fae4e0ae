"""OpenAI Chat Completions."""

import uuid
from collections.abc import Iterator
from typing import Any

from cache_service.core import reasoning
from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.protocols.base import Assembler, given, gravest, unknown_kind
from cache_service.gateway.protocols.openai import (
    SEARCH_FIELDS,
    OpenAiApi,
    has_searched,
    is_inline,
    no_usage,
    read_usage,
)
from cache_service.gateway.wire import Json, frame, without

_CALLS = ("tool_calls", "function_call")
_COUNTS = ("prompt_tokens", "completion_tokens")
_GOOD_ENDINGS = ("stop", "eos", "eos_token", "end_turn", "stop_sequence")
_SENT_IN_PIECES = ("text", "summary", "thinking")


class _Chunks(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._choices: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        if event.get("error"):
            self.failed = True
            return
        fields = without(event, "choices", "obfuscation")
        # Azure's filter results come in chunks with a blank id and model.
        self.reply |= {name: value for name, value in fields.items() if value not in (None, "")}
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
        if piece.get("usage"):  # Kimi puts it here.
            self.reply["usage"] = piece["usage"]
        fields = without(piece, "delta", "logprobs", "usage")
        choice |= {name: value for name, value in fields.items() if value is not None}
        message = choice["message"]
        for name, value in without(piece.get("delta") or {}, "role").items():
            if isinstance(value, str):
                message[name] = (message.get(name) or "") + value
            elif value and isinstance(value, list):
                message[name] = _extended(message.get(name) or [], value)
            elif value:
                self.lossless &= message.get(name) in (None, value)
                message[name] = value
        for name, tokens in (piece.get("logprobs") or {}).items():
            logprobs = choice["logprobs"] = choice["logprobs"] or {}
            if tokens is None:
                logprobs.setdefault(name, None)
            else:
                logprobs[name] = logprobs.get(name) or []
                logprobs[name] += tokens


def _extended(items: list[Any], pieces: list[Any]) -> list[Any]:
    """A piece of text continues the item before it, if that has its type and index and is open."""
    for piece in pieces:
        last = items[-1] if items else None
        if (
            isinstance(piece, dict)
            and isinstance(last, dict)
            and all(last.get(name) == piece.get(name) for name in ("type", "index"))
            and (texts := [name for name in _SENT_IN_PIECES if name in last])
            and not last.get("signature")
        ):
            joined = {
                name: last[name] + piece[name] for name in texts if last[name] and piece.get(name)
            }
            last |= {name: value for name, value in piece.items() if value} | joined
        else:
            items.append(piece)
    return items


def _part_bypass(part: Json) -> Reason | None:
    match part.get("type"):
        case "text" | "refusal":
            return None
        case "image_url":
            return None if is_inline(part["image_url"]["url"]) else Reason.SERVER_STATE
        case "input_audio":
            # Qwen takes a URL in place of the data.
            data = part["input_audio"].get("data")
            return None if data and "://" not in data[:16] else Reason.SERVER_STATE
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
    tool_fields = ("tools", "tool_choice", "functions", "function_call", *SEARCH_FIELDS)
    # A moderation verdict is about the very text sent, so it cannot go to a paraphrase.
    state_fields = ("moderation",)
    assembler = _Chunks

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
        if has_searched(reply):
            return Reason.TOOLS
        if reply.get("prompt_token_ids") or reply.get("prompt_logprobs"):
            # vLLM's, and true only of the very text sent.
            return Reason.UNSUPPORTED
        for choice in reply["choices"]:
            message = choice["message"]
            if any(message.get(name) for name in (*_CALLS, "annotations", "executed_tools")):
                return Reason.TOOLS
            if message.get("audio"):
                return Reason.SERVER_STATE
            if choice.get("finish_reason") not in _GOOD_ENDINGS or message.get("refusal"):
                return Reason.INCOMPLETE
            if not reasoning.strip_content(message["content"]):
                return Reason.INCOMPLETE
        return None

    def texts(self, reply: Json) -> list[str]:
        return ["".join(choice["message"].get("content") or "") for choice in reply["choices"]]

    def storable(self, reply: Json) -> Json:
        return without(reply, "id", "usage", "metadata", "timings", "request_id")

    def without_reasoning(self, kept: Json) -> Json:
        choices = []
        for choice in kept["choices"]:
            message = choice["message"]
            content = reasoning.strip_content(message["content"])
            bare = {**choice, "message": {**reasoning.strip_fields(message), "content": content}}
            # A server that shows reasoning may list its tokens too.
            choices.append(choice if bare == choice else {**bare, "logprobs": None})
        return {**kept, "choices": choices}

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
            message = choice["message"]
            # Clients of reasoning models read these fields of every chunk, and the reasoning first.
            empty = dict.fromkeys(filter(reasoning.is_field, message))
            thought = {name: message[name] for name in empty if message[name]}
            said = {
                name: value for name, value in without(message, "role", *empty).items() if value
            }
            for piece in (
                {"delta": {"role": "assistant", "content": "", **empty, **thought}},
                {"delta": empty | said, "logprobs": choice.get("logprobs")},
                {
                    "delta": empty and {"content": "", **empty},
                    **without(choice, "message", "logprobs"),
                },
            ):
                yield frame({**head, "choices": [{**blank, "finish_reason": None, **piece}]})
        if _wants_usage(body):
            yield frame({**head, "choices": [], "usage": reply["usage"]})
        yield b"data: [DONE]\n\n"
