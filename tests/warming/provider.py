"""The fake provider, with OpenAI's and Anthropic's batch APIs."""

import asyncio
import email
import json
import random
import re
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

from starlette.responses import JSONResponse, Response

from tests.gateway.provider import KEY, Provider, Script
from tests.gateway.replies import REPLIES, Counts

APIS = {"/v1/chat/completions": "chat", "/v1/responses": "responses", "/v1/messages": "messages"}
ERRORS = {
    "overloaded": (503, "overloaded_error"),
    "invalid": (400, "invalid_request_error"),
}
WHEN = "2026-01-01T00:00:00Z"


@dataclass
class Batch:
    id: str
    url: str
    requests: dict
    """Bodies by custom id."""
    fields: dict
    results: list | None = None
    failed: bool = False

    @property
    def anthropic(self):
        return self.url == "/v1/messages"

    @property
    def questions(self):
        return sorted(map(question_in, self.requests.values()))


def question_in(body):
    return (body.get("input") or body["messages"])[-1]["content"]


def refusal(status, message):
    error = {"type": "invalid_request_error", "message": message}
    return JSONResponse({"type": "error", "error": error}, status)


class BatchProvider(Provider):
    def __init__(self, clock):
        super().__init__(clock)
        self.batches = []
        self.files = {}
        self.seen = []
        """The method, path and headers of each call to a batch API."""
        self.billed = Counter()
        self.fates = defaultdict(deque)
        """By question: "expired", "canceled", "length", "missing" or a key of ERRORS."""
        self.holding = False
        """While it is set, no batch ends."""
        self.creations = deque()
        """For the next creations: "fails", a status to refuse with, or one of two ways to make
        the batch and keep that from the client: "502", or an Event to wait for."""
        self.hiccups = 0
        """How many of the next GETs fail."""
        self.page = 100

    async def _route(self, request):
        path, method = request.url.path, request.method
        found = re.fullmatch(r"/v1/(files|batches|messages/batches)(?:/([\w-]+))?(/\w+)?", path)
        if not found:
            return await super()._route(request)
        kind, name, tail = found.groups()
        anthropic, headers = kind == "messages/batches", request.headers
        self.seen.append((method, path, dict(headers)))
        key = (anthropic and headers.get("x-api-key")) or headers.get("authorization")
        if key not in (KEY, f"Bearer {KEY}"):
            return refusal(401, f"bad key {key}")
        if anthropic and "anthropic-version" not in headers:
            return refusal(400, "anthropic-version is required")
        if method == "POST":
            return await (self._upload(request) if kind == "files" else self._create(request))
        if self.hiccups:
            self.hiccups -= 1
            return refusal(529, "overloaded")
        if kind == "files":
            return Response(self.files[name]) if tail == "/content" else refusal(404, "no route")
        mine = [batch for batch in reversed(self.batches) if batch.anthropic == anthropic]
        for batch in mine:
            self._finish(batch)
        if name is None:
            return self._list(mine, request.query_params, "after_id" if anthropic else "after")
        batch = next(batch for batch in mine if batch.id == name)
        if tail == "/results" and anthropic and batch.results is not None:
            return Response(_jsonl(batch.results))
        return refusal(404, "no route") if tail else JSONResponse(self._described(batch))

    async def _upload(self, request):
        head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
        form = email.message_from_bytes(head + await request.body()).get_payload()
        parts = {part.get_param("name", header="content-disposition"): part for part in form}
        filename = parts["file"].get_filename()
        if parts["purpose"].get_payload() != "batch" or not filename.endswith(".jsonl"):
            return refusal(400, "not a batch file")
        name = f"file-{len(self.files)}"
        self.files[name] = parts["file"].get_payload(decode=True)
        about = {"object": "file", "bytes": len(self.files[name]), "created_at": 1}
        rest = {"filename": filename, "purpose": "batch", "status": "processed"}
        return JSONResponse({"id": name, **about, **rest})

    async def _create(self, request):
        fields, name = await request.json(), f"batch_{len(self.batches)}"
        if "messages" in request.url.path:
            url, pairs = "/v1/messages", [(r["custom_id"], r["params"]) for r in fields["requests"]]
        else:
            url = fields["endpoint"]
            lines = [json.loads(line) for line in self.files[fields["input_file_id"]].splitlines()]
            pairs = [(line["custom_id"], line["body"]) for line in lines]
            if any((line["method"], line["url"]) != ("POST", url) for line in lines):
                return refusal(400, "a line is for another endpoint")
        if (
            len(dict(pairs)) < len(pairs)
            or len({body["model"] for _, body in pairs}) != 1
            or not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name, _ in pairs)
            or any("cache" in body or "stream" in body for _, body in pairs)
        ):
            return refusal(400, "not a valid batch")
        way = self.creations.popleft() if self.creations else None
        if isinstance(way, int):
            return refusal(way, "not now")
        batch = Batch(name, url, dict(pairs), fields, failed=way == "fails")
        self.batches.append(batch)
        if isinstance(way, asyncio.Event):
            await way.wait()
        return Response(status_code=502) if way == "502" else JSONResponse(self._described(batch))

    def _list(self, batches, query, cursor):
        ids = [batch.id for batch in batches]
        rest = batches[ids.index(query[cursor]) + 1 :] if cursor in query else batches
        page = [self._described(b) for b in rest[: min(self.page, int(query.get("limit", 20)))]]
        ends = {"first_id": page[0]["id"], "last_id": page[-1]["id"]} if page else {}
        return JSONResponse({"data": page, "has_more": len(page) < len(rest), **ends})

    def _finish(self, batch):
        if batch.results is not None or self.holding:
            return
        requests = {} if batch.failed else batch.requests
        batch.results = list(filter(None, (self._result(batch, *r) for r in requests.items())))
        random.Random(len(self.batches)).shuffle(batch.results)
        if not batch.anthropic:
            good = [r for r in batch.results if (r["response"] or {}).get("status_code") == 200]
            bad = [result for result in batch.results if result not in good]
            for kind, results in (("output", good), ("error", bad)):
                self.files |= {f"file-{kind}-{batch.id}": _jsonl(results)} if results else {}

    def _result(self, batch, name, body):
        question = question_in(body)
        fate = self.fates[question].popleft() if self.fates[question] else "stop"
        if fate == "missing":
            return None
        response, error = None, None
        if fate in ("expired", "canceled"):
            result = {"type": fate}
            code = "batch_expired" if fate == "expired" else "batch_cancelled"
            error = {"code": code, "message": f"This request was {fate}."}
        elif fate in ERRORS:
            status, kind = ERRORS[fate]
            said = {"error": {"type": kind, "message": f"It is {fate}, key {KEY}."}}
            result = {"type": "errored", "error": {"type": "error", **said}}
            response = {"status_code": status, "request_id": "req", "body": said}
        else:
            self.billed[question] += 1
            script = Script(finish=fate, tier="batch" if batch.anthropic else None)
            text, counts = f"答\u2028{question}", Counts(1_000, 100)
            reply = REPLIES[APIS[batch.url]](1, body["model"], body, text, counts, script)[0]
            result = {"type": "succeeded", "message": reply}
            response = {"status_code": 200, "request_id": "req", "body": reply}
        if batch.anthropic:
            return {"custom_id": name, "result": result}
        return {"id": "batch_req", "custom_id": name, "response": response, "error": error}

    def _described(self, batch):
        over = batch.results is not None
        if batch.anthropic:
            counts = Counter(line["result"]["type"] for line in batch.results or ())
            counts["processing"] = 0 if over else len(batch.requests)
            kinds = ("processing", "succeeded", "errored", "canceled", "expired")
            return {
                **{"id": batch.id, "type": "message_batch", "created_at": WHEN, "expires_at": WHEN},
                "processing_status": "ended" if over else "in_progress",
                "request_counts": {kind: counts[kind] for kind in kinds},
                "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results"
                if over
                else None,
            }
        codes = {(line["error"] or {}).get("code") for line in batch.results or ()}
        status = (
            "failed" if batch.failed else "expired" if "batch_expired" in codes else "completed"
        )
        names = {f"{kind}_file_id": f"file-{kind}-{batch.id}" for kind in ("output", "error")}
        errors = {"data": [{"code": "model_not_found", "message": "No batches for this model."}]}
        return {
            **{"id": batch.id, "object": "batch", "created_at": 1, **batch.fields},
            **{field: name if name in self.files else None for field, name in names.items()},
            "status": status if over else "in_progress",
            "errors": errors if batch.failed else None,
        }


def _jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()
