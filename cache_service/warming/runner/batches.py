"""The batch APIs of OpenAI and Anthropic."""

import json
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import httpx2

from cache_service.gateway.upstream.backends import Backend
from cache_service.gateway.wire import MISSHAPEN, Json, encode
from cache_service.warming.runner.journal import Submission

_TAG = "cache_service_warm"
_PASSING = ("api_error", "overloaded_error", "rate_limit_error", "timeout_error")


class BatchError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refused(self) -> bool:
        """Whether the provider certainly did not act on the call."""
        return self.status is not None and 400 <= self.status < 500 and self.status != 408

    @property
    def passing(self) -> bool:
        return self.status is None or is_passing(self.status)


def is_passing(status: int) -> bool:
    """Whether the same call may succeed later."""
    return status in (408, 409, 429) or status >= 500


def message_in(body: Any) -> str:
    """Of an error in any provider's shape, or in the service's own."""
    while isinstance(body, dict):
        body = body.get("error") or body.get("message") or body.get("detail")
    return "".join(filter(str.isprintable, str(body or "no message")))[:500]


def error_of(response: httpx2.Response) -> str:
    try:
        return f"{response.status_code}, {message_in(response.json())}"
    except ValueError:
        return f"{response.status_code}, {response.reason_phrase}"


@dataclass(frozen=True, slots=True)
class Result:
    custom_id: str
    reply: Json | None = None
    error: str = ""
    retry: bool = False


@dataclass(frozen=True, slots=True)
class Ending:
    """A batch that is over."""

    files: tuple[str, ...]
    error: str = "the batch ended without a result for it"
    retry: bool = False
    """These two are for the requests that have no result."""


class BatchApi(ABC):
    route: ClassVar[str]
    page_after: ClassVar[str]

    def __init__(
        self, client: httpx2.AsyncClient, backend: Backend, headers: Mapping[str, str]
    ) -> None:
        self._client = client
        self._backend = backend
        key = backend.settings.api_key
        self._headers = {**headers, **(self._credentials(key.get_secret_value()) if key else {})}

    @abstractmethod
    def _credentials(self, key: str) -> dict[str, str]: ...

    @abstractmethod
    async def prepare(self, tag: str, url: str, bodies: Mapping[str, Json]) -> Json:
        """The body for `create`, from requests by custom id. Nothing is billed yet."""

    @abstractmethod
    def _ending(self, batch: Json) -> Ending | None: ...

    @abstractmethod
    def _result(self, line: Json) -> Result: ...

    @abstractmethod
    async def _is(self, batch: Json, wanted: Submission) -> bool | None:
        """None if that cannot be told yet."""

    async def create(self, body: Json) -> str:
        headers = {"content-type": "application/json"}
        with self._translated():
            return str((await self._call("POST", self.route, headers, content=encode(body)))["id"])

    async def newest(self) -> str | None:
        with self._translated():
            page = await self._call("GET", self.route, params={"limit": 1})
            return page["data"][0]["id"] if page["data"] else None

    async def find(self, wanted: Submission) -> str | bool:
        """The id of a batch whose creation got no reply, or else whether it may yet turn up."""
        params: Json = {"limit": 100}
        undecided = False
        with self._translated():
            while True:
                page = await self._call("GET", self.route, params=params)
                for batch in page["data"]:
                    if batch["id"] == wanted.newest:
                        return undecided
                    if verdict := await self._is(batch, wanted):
                        return str(batch["id"])
                    undecided |= verdict is None
                if not page["has_more"]:
                    return undecided
                params[self.page_after] = page["data"][-1]["id"]

    async def ending(self, batch_id: str) -> Ending | None:
        with self._translated():
            return self._ending(await self._call("GET", f"{self.route}/{batch_id}"))

    async def results(self, ending: Ending) -> AsyncGenerator[Result, None]:
        """Each file is fetched whole, since no download would stay open while all are stored."""
        for path in ending.files:
            with self._translated(), tempfile.TemporaryFile() as file:
                async with aclosing(await self._send("GET", path)) as response:
                    async for chunk in response.aiter_bytes():
                        file.write(chunk)
                file.seek(0)
                for line in filter(bytes.strip, file):
                    yield self._result(json.loads(self._backend.redact(line)))

    async def _call(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **parts: Any
    ) -> Any:
        async with aclosing(await self._send(method, path, headers, **parts)) as response:
            return json.loads(self._backend.redact(await response.aread()))

    async def _send(
        self, method: str, path: str, headers: Mapping[str, str] | None = None, **parts: Any
    ) -> httpx2.Response:
        settings = self._backend.settings
        request = self._client.build_request(
            method,
            str(settings.base_url).rstrip("/") + path,
            headers={**self._headers, **(headers or {})},
            timeout=settings.timeout,
            **parts,
        )
        response = await self._client.send(request, stream=True)
        if not response.is_success:
            said = self._backend.redact(await response.aread())
            cause = error_of(httpx2.Response(response.status_code, content=said))
            message = f"The backend {self._backend.name!r} answered {method} {path} with {cause}"
            raise BatchError(message, response.status_code)
        return response

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise BatchError(str(self._backend.failure(error))) from error
        except MISSHAPEN as error:
            message = f"The backend {self._backend.name!r} did not answer as a batch API does."
            raise BatchError(message) from error


