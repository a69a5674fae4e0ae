"""What the benchmarks share. Run them from the repository's root: `python -m benchmarks.NAME`."""

import json
from pathlib import Path

import httpx2


def read_rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def call(client: httpx2.Client, route: str, **body: object) -> dict:
    reply = client.post(f"/v1/{route}", json=body).raise_for_status().json()
    if reply.get("reason") == "unavailable":
        raise RuntimeError("The service was unavailable, so the figures would be wrong.")
    return reply
