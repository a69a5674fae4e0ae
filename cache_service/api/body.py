"""Request bodies: read within a size limit, and parsed as strict JSON."""

import json
import re
from typing import Any, NoReturn, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ValidationError

from cache_service.api.problems import invalid
from cache_service.cache.apart import apart
from cache_service.core.large import decoded
from cache_service.core.limits import MAX_DEPTH

M = TypeVar("M", bound=BaseModel)

_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]|(?P<lone>ud[89a-f]))", re.IGNORECASE)


async def read_body(request: Request, limit: int) -> bytes:
    """The raw body. One that is too large is refused before the rest of it is read."""
    declared, size, chunks = int(request.headers.get("content-length", 0)), 0, []
    while max(declared, size) <= limit:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "The connection closed before the body was complete.")
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if not message.get("more_body") and size <= limit:
            return await apart(size, b"".join, chunks)
    raise HTTPException(413, f"The body is larger than the limit of {limit} bytes.")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def parse_json(body: bytes) -> Any:
    try:
        if any(escape["lone"] for escape in _ESCAPE.finditer(body)):
            raise ValueError("it has a lone surrogate")
        return decoded(body.decode(), DECODER)
    except RecursionError:
        cause = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
    except ValueError as error:
        cause = "it has a number out of range" if "int_max_str" in str(error) else str(error)
    raise HTTPException(400, f"The body is not valid UTF-8 JSON: {cause}.")


def parse(model: type[M], body: bytes) -> M:
    try:
        return model.model_validate(parse_json(body) if body.strip() else {})
    except ValidationError as error:
        raise invalid(error.errors(include_input=False, include_url=False)) from None


def described(model: type[BaseModel]) -> dict[str, Any]:
    """The OpenAPI request body of a route that parses `model` itself."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(item) for item in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return inlined(definitions[node["$ref"].rpartition("/")[2]])
        return {key: inlined(value) for key, value in node.items()}

    content = {"schema": inlined(schema), "example": schema["examples"][0]}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}
