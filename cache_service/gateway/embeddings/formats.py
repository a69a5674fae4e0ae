"""Each provider's request for embeddings, as a list of inputs. Any method may raise `MISSHAPEN`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from cache_service.gateway.requests.call import Call
from cache_service.gateway.wire import Json, encode, without


class Format(ABC):
    @abstractmethod
    def split(self, body: Json) -> tuple[list[Any], Json] | None:
        """The inputs, and the options for them all. None if a vector may depend on more."""

    @abstractmethod
    def asking(self, body: Json, inputs: list[Any]) -> Json:
        """The request for only these."""

    @abstractmethod
    def vectors(self, reply: Json) -> list[Json]:
        """One item for each input, in their order."""

    @abstractmethod
    def reply(self, items: Sequence[bytes], rest: Json) -> bytes:
        """`items` are joined as they are: parsing a large batch would take a second."""


def _spliced(name: bytes, value: bytes, rest: Json) -> bytes:
    return b'{"%s":%s%s' % (name, value, b"," + encode(rest)[1:] if rest else b"}")


def _is_tokens(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(n) is int for n in value)


def _checked(item: Json, name: str) -> Json:
    if not (item[name] and isinstance(item[name], list | str)):
        raise ValueError("an embedding is empty")
    return item


class _OpenAi(Format):
    def split(self, body: Json) -> tuple[list[Any], Json] | None:
        given = body["input"]
        inputs = given if isinstance(given, list) and not _is_tokens(given) else [given]
        # With Jina's late chunking, each vector depends on the whole batch.
        if body.get("late_chunking") or not all(
            isinstance(i, str) or _is_tokens(i) for i in inputs
        ):
            return None
        return inputs, {"encoding_format": "float", **without(body, "input", "user")}

    def asking(self, body: Json, inputs: list[Any]) -> Json:
        return {**body, "input": inputs}

    def vectors(self, reply: Json) -> list[Json]:
        # Gemini's OpenAI route leaves out an index of 0.
        items = {item.get("index", at): item for at, item in enumerate(reply["data"])}
        return [
            _checked(without(items[at], "index"), "embedding") for at in range(len(reply["data"]))
        ]

    def reply(self, items: Sequence[bytes], rest: Json) -> bytes:
        data = b",".join(b'{"index":%d,%s' % (at, item[1:]) for at, item in enumerate(items))
        usual = {"object": "list", "usage": {"prompt_tokens": 0, "total_tokens": 0}}
        return _spliced(b"data", b"[%s]" % data, usual | without(rest, "data"))


def _is_inline(request: Json) -> bool:
    parts = request["content"]["parts"]
    return all(set(part) <= {"text", "inlineData", "inline_data"} for part in parts)


class _GeminiBatch(Format):
    def split(self, body: Json) -> tuple[list[Any], Json] | None:
        inputs = list(body["requests"])
        return (inputs, without(body, "requests")) if all(map(_is_inline, inputs)) else None

    def asking(self, body: Json, inputs: list[Any]) -> Json:
        return {**body, "requests": inputs}

    def vectors(self, reply: Json) -> list[Json]:
        return [_checked(item, "values") for item in reply["embeddings"]]

    def reply(self, items: Sequence[bytes], rest: Json) -> bytes:
        return _spliced(
            b"embeddings", b"[%s]" % b",".join(items), without(rest, "embeddings", "model")
        )


class _GeminiSingle(Format):
    def split(self, body: Json) -> tuple[list[Any], Json] | None:
        return ([body], {}) if _is_inline(body) else None

    def asking(self, body: Json, inputs: list[Any]) -> Json:
        return body

    def vectors(self, reply: Json) -> list[Json]:
        return [_checked(reply["embedding"], "values")]

    def reply(self, items: Sequence[bytes], rest: Json) -> bytes:
        return _spliced(b"embedding", items[0], without(rest, "embedding", "model"))


def format_of(call: Call) -> Format:
    if call.api.protocol == "openai":
        return _OpenAi()
    return _GeminiBatch() if call.path.endswith(":batchEmbedContents") else _GeminiSingle()
