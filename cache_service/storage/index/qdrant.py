"""The index that replicas share, on a Qdrant server."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from uuid import UUID

import numpy as np
from qdrant_client import AsyncQdrantClient, models
from qdrant_client.common.client_exceptions import QdrantException
from qdrant_client.http.exceptions import ApiException, UnexpectedResponse

from cache_service.core.errors import UnavailableError
from cache_service.core.question import digest
from cache_service.storage.ports import Point

FORMAT = 1
SETUP_TIMEOUT = 20
"""Seconds for making a collection or writing a batch, which take longer than a search."""

_MARKER = str(UUID(int=0))
_BATCH = 500


class QdrantIndex:
    """Implements `Index`.

    The cursor lives in the collection, on a marker point, so a collection that is emptied or
    restored from an old copy says so itself. Any replica may apply changes. The marker moves only
    from the cursor that its mover started at, so it never passes over a change.
    """

    shared = True

    def __init__(
        self,
        client: AsyncQdrantClient,
        *,
        namespace: str,
        embedder: str,
        dimensions: int,
        timeout: float,
    ) -> None:
        self._client = client
        self._name = f"{namespace}-{FORMAT}-{digest(embedder, dimensions)[:12]}"
        self._dimensions = dimensions
        self._timeout = timeout
        self._step = self._step_read = 0
        self.cursor: str | None = None

    @asynccontextmanager
    async def _guarded(self, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError as error:
            raise UnavailableError("index", "Qdrant is not answering") from error
        except UnexpectedResponse as error:
            raise UnavailableError("index", f"Qdrant answered {error.status_code}") from error
        except (ApiException, QdrantException, ValueError) as error:
            cause = type(getattr(error, "source", error)).__name__
            raise UnavailableError("index", f"Qdrant cannot be used ({cause})") from error

    async def reload(self) -> None:
        try:
            async with self._guarded(self._timeout):
                exists = await self._client.collection_exists(self._name)
                found = await self._client.retrieve(self._name, [_MARKER]) if exists else []
        except UnavailableError:
            self.cursor = None
            raise
        marker = (found[0].payload if found else None) or {"cursor": None, "step": 0}
        went_back = marker["cursor"] is not None and marker["step"] < self._step_read
        self.cursor = marker["cursor"]
        self._step = self._step_read = marker["step"]
        if went_back:
            raise UnavailableError("index", "Qdrant went back to an older copy, and will catch up")

    async def clear(self) -> None:
        self.cursor, self._step, self._step_read = None, 0, 0
        async with self._guarded(SETUP_TIMEOUT):
            if await self._client.collection_exists(self._name):
                await self._client.delete_collection(self._name)
            await self._client.create_collection(
                self._name,
                models.VectorParams(size=self._dimensions, distance=models.Distance.DOT),
                # Every search is within a partition, so graphs are built for those alone.
                hnsw_config=models.HnswConfigDiff(m=0, payload_m=16),
            )
            await self._client.create_payload_index(
                self._name, "partition", models.PayloadSchemaType.KEYWORD
            )

    async def apply(self, points: Sequence[Point], cursor: str | None) -> None:
        batches = [_writes(points[n : n + _BATCH]) for n in range(0, len(points), _BATCH)] or [[]]
        if cursor is not None:
            batches[-1].append(self._move_marker(cursor))
        # A store waits for its own few points.
        patience = self._timeout if len(points) < _BATCH // 10 else SETUP_TIMEOUT
        try:
            for operations in filter(None, batches):
                async with self._guarded(patience):
                    await self._client.batch_update_points(self._name, operations)
        except UnavailableError:
            self.cursor = None
            raise
        self.cursor, self._step = cursor, self._step + (cursor is not None)

    def _move_marker(self, cursor: str) -> models.UpdateOperation:
        # The marker has a partition of its own, named for its cursor: that field is indexed.
        payload = {"partition": _place(cursor), "cursor": cursor, "step": self._step + 1}
        if self.cursor is None:
            blank = [0.0] * self._dimensions
            return _upsert([models.PointStruct(id=_MARKER, vector=blank, payload=payload)])
        move = models.SetPayload(payload=payload, filter=_within(_place(self.cursor)))
        return models.SetPayloadOperation(set_payload=move)

    async def search(
        self, partition: str, vector: bytes, limit: int, min_similarity: float
    ) -> Sequence[str]:
        async with self._guarded(self._timeout):
            found = await self._client.query_points(
                self._name,
                np.frombuffer(vector, "<f4").tolist(),
                query_filter=_within(partition),
                limit=limit,
                score_threshold=min_similarity,
                with_payload=False,
            )
        return [UUID(str(point.id)).hex for point in found.points]

    async def close(self) -> None:
        await self._client.close()


def _place(cursor: str) -> str:
    return f"cursor:{digest(cursor)}"


def _within(partition: str) -> models.Filter:
    match = models.MatchValue(value=partition)
    return models.Filter(must=[models.FieldCondition(key="partition", match=match)])


def _upsert(points: list[models.PointStruct]) -> models.UpdateOperation:
    return models.UpsertOperation(upsert=models.PointsList(points=points))


def _writes(points: Sequence[Point]) -> list[models.UpdateOperation]:
    written = [
        models.PointStruct(
            id=str(UUID(point.question)),
            vector=np.frombuffer(point.vector, "<f4").tolist(),
            payload={"partition": point.partition},
        )
        for point in points
        if point.vector is not None
    ]
    operations = [_upsert(written)] if written else []
    if removed := [str(UUID(point.question)) for point in points if point.vector is None]:
        operations.append(models.DeleteOperation(delete=models.PointIdsList(points=[*removed])))
    return operations
