"""Gemini generateContent."""

import secrets
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from cache_service.core.reasons import Reason
from cache_service.gateway.billing.usage import Usage, tier_of
from cache_service.gateway.protocols.base import Api, Assembler, gravest, unknown_kind
from cache_service.gateway.wire import Json, frame, without

_PLAIN = ("text", "inlineData", "thought", "thoughtSignature", "mediaResolution", "videoMetadata")
_SENT_IN_PIECES = ("citationMetadata", "logprobsResult")


def _camel(value: Json) -> Json:
    """The API takes both spellings of a field. Given both at once, neither may hide the other."""
    renamed = {to_camel(name) if "_" in name else name: item for name, item in value.items()}
    if len(renamed) < len(value):
        raise ValueError("a field is given under two spellings")
    return renamed


def _parts_bypass(parts: list[Json]) -> Reason | None:
    return gravest(
        Reason.SERVER_STATE if name == "fileData" else unknown_kind(name)
        for part in parts
        for name, value in _camel(part).items()
        if name not in _PLAIN and value is not None
    )


class _Chunks(Assembler):
    def __init__(self) -> None:
        super().__init__()
        self._candidates: dict[int, Json] = {}

    def add(self, event: Json) -> None:
        if event.get("error"):
            self.failed = True
            return
        for piece in event.get("candidates") or ():
            self._add_candidate(piece)
        candidates = [self._candidates[index] for index in sorted(self._candidates)]
        self.reply |= {**event, "candidates": candidates}
        blocked = self.reply.get("promptFeedback", {}).get("blockReason")
        finished = candidates and all(c.get("finishReason") for c in candidates)
        self.ending = bool(blocked or finished)

    def finish(self) -> None:
        self.ended |= self.ending

    def _add_candidate(self, piece: Json) -> None:
        blank = {"content": {"role": "model", "parts": []}}
        candidate = self._candidates.setdefault(piece.get("index", 0), blank)
        candidate |= without(piece, "content", *_SENT_IN_PIECES)
        for group in _SENT_IN_PIECES:
            for name, value in piece.get(group, {}).items():
                held = candidate.setdefault(group, {})
                held[name] = held[name] + value if name in held else value
        parts = candidate["content"]["parts"]
        for part in piece.get("content", {}).get("parts", ()):
            # A signature closes the part that it came with.
            last = parts[-1] if parts else {}
            is_open = "text" in last and set(last) <= {"text", "thought"}
            if is_open and "text" in part and last.get("thought") == part.get("thought"):
                parts[-1] = {**part, "text": last["text"] + part["text"]}
            else:
                parts.append(part)


class Gemini(Api):
    name = "gemini"
    protocol = "gemini"
    history = "contents"
    content = "parts"
    layout = ("tools", "toolConfig", "systemInstruction", "contents")
    neutral = ("labels", "store", "serviceTier", "cacheControl")
    tool_fields = ("tools", "toolConfig")
    system_fields = ("systemInstruction",)
    state_fields = ("cachedContent", "continuationToken")
    assembler = _Chunks

    def spelled(self, body: Json) -> Json:
        return _camel(body)

    def turns(self, body: Json) -> list[Json]:
        return [{**turn, "role": turn.get("role") or "user"} for turn in body["contents"]]

    def parts(self, content: Any) -> list[Json]:
        return [_camel(part) for part in content or ()]

    def bypass(self, body: Json) -> Reason | None:
        system = body.get("systemInstruction") or {}
        return super().bypass(body) or _parts_bypass(system.get("parts", []))

    def without_offered_tools(self, body: Json) -> Json:
        config = _camel(body.get("toolConfig") or {})
        mode = (config.pop("functionCallingConfig", None) or {}).get("mode") or "AUTO"
        is_free = not config and mode.upper() in ("AUTO", "NONE", "VALIDATED")
        are_own = all({*_camel(t)} == {"functionDeclarations"} for t in body.get("tools") or ())
        return without(body, *self.tool_fields) if is_free and are_own else body

    def turn_bypass(self, turn: Json) -> Reason | None:
        return _parts_bypass(turn["parts"])

    def usage(self, reply: Json) -> Usage:
        usage = reply["usageMetadata"]
        return Usage(
            input=usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
            output=usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
            # This API leaves out every count that is zero.
            read=usage.get("cachedContentTokenCount", 0),
            model=reply.get("modelVersion"),
            tier=tier_of(usage.get("serviceTier")),
        )

    def has_all_answers(self, reply: Json, body: Json) -> bool:
        wanted = _camel(_camel(body).get("generationConfig") or {}).get("candidateCount") or 1
        return len(reply.get("candidates") or ()) >= wanted

    def unfit(self, reply: Json) -> Reason | None:
        if reply.get("usageMetadata", {}).get("toolUsePromptTokenCount"):
            return Reason.TOOLS
        if not reply.get("candidates") or reply.get("promptFeedback", {}).get("blockReason"):
            return Reason.INCOMPLETE
        for candidate in reply["candidates"]:
            parts = candidate.get("content", {}).get("parts", [])
            if other := _parts_bypass(parts):
                return other
            if candidate.get("groundingMetadata") or candidate.get("urlContextMetadata"):
                return Reason.TOOLS
            if candidate.get("continuationToken") or reply.get("continuationToken"):
                return Reason.SERVER_STATE
            said = [
                p for p in parts if not p.get("thought") and (p.get("text") or "inlineData" in p)
            ]
            if candidate.get("finishReason") != "STOP" or not said:
                return Reason.INCOMPLETE
        return None

    def texts(self, reply: Json) -> list[str]:
        choices = [candidate["content"]["parts"] for candidate in reply["candidates"]]
        return [
            "".join(p.get("text", "") for p in parts if not p.get("thought")) for parts in choices
        ]

    def storable(self, reply: Json) -> Json:
        return without(reply, "responseId", "usageMetadata", "createTime")

    def without_reasoning(self, kept: Json) -> Json:
        candidates = []
        for candidate in kept["candidates"]:
            content = candidate["content"]
            said = [
                without(p, "thoughtSignature") for p in content["parts"] if not p.get("thought")
            ]
            parts = [part for part in said if part not in ({}, {"text": ""})]
            candidates.append({**candidate, "content": {**content, "parts": parts}})
        return {**kept, "candidates": candidates}

    def renewed(self, kept: Json, body: Json, now: float) -> Json:
        usage = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
        return {**kept, "usageMetadata": usage, "responseId": secrets.token_urlsafe(16)}

    def events(self, reply: Json, body: Json) -> Iterator[bytes]:
        yield frame(reply)
