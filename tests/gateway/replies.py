"""The fake provider's replies: for each API, one plain and the same as stream events.

A None among the events marks the place after the first words, where a stream may stall or fail.
"""

from dataclasses import dataclass


@dataclass
class Counts:
    input: int
    output: int
    read: int = 0
    written: int = 0
    written_long: int = 0


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat(number, model, body, text, counts, script):
    finish = {"length": "length", "tool": "tool_calls"}.get(script.finish, "stop")
    extra = {"reasoning_content": "Let me see."} if script.rich else {}
    if script.finish == "refusal":
        extra["refusal"] = "No."
    if script.finish == "tool":
        function = {"name": "get_stock", "arguments": "{}"}
        extra["tool_calls"] = [{"index": 0, "id": "c1", "type": "function", "function": function}]
    halves = _halves(text)
    tokens = [{"token": t, "logprob": -0.5, "bytes": None, "top_logprobs": []} for t in halves]

    def logprobs(some):
        return {"content": some, "refusal": None} if script.rich else None

    details = {"cached_tokens": counts.read, "cache_write_tokens": counts.written}
    usage = {
        "prompt_tokens": counts.input,
        "completion_tokens": counts.output,
        "total_tokens": counts.input + counts.output,
        "prompt_tokens_details": details,
    }
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": model}
    head["service_tier"] = script.tier or "default"
    message = {"role": "assistant", "content": text, **extra}
    indexes = range(body.get("n", 1))
    whole = {"message": message, "finish_reason": finish, "logprobs": logprobs(tokens)}
    choices = [{"index": index, **whole} for index in indexes]
    reply = {**head, "object": "chat.completion", "choices": choices, "usage": usage}

    def chunks(delta, finish=None, logprobs=None):
        piece = {"delta": delta, "finish_reason": finish, "logprobs": logprobs}
        return [{**head, "choices": [{"index": i, **piece}], "obfuscation": "x"} for i in indexes]

    head["object"] = "chat.completion.chunk"
    events = [
        *chunks({"role": "assistant", "content": "", **extra}),
        *chunks({"content": halves[0]}, None, logprobs(tokens[:1])),
        None,
        *chunks({"content": halves[1]}, None, logprobs(tokens[1:])),
        *chunks({}, finish),
    ]
    if body.get("stream_options", {}).get("include_usage"):
        events.append({**head, "choices": [], "usage": usage})
    return reply | {"metadata": body.get("metadata")}, events


def responses(number, model, body, text, counts, script):
    part = {"type": "output_text", "text": text, "annotations": []}
    said = {"type": "refusal", "refusal": "No."} if script.finish == "refusal" else part
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": [said]}
    output = [message | {"status": "completed"}]
    if script.rich:
        summary = [{"type": "summary_text", "text": "Let me see."}]
        output.append({"id": "rs_1", "type": "reasoning", "summary": summary})
        output[-1]["encrypted_content"] = "sealed"
    if script.finish == "tool":
        output.append({"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"})
    details = {"cached_tokens": counts.read, "cache_write_tokens": counts.written}
    details["cache_write_tokens_details"] = {"ttl_12h_tokens": counts.written_long}
    status = "incomplete" if script.finish == "length" else "completed"
    reply = {
        **{name: body.get(name) for name in ("metadata", "user", "prompt_cache_key")},
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": status,
        "output": output,
        "service_tier": script.tier or "default",
        "usage": {
            "input_tokens": counts.input,
            "output_tokens": counts.output,
            "total_tokens": counts.input + counts.output,
            "input_tokens_details": details,
        },
    }
    at = {"item_id": message["id"], "output_index": 0, "content_index": 0}
    first, second = ({**at, "delta": half, "logprobs": []} for half in _halves(text))
    begun = reply | {"status": "in_progress", "output": [], "usage": None}
    steps = [
        ("created", {"response": begun}),
        ("output_item.added", {"output_index": 0, "item": message | {"content": []}}),
        ("content_part.added", {**at, "part": part | {"text": ""}}),
        ("output_text.delta", first),
        ("output_text.delta", second),
        ("output_item.done", {"output_index": 0, "item": output[0]}),
        (status, {"response": reply}),
    ]
    events = [
        {"type": f"response.{kind}", "sequence_number": index, **data}
        for index, (kind, data) in enumerate(steps)
    ]
    return reply, [*events[:4], None, *events[4:]]


def messages(number, model, body, text, counts, script):
    stops = {"stop": "end_turn", "length": "max_tokens", "refusal": "refusal", "tool": "tool_use"}
    first, second = ({"type": "text_delta", "text": half} for half in _halves(text))
    blocks = [({"type": "text", "text": text}, {"text": ""}, [first, None, second])]
    if script.rich:
        citation = {"type": "char_location", "cited_text": "30", "document_index": 0}
        blocks[0][0]["citations"] = [citation]
        blocks[0][1]["citations"] = None
        blocks[0][2].append({"type": "citations_delta", "citation": citation})
        thought = {"thinking": "Let me see.", "signature": "signed"}
        deltas = [{"type": f"{name}_delta", name: value} for name, value in thought.items()]
        blocks.insert(0, ({"type": "thinking", **thought}, dict.fromkeys(thought, ""), deltas))
    if script.finish == "tool":
        blocks.append(({"type": "tool_use", "id": "t1", "name": "f", "input": {}}, {}, []))
    usage = {
        "input_tokens": counts.input - counts.read - counts.written,
        "cache_read_input_tokens": counts.read,
        "cache_creation_input_tokens": counts.written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": counts.written - counts.written_long,
            "ephemeral_1h_input_tokens": counts.written_long,
        },
        "output_tokens": counts.output,
        "service_tier": script.tier or "standard",
    }
    stop = {"stop_reason": stops[script.finish], "stop_sequence": None}
    reply = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": model, **stop}
    begun = reply | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": begun}, {"type": "ping"}]
    for index, (block, blank, deltas) in enumerate(blocks):
        at = {"index": index}
        events.append({"type": "content_block_start", **at, "content_block": block | blank})
        events += [d and {"type": "content_block_delta", **at, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", **at})
    final = {"input_tokens": None, "output_tokens": counts.output}
    events += [{"type": "message_delta", "delta": stop, "usage": final}, {"type": "message_stop"}]
    return reply | {"content": [block for block, _, _ in blocks], "usage": usage}, events


def gemini(number, model, body, text, counts, script):
    finish = {"length": "MAX_TOKENS", "refusal": "SAFETY"}.get(script.finish, "STOP")
    before = [{"text": "Let me see.", "thought": True}] if script.rich else []
    signed = {"thoughtSignature": "c2lnbmVk"} if script.rich else {}
    after = [{"functionCall": {"name": "f", "args": {}}}] if script.finish == "tool" else []
    usage = {"promptTokenCount": counts.input, "candidatesTokenCount": counts.output}
    usage |= {"cachedContentTokenCount": counts.read} if counts.read else {}
    usage |= {"serviceTier": script.tier} if script.tier else {}
    head = {"modelVersion": model, "responseId": f"g{number}"}

    def said(*parts, **more):
        content = {"role": "model", "parts": list(parts)}
        return {"candidates": [{"content": content, "index": 0, **more}], **head}

    first, second = _halves(text)
    reply = said(*before, {"text": text, **signed}, *after, finishReason=finish)
    last = said({"text": second, **signed}, *after, finishReason=finish)
    events = [said(*before, {"text": first}), None, last, {"usageMetadata": usage, **head}]
    return reply | {"usageMetadata": usage}, events


REPLIES = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
