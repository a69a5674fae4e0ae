"""Request bodies that go on to the backend as they arrive."""

import asyncio
import re
from collections.abc import AsyncIterator

from fastapi import Request

from cache_service.core.errors import InvalidInputError
from cache_service.gateway.errors import ProxyError
from cache_service.gateway.requests.call import Upload

_BOUNDARY = re.compile(r'boundary="?([^";\s]+)', re.IGNORECASE)
_MODEL_FIELD = (
    rb'\r\n(?:[^\r\n]{1,200}\r\n){0,3}?(?i:content-disposition): ?form-data; ?name="?model"?\r\n'
    rb"(?:[^\r\n]{1,200}\r\n){0,3}\r\n([^\r\n]{0,256})\r\n"
)
_LONGEST_FIELD = 2_048


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


async def _chunks(request: Request, received: asyncio.Event) -> AsyncIterator[bytes]:
    while not received.is_set():
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ProxyError(400, "The connection closed before the body was complete.")
        if not message.get("more_body"):
            received.set()
        yield message.get("body", b"")


def stream_of(request: Request) -> Upload | None:
    """None if there is no body."""
    headers, received = request.headers, asyncio.Event()
    length = None if "transfer-encoding" in headers else int(headers.get("content-length", 0))
    if length == 0:
        return None
    return Upload(headers.get("content-type"), length, _chunks(request, received), received)


async def form_of(request: Request, model: str | None, limit: int) -> tuple[Upload, str | None]:
    """A form, and its `model`. That chooses the backend, so all before it waits in memory.

    A `model` that is given takes the place of the form's own.
    """
    upload, boundary = stream_of(request), _BOUNDARY.search(request.headers["content-type"])
    if upload is None or boundary is None:
        raise InvalidInputError("body", "is a form with no content, or no boundary")
    delimiter = b"--" + boundary[1].encode("latin-1")
    field, head, found = re.compile(re.escape(delimiter) + _MODEL_FIELD), bytearray(), None
    async for chunk in upload.chunks:
        searched = max(0, len(head) - _LONGEST_FIELD)
        head += chunk
        if found := field.search(head, searched):
            break
        if len(head) > limit:
            raise ProxyError(
                413, f"The form has no model in its first {limit} bytes; put it first."
            )
    start = bytes(head)
    if model is None:
        model = found[1].decode(errors="replace") if found else None
    elif found:
        start = start[: found.start(1)] + model.encode() + start[found.end(1) :]
    else:
        header = b'\r\nContent-Disposition: form-data; name="model"\r\n\r\n'
        start = delimiter + header + model.encode() + b"\r\n" + start

    async def chunks() -> AsyncIterator[bytes]:
        yield start
        async for chunk in upload.chunks:
            yield chunk

    length = upload.length and upload.length + len(start) - len(head)
    return Upload(upload.content_type, length, chunks(), upload.received), model
