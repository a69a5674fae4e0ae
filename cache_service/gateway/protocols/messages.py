"""Anthropic Messages."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage, tier_of
from cache_service.gateway.protocols.base import Api, Assembler, gravest, unknown_kind
from cache_service.gateway.wire import Json, frame, without

_REASONING = ("thinking", "redacted_thinking")
_SAID = ("text", *_REASONING)
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")
_COUNTS = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)


class _Events(Assembler):
    def add(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self.reply = {**event["message"], "content": []}
            case "content_block_start":
                self.reply["content"].append(dict(event["content_block"]))
            case "content_block_delta":
                self._add_delta(self.reply["content"][event["index"]], event["delta"])
            case "message_delta":
                self.reply |= event["delta"] | without(event, "type", "delta", "usage")
                counts = {name: n for name, n in event.get("usage", {}).items() if n is not None}
                self.reply["usage"] = self.reply.get("usage", {}) | counts
                self.ending = bool(self.reply.get("stop_reason"))
            case "message_stop":
                self.ending = self.ended = True
            case "error":
                self.failed = True
            case kind if kind not in ("ping", "content_block_stop"):
                self.lossless = False

    def _add_delta(self, block: Json, delta: Json) -> None:
        match delta["type"].removesuffix("_delta"):
            case "text" | "thinking" as name:
                block[name] += delta[name]
            case "signature":
                block["signature"] = delta["signature"]
            case "citations":
                block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
            case _:
                self.lossless = False

    @property
    def cut_short(self) -> bool:
        return not self.ended


class Messages(Api):
    name = "messages"
    protocol = "anthropic"
    marker = "cache_control"
    layout = (
        "model",
        "tools",
        "speed",
        "system",
        "tool_choice",
        "thinking",
        "output_config",
        "messages",
    )
    neutral = (
        "metadata",
        "stream",
        "service_tier",
        "cache_control",
        "diagnostics",
        "speed",
        "inference_geo",
        "billing_policy",
        "fallback_credit_token",
    )
    tool_fields = ("tools", "tool_choice", "mcp_servers")
    system_fields = ("system",)
    state_fields = ("container", "thread", "resumption")
    assembler = _Events

    def canonical(self, body: Json) -> Json:
        return {**super().canonical(body), "system": self.parts(body.get("system"))}

    def without_offered_tools(self, body: Json) -> Json:
        is_free = (body.get("tool_choice") or {}).get("type") in (None, "auto", "none")
        are_own = all(tool.get("type") in (None, "custom") for tool in body.get("tools") or ())
        return without(body, "tools", "tool_choice") if is_free and are_own else body

    def turn_bypass(self, turn: Json) -> Reason | None:
        return gravest(map(self._block_bypass, self.parts(turn["content"])))

    def _block_bypass(self, block: Json) -> Reason | None:
        if block["type"] in (*_SAID, "search_result"):
            return None
        if block["type"] not in ("image", "document"):
            return unknown_kind(block["type"])
        source = block["source"]
        if source["type"] == "content":
            return self.turn_bypass(source)
        return None if source["type"] in ("base64", "text") else Reason.SERVER_STATE

    def end_users(self, body: Json) -> list[Any]:
        return [(body.get("metadata") or {}).get("user_id")]

    def may_mark(self, role: str | None, part: Any) -> bool:
        if isinstance(part, str):
            return role is not None and bool(part.strip())
        if part.get("type") == "text":
            return bool(part["text"].strip())
        if role == "tools":
            return not part.get("defer_loading")
        return part.get("type") in ("image", "document", "tool_use", "tool_result")

    def may_mark_turn(self, turn: Json) -> bool:
        # The API refuses a marker on a system message that lasts for one turn.
        return turn.get("clear_at") in (None, "never")

    def usage(self, reply: Json) -> Usage:
        usage = reply["usage"]
        # Compaction and an advisor are billed, but left out of the totals.
        steps = usage.get("iterations") or ()
        own = [usage, *(step for step in steps if step["type"] == "compaction")]
        advice = [step for step in steps if step["type"] == "advisor_message"]
        return replace(
            _summed(own, reply.get("model")),
            advisors=tuple(_summed([step], step["model"]) for step in advice),
            tier="fast" if usage.get("speed") == "fast" else tier_of(usage.get("service_tier")),
            us_only=usage.get("inference_geo") == "us",
        )

    def unfit(self, reply: Json) -> Reason | None:
        blocks, usage = reply["content"], reply.get("usage") or {}
        if other := gravest(unknown_kind(b["type"]) for b in blocks if b["type"] not in _SAID):
            return other
        if reply.get("container") or any((usage.get("server_tool_use") or {}).values()):
            return Reason.TOOLS
        if any(step["type"] == "fallback_message" for step in usage.get("iterations") or ()):
            return Reason.UNSUPPORTED
        finished = reply["stop_reason"] in ("end_turn", "stop_sequence")
        return None if finished and any(b.get("text") for b in blocks) else Reason.INCOMPLETE

    def texts(self, reply: Json) -> list[str]:
        return ["".join(block["text"] for block in reply["content"] if block["type"] == "text")]

    def storable(self, reply: Json) -> Json:
        return without(reply, "id", "usage", "diagnostics")

    def without_reasoning(self, kept: Json) -> Json:
        return {**kept, "content": [b for b in kept["content"] if b["type"] not in _REASONING]}

    def renewed(self, kept: Json, body: Json, now: float) -> Json:
        return {"id": f"msg_{uuid.uuid4().hex}", **kept, "usage": dict.fromkeys(_COUNTS, 0)}

    def events(self, reply: Json, body: Json) -> Iterator[bytes]:
        stop = {name: reply[name] for name in _STOP_FIELDS if name in reply}
        begun = {**reply, "content": [], **dict.fromkeys(stop)}
        events: list[Json] = [{"type": "message_start", "message": begun}]
        for index, block in enumerate(reply["content"]):
            blank, deltas = _take_apart(block)
            events.append({"type": "content_block_start", "index": index, "content_block": blank})
            events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": stop, "usage": reply["usage"]})
        return (frame(event, named=True) for event in (*events, {"type": "message_stop"}))


def _summed(steps: list[Json], model: str | None) -> Usage:
    fresh, written, read, output = (sum(step.get(name) or 0 for step in steps) for name in _COUNTS)
    lifetimes = [step.get("cache_creation") or {} for step in steps]
    return Usage(
        input=fresh + written + read,
        output=output,
        read=None if steps[0].get("cache_read_input_tokens") is None else read,
        written=written,
        written_long=sum(split.get("ephemeral_1h_input_tokens") or 0 for split in lifetimes),
        model=model,
    )


def _take_apart(block: Json) -> tuple[Json, list[Json]]:
    """A block as its stream starts it, and the deltas that fill it."""
    blank = dict(block)
    deltas = [{"type": "citations_delta", "citation": c} for c in block.get("citations") or ()]
    if deltas:
        blank["citations"] = []
    for name in ("text", "thinking", "signature"):
        if name in block:
            blank[name] = ""
            deltas.append({"type": f"{name}_delta", name: block[name]})
    return blank, deltas
