"""The fake provider's routes that hold no conversation: embeddings, audio, images and files."""

import base64
import hashlib
import json
import struct

from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

_IMAGE_USAGE = {
    "input_tokens": 100,
    "output_tokens": 1_000,
    "output_tokens_details": {"image_tokens": 1_000},
}


def vector(value):
    """Exact in float32, and different for each input."""
    return [byte / 256 for byte in hashlib.sha256(json.dumps(value).encode()).digest()[:4]]


def _embeddings(body, script):
    given = body["input"]
    inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    data = []
    for index, one in enumerate(inputs):
        numbers = vector(one)[: body.get("dimensions")]
        if body.get("encoding_format") == "base64":
            numbers = base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()
        data.append({"object": "embedding", "index": index, "embedding": numbers})
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), 1_000 * len(inputs))
    return {"object": "list", "data": data, "model": script.text or body["model"], "usage": usage}


def _gemini_vector(request):
    return {"values": vector(request["content"]["parts"][0].get("text"))}


async def _speech(script):
    yield b"first\xff"
    if script.gate:
        await script.gate.wait()
    yield b"last"


def _completion(body):
    piece = {"choices": [{"index": 0, "text": 'The "usage": {} of'}]}
    usage = {"usage": {"prompt_tokens": 1_000, "completion_tokens": 500}}
    if not body.get("stream"):
        return piece | usage
    events = map(json.dumps, (piece, {"choices": [], **usage}))
    frames = [f"data: {event}\n\n" for event in (*events, "[DONE]")]
    return StreamingResponse(iter(frames), media_type="text/event-stream")


def _held(request, call):
    path, file = request.url.path, {"id": "file-1", "name": "files/f1"}
    if path.endswith(":download") and not path.startswith("/download"):
        return RedirectResponse(f"/download{path}", 302)
    if path.endswith(("/content", ":download")):
        return Response(b"\x00held\xff", media_type="application/octet-stream")
    if path.endswith("/results"):
        return Response(json.dumps({"custom_id": "a", "result": {"type": "expired"}}))
    if "/messages/batches" in path:
        results = f"{request.base_url}v1/messages/batches/b1/results"
        return {"id": "b1", "processing_status": "ended", "results_url": results}
    if call.headers.get("x-goog-upload-command") == "start":
        return JSONResponse({}, headers={"x-goog-upload-url": f"{request.url}?upload_id=7"})
    if "upload_id" in request.query_params:
        return JSONResponse(
            {"file": {"name": "files/f1"}}, headers={"x-goog-upload-status": "final"}
        )
    return {"data": [file], "models": [file], "has_more": False, **file}


def other_reply(request, call, script):
    """None for a model list or a token count."""
    path = request.url.path
    match path.replace(":", "/").rpartition("/")[2]:
        case "embeddings":
            reply = _embeddings(call.body, script)
        case "embedContent":
            reply = {"embedding": _gemini_vector(call.body)}
        case "batchEmbedContents":
            reply = {"embeddings": [_gemini_vector(one) for one in call.body["requests"]]}
        case "moderations":
            reply = {"id": "modr-1", "results": [{"flagged": True}]}
        case "speech":
            reply = StreamingResponse(_speech(script), media_type="audio/mpeg")
        case "transcriptions":
            reply = {"text": "你好", "usage": {"type": "duration", "seconds": 60}}
        case "generations":
            reply = {"data": [{"b64_json": "A" * 200_000}], "usage": _IMAGE_USAGE}
        case "completions":
            reply = _completion(call.body)
        case _ if "/models" in path or path.endswith("_tokens"):
            return None
        case _:
            reply = _held(request, call)
    return JSONResponse(script.body or reply) if isinstance(reply, dict) else reply
