"""OpenAI Responses."""

import re
import secrets
from collections.abc import Iterator

from cache_service.core.question import digest
from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage
from cache_service.gateway.errors import error_body
from cache_service.gateway.protocols.base import Assembler, gravest, unknown_kind
from cache_service.gateway.protocols.openai import (
    ECHOED,
    SEARCH_FIELDS,
    OpenAiApi,
    has_searched,
    is_inline,
    no_usage,
    read_usage,
)
from cache_service.gateway.wire import Json, frame, without

_COUNTS = ("input_tokens", "output_tokens")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# A hit's ids end in the stored reply's, which are the ones that the backend can continue from.
_HIT_PREFIX = re.compile(r"\b(?:resp|msg|rs)_hit[0-9a-f]{16}_")


def _hit_id(kind: str, stored: str) -> str:
    return f"{kind}_hit{secrets.token_hex(8)}_{stored}"


def with_stored_ids(text: str) -> str:
    """An id or a path, with any id of a hit turned back into the one that the backend knows."""
    return _HIT_PREFIX.sub("", text)


def _restored(item: Json, name: str) -> Json:
    """`item` itself, unless that field has the id of a hit."""
    value = item.get(name)
    if isinstance(value, str) and _HIT_PREFIX.match(value):
        return {**item, name: with_stored_ids(value)}
    return item


class _Events(Assembler):
    def add(self, event: Json) -> None:
        if event.get("type") == "error" or event.get("error"):
            self.failed = True
        elif event["type"] in _LAST_EVENTS:
            self.reply = dict(event["response"])
            self.ending = self.ended = True
            self.failed |= event["type"] == "response.failed"


def _part_bypass(part: Json) -> Reason | None:
    match part.get("type"):
        case "input_text" | "output_text" | "refusal":
            return None
        case "input_audio":
            is_held = part.get("file_id") or (part.get("input_audio") or {}).get("file_id")
            is_remote = "audio_url" in part and not is_inline(part["audio_url"])
            return Reason.SERVER_STATE if is_held or is_remote else None
        case "input_image":
            return None if is_inline(part.get("image_url")) else Reason.SERVER_STATE
        case "input_file":
            return Reason.SERVER_STATE if part.get("file_id") or part.get("file_url") else None
        case kind:
            return unknown_kind(kind)