class OpenAiBatches(BatchApi):
    route = "/batches"
    page_after = "after"

    def _credentials(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    async def prepare(self, tag: str, url: str, bodies: Mapping[str, Json]) -> Json:
        content = b"".join(
            encode({"custom_id": name, "method": "POST", "url": url, "body": body}) + b"\n"
            for name, body in bodies.items()
        )
        files = {"file": (f"warm-{tag}.jsonl", content, "application/jsonl")}
        with self._translated():
            file = await self._call("POST", "/files", data={"purpose": "batch"}, files=files)
            window = {"completion_window": "24h", "metadata": {_TAG: tag}}
            return {"input_file_id": file["id"], "endpoint": url, **window}

    async def _is(self, batch: Json, wanted: Submission) -> bool:
        return bool((batch.get("metadata") or {}).get(_TAG) == wanted.tag)

    def _ending(self, batch: Json) -> Ending | None:
        status = batch["status"]
        if status not in ("completed", "failed", "expired", "cancelled"):
            return None
        ids = (batch.get("output_file_id"), batch.get("error_file_id"))
        files = tuple(f"/files/{name}/content" for name in ids if name)
        if status == "completed":
            return Ending(files)
        errors = (batch.get("errors") or {}).get("data") or ()
        error = ": ".join([f"the batch ended as {status}", *map(message_in, errors[:1])])
        full = any(item.get("code") == "token_limit_exceeded" for item in errors)
        return Ending(files, error, retry=status == "expired" or full)

    def _result(self, line: Json) -> Result:
        name, response = line["custom_id"], line.get("response")
        if not response:
            expired = line["error"].get("code") == "batch_expired"
            return Result(name, error=message_in(line["error"]), retry=expired)
        status, body = response["status_code"], response.get("body")
        if status == 200:
            return Result(name, dict(body))
        broke = ((body or {}).get("error") or {}).get("code") == "insufficient_quota"
        retry = is_passing(status) and not broke
        return Result(name, error=f"{status}, {message_in(body)}", retry=retry)


class AnthropicBatches(BatchApi):
    route = "/v1/messages/batches"
    page_after = "after_id"

    def _credentials(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    async def prepare(self, tag: str, url: str, bodies: Mapping[str, Json]) -> Json:
        return {"requests": [{"custom_id": name, "params": body} for name, body in bodies.items()]}

    async def _is(self, batch: Json, wanted: Submission) -> bool | None:
        """A batch has no label, and shows its custom ids only once it is over."""
        if sum(batch["request_counts"].values()) != wanted.size or batch.get("archived_at"):
            return False
        if (ending := self._ending(batch)) is None:
            return None
        async with aclosing(self.results(ending)) as results:
            async for result in results:
                return result.custom_id.startswith(wanted.tag)
        return False

    def _ending(self, batch: Json) -> Ending | None:
        # Not `results_url`: the key goes to the configured address and to no other.
        files = (f"{self.route}/{batch['id']}/results",)
        return Ending(files) if batch["processing_status"] == "ended" else None

    def _result(self, line: Json) -> Result:
        name, result = line["custom_id"], line["result"]
        if result["type"] == "succeeded":
            return Result(name, dict(result["message"]))
        if result["type"] == "errored":
            kind = result["error"]["error"]["type"]
            return Result(name, error=f"{kind}, {message_in(result)}", retry=kind in _PASSING)
        expired = result["type"] == "expired"
        return Result(name, error=f"the request ended as {result['type']}", retry=expired)


BATCH_APIS: dict[str, type[BatchApi]] = {"openai": OpenAiBatches, "anthropic": AnthropicBatches}
