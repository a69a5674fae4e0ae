"""Labelled pairs of questions, and the sets that ship with the package."""

import json
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

Split = Literal["fit", "calibration", "test", "outside"]


@dataclass(frozen=True, slots=True)
class Pair:
    """`a` is the stored question and `b` the new one. A pair that is not `same` is a trap."""

    a: str
    b: str
    same: bool
    lang: str | None = None
    kind: str | None = None
    family: str | None = None


def shipped_rows(name: str) -> list[dict[str, Any]]:
    data = files("cache_service.evalsets").joinpath(f"{name}.jsonl").read_bytes()
    return [json.loads(line) for line in data.splitlines()]


def shipped_pairs(split: Split) -> list[Pair]:
    return [
        Pair(row["a"], row["b"], row["same"], row["lang"], row["kind"], row["family"])
        for row in shipped_rows(split)
    ]