class Responses(OpenAiApi):
    name = "responses"
    history = "input"
    text_type = "input_text"
    layout = ("model", "tools", "text", "reasoning", "instructions", "input")
    tool_fields = ("tools", "tool_choice", "max_tool_calls", *SEARCH_FIELDS)
    system_fields = ("instructions",)
    state_fields = (
        "moderation",
        "previous_response_id",
        "conversation",
        "prompt",
        "background",
        "background_options",
    )
    assembler = _Events

    def bypass(self, body: Json) -> Reason | None:
        if (body.get("prompt_cache_options") or {}).get("prewarm"):
            return Reason.SERVER_STATE
        return super().bypass(body)

    def keeps_request(self, body: Json) -> bool:
        return body.get("store") is not False

    def turn_bypass(self, turn: Json) -> Reason | None:
        match turn.get("type") or ("message" if "role" in turn else "item_reference"):
            case "message":
                return gravest(map(_part_bypass, self.parts(turn["content"])))
            case "reasoning":
                return None if turn.get("encrypted_content") else Reason.SERVER_STATE
            case "item_reference":
                return Reason.SERVER_STATE
            case kind:
                return unknown_kind(kind)

    def canonical(self, body: Json) -> Json:
        canonical = super().canonical(body)
        items = [{"type": "message", **_restored(item, "id")} for item in canonical["input"]]
        return {**canonical, "input": items}

    def outbound(self, body: Json, *, stream_usage: bool) -> Json:
        if isinstance(items := body.get("input"), list):
            restored = [_restored(item, "id") for item in items]
            body = body if restored == items else {**body, "input": restored}
        return _restored(body, "previous_response_id")

    def usage(self, reply: Json) -> Usage:
        return read_usage(reply, *_COUNTS)

    def unfit(self, reply: Json) -> Reason | None:
        items = reply["output"]
        if other := gravest(
            unknown_kind(item["type"])
            for item in items
            if item["type"] not in ("message", "reasoning")
        ):
            return other
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        if has_searched(reply) or any(part.get("annotations") for part in parts):
            return Reason.TOOLS
        finished = reply["status"] == "completed" and not reply.get("error")
        only_text = all(part["type"] == "output_text" for part in parts)
        if finished and only_text and any(part["text"] for part in parts):
            return None
        return Reason.INCOMPLETE

    def texts(self, reply: Json) -> list[str]:
        messages = [item for item in reply["output"] if item["type"] == "message"]
        return ["".join(part.get("text", "") for item in messages for part in item["content"])]

    def storable(self, reply: Json) -> Json:
        echoed = (*ECHOED, "prompt_cache_options", "prompt_cache_diagnostics", "storage_routing")
        return without(reply, "usage", "tool_usage", "timings", *echoed)

    def without_reasoning(self, kept: Json) -> Json:
        said = [item for item in kept["output"] if item["type"] != "reasoning"]
        if len(said) < len(kept["output"]):
            # The backend refuses a message that it knows, if that comes without its reasoning.
            said = [{**item, "id": f"msg_{digest(item.get('id'))}"} for item in said]
        return {**kept, "output": said}

    def renewed(self, kept: Json, body: Json, now: float) -> Json:
        output = [
            {**item, "id": _hit_id("msg" if item["type"] == "message" else "rs", item["id"])}
            if item.get("id")
            else item
            for item in kept["output"]
        ]
        return {
            **kept,
            "id": _hit_id("resp", kept["id"]),
            "output": output,
            "created_at": int(now),
            "completed_at": int(now),
            "metadata": {},
            **{name: body[name] for name in ECHOED if name in body},
            "usage": no_usage(*_COUNTS),
        }

    def events(self, reply: Json, body: Json) -> Iterator[bytes]:
        begun: Json = {
            **reply,
            "status": "in_progress",
            "output": [],
            "usage": None,
            "completed_at": None,
        }
        events: list[tuple[str, Json]] = [
            (kind, {"response": begun}) for kind in ("created", "in_progress")
        ]
        for index, item in enumerate(reply["output"]):
            events += [(kind, {"output_index": index, **data}) for kind, data in _item_events(item)]
        for number, (kind, data) in enumerate([*events, ("completed", {"response": reply})]):
            yield frame({"type": f"response.{kind}", "sequence_number": number, **data}, named=True)

    def error_event(self, status: int, message: str) -> bytes:
        # The SDK yields the documented flat event, and raises only on an `error` key.
        flat = {"type": "error", "code": "server_error", "message": message, "param": None}
        return frame(flat | error_body(self.protocol, status, message), named=True)


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    lists = [name for name in ("summary", "content") if item.get(name)]
    emptied: Json = {name: [] for name in lists}
    yield "output_item.added", {"item": {**item, **emptied, "status": "in_progress"}}
    for name in lists:
        for index, part in enumerate(item[name]):
            at = {"item_id": item.get("id"), f"{name}_index": index}
            part_kind, text_kind = "content_part", part["type"]
            if name == "summary":
                part_kind, text_kind = "reasoning_summary_part", "reasoning_summary_text"
            scores = {"logprobs": part.get("logprobs") or []} if text_kind == "output_text" else {}
            yield f"{part_kind}.added", {**at, "part": {**without(part, "logprobs"), "text": ""}}
            yield f"{text_kind}.delta", {**at, "delta": part["text"], **scores}
            yield f"{text_kind}.done", {**at, "text": part["text"], **scores}
            yield f"{part_kind}.done", {**at, "part": part}
    yield "output_item.done", {"item": item}
