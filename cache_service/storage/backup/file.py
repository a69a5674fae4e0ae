"""The backup format: JSON Lines, between a header with a version and a trailer with a checksum."""

import hashlib
import json
from collections.abc import AsyncIterable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from cache_service.core.documents import DocumentState
from cache_service.core.entries import Entry
from cache_service.core.errors import SetupError
from cache_service.core.feedback import Feedback, Review

FORMAT = 2
_KIND = "cache-service backup"


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class TenantRecord(_Record):
    """Comes before the tenant's other records."""

    kind: Literal["tenant"] = "tenant"
    name: str
    history: str
    """A hash of the epoch. `clock` means something only to a ledger with the same one."""
    clock: int
    counts: dict[str, int]


class DocumentsRecord(_Record):
    kind: Literal["documents"] = "documents"
    states: dict[str, DocumentState]


class EntryRecord(_Record):
    kind: Literal["entry"] = "entry"
    entry: Entry
    waiting: bool


class FeedbackRecord(_Record):
    kind: Literal["feedback"] = "feedback"
    item: Feedback


class ReviewRecord(_Record):
    kind: Literal["review"] = "review"
    item: Review


Record = TenantRecord | DocumentsRecord | EntryRecord | FeedbackRecord | ReviewRecord
_RECORDS = TypeAdapter[Record](Annotated[Record, Field(discriminator="kind")])


def _trailer(checksum: str) -> bytes:
    return json.dumps({"kind": "end", "sha256": checksum}).encode()


async def write(path: Path, records: AsyncIterable[Record]) -> None:
    """Only the owner can read the file, and it replaces an older one only once it is whole."""
    checksum = hashlib.sha256()
    try:
        with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
            partial = Path(file.name)
            try:
                file.write(json.dumps({"kind": _KIND, "format": FORMAT}).encode() + b"\n")
                async for record in records:
                    line = record.model_dump_json().encode()
                    checksum.update(line)
                    file.write(line + b"\n")
                file.write(_trailer(checksum.hexdigest()) + b"\n")
                file.close()
                partial.replace(path)  # noqa: ASYNC240
            finally:
                partial.unlink(missing_ok=True)  # noqa: ASYNC240
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}.") from error


def read(path: Path) -> Iterator[Record]:
    """Raises SetupError, perhaps only at the end, so read it through once before acting on it."""
    checksum = hashlib.sha256()
    try:
        with path.open("rb") as file:
            _check_header(path, file.readline(1_000))
            for number, line in enumerate(map(bytes.strip, file), 2):
                if line == _trailer(checksum.hexdigest()):
                    return
                checksum.update(line)
                try:
                    yield from [_RECORDS.validate_json(line)] if line else ()
                except ValidationError:
                    raise SetupError(f"{path} is damaged at or before line {number}.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from error
    raise SetupError(f"{path} is cut short: its last line is missing.")


def _check_header(path: Path, line: bytes) -> None:
    try:
        header = json.loads(line)
    except ValueError:
        header = None
    if not isinstance(header, dict) or header.get("kind") != _KIND:
        raise SetupError(
            f"{path} was not written by `cache-service export`. If it is compressed, unpack it."
        )
    if header.get("format") not in range(1, FORMAT + 1):
        raise SetupError(
            f"{path} has format {header.get('format')}, and this release reads up to "
            f"{FORMAT}. Upgrade cache-service."
        )
