"""The embedded index, on Qdrant Edge.

Edge holds the GIL in every call, so a thread would gain nothing, and calls run on the event loop.
"""

import json
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import UUID

import numpy as np
import qdrant_edge as edge

from cache_service.core.errors import UnavailableError
from cache_service.storage.ports import Point

FORMAT = 1
_TIDY_AFTER = 5_000
"""Removals. Compacting stalls the process, so it waits until there is something to reclaim."""


class EdgeIndex:
    """Implements `Index`.

    A clean shutdown seals the folder with a checksum. One whose seal is missing or does not fit
    (after a crash, damage, or a change of embedder) is never opened, only rebuilt.
    """

    shared = False

    def __init__(self, folder: Path, embedder: str, dimensions: int) -> None:
        self._folder = folder / "shard"
        self._seal = folder / "seal.json"
        self._embedder = embedder
        self._dimensions = dimensions
        self._shard: edge.EdgeShard | None = None
        self._removed = 0
        self.cursor: str | None = None
        with suppress(UnavailableError), self._guarded():
            seal = json.loads(self._seal.read_bytes())
            self._seal.unlink()
            if seal["contents"] == self._contents():
                self._shard = edge.EdgeShard.load(str(self._folder))
                self.cursor = seal["cursor"]

    def _contents(self) -> dict[str, object]:
        checksum = 0
        for path in sorted(path for path in self._folder.rglob("*") if path.is_file()):
            checksum = zlib.crc32(bytes(path.relative_to(self._folder)), checksum)
            with path.open("rb") as file:
                while block := file.read(1 << 20):
                    checksum = zlib.crc32(block, checksum)
        return {"format": FORMAT, "embedder": self._embedder, "checksum": checksum}

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        # Edge raises plain Exceptions.
        except Exception as error:
            self.cursor = None
            raise UnavailableError("index", str(error)) from error

    def _open(self) -> edge.EdgeShard:
        if self._shard is None:
            raise FileNotFoundError("it has not been built yet")
        return self._shard

    def _release(self) -> None:
        shard, self._shard = self._shard, None
        if shard is not None:
            shard.close()

    async def reload(self) -> None:
        """Nothing else writes to the folder."""

    async def clear(self) -> None:
        self.cursor = None
        with suppress(UnavailableError), self._guarded():
            self._release()
        with self._guarded():
            if self._folder.parent.is_file():
                self._folder.parent.unlink()
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir(parents=True)
            # No HNSW: building it stalls the process, and a filtered scan is exact and quick.
            config = edge.EdgeConfig(
                vectors=edge.EdgeVectorParams(self._dimensions, edge.Distance.Dot),
                optimizers=edge.EdgeOptimizersConfig(indexing_threshold=0),
                wal_enabled=False,
            )
            self._shard = edge.EdgeShard.create(str(self._folder), config)
            keyword = edge.PayloadSchemaType.Keyword
            self._shard.update(edge.UpdateOperation.create_field_index("partition", keyword))

    async def apply(self, points: Sequence[Point], cursor: str | None) -> None:
        # Edge only marks a deleted point, so it is overwritten first to erase its vector.
        blank = bytes(4 * self._dimensions)
        written = [
            edge.Point(UUID(p.question), _floats(p.vector or blank), {"partition": p.partition})
            for p in points
        ]
        removed: list[edge.PointId] = [UUID(p.question) for p in points if p.vector is None]
        with self._guarded():
            if written:
                self._open().update(edge.UpdateOperation.upsert_points(written))
            if removed:
                self._open().update(edge.UpdateOperation.delete_points(removed))
        self._removed += len(removed)
        self.cursor = cursor

    async def search(
        self, partition: str, vector: bytes, limit: int, min_similarity: float
    ) -> Sequence[str]:
        within = edge.FieldCondition("partition", match=edge.MatchValue(partition))
        request = edge.QueryRequest(
            limit,
            query=edge.Query.Nearest(_floats(vector)),
            filter=edge.Filter(must=[within]),
            score_threshold=min_similarity,
        )
        with self._guarded():
            return [UUID(str(point.id)).hex for point in self._open().query(request)]

    async def tidy(self) -> None:
        if self._removed >= _TIDY_AFTER:
            self._removed = 0
            with self._guarded():
                self._open().optimize()

    async def close(self) -> None:
        # An index that cannot be sealed is rebuilt at the next start.
        with suppress(UnavailableError), self._guarded():
            self._open().flush()
            self._release()
            if self.cursor is not None:
                seal = {"contents": self._contents(), "cursor": self.cursor}
                self._seal.write_text(json.dumps(seal), encoding="utf-8")


def _floats(vector: bytes) -> list[float]:
    floats: list[float] = np.frombuffer(vector, dtype="<f4").tolist()
    return floats
