"""A provider's whole reply, from an answer's text."""

import uuid

from cache_service.gateway.protocols.base import Api
from cache_service.gateway.wire import Json


def reply_saying(api: Api, model: str | None, text: str) -> Json:
    """The reply of a model that said this, less what `Api.renewed` adds on each hit."""
    said = {"role": "assistant"}
    match api.name:
        case "chat":
            message = {**said, "content": text, "refusal": None}
            choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
            return {"object": "chat.completion", "model": model, "choices": [choice]}
        case "responses":
            part = {"type": "output_text", "text": text, "annotations": []}
            item = {**said, "type": "message", "status": "completed", "content": [part]}
            return {
                "id": f"resp_{uuid.uuid4().hex}",
                "object": "response",
                "model": model,
                "status": "completed",
                "output": [{"id": f"msg_{uuid.uuid4().hex}", **item}],
                "parallel_tool_calls": True,
                "tool_choice": "auto",
                "tools": [],
            }
        case "messages":
            stop = {"stop_reason": "end_turn", "stop_sequence": None}
            content = [{"type": "text", "text": text}]
            return {**said, "type": "message", "model": model, "content": content, **stop}
    turn = {"role": "model", "parts": [{"text": text}]}
    candidate = {"index": 0, "content": turn, "finishReason": "STOP"}
    return {"candidates": [candidate], "modelVersion": model}
