"""The embedded index: vectors in memory, saved to one file at a clean stop."""

import json
import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

from cache_service.storage.index.partition import Partition
from cache_service.storage.ports import Point

FORMAT = 2

log = logging.getLogger(__name__)


class MemoryIndex:
    """Implements `Index`. Its calls are short, and run on the event loop.

    The file is removed once it is read, so a vector that is purged later does not stay on disk.
    Without a sound file of this format and embedder, the index waits to be rebuilt.
    """

    shared = False

    def __init__(self, folder: Path, embedder: str, dimensions: int) -> None:
        self._folder = folder
        self._file = folder / "index.zip"
        self._stamp = {"format": FORMAT, "embedder": embedder, "dimensions": dimensions}
        self._dimensions = dimensions
        self._partitions: dict[str, Partition] = {}
        self._homes: dict[str, Partition] = {}
        self.cursor: str | None = None
        # Damage to an archive can surface as nearly any exception.
        with suppress(Exception):
            self._load()
        shutil.rmtree(folder, ignore_errors=True)

    def _load(self) -> None:
        # The archive checks each member against its checksum as its last byte is read.
        with ZipFile(self._file) as archive:
            contents = json.loads(archive.read("contents.json"))
            if contents["stamp"] != self._stamp:
                return
            with archive.open("vectors") as vectors:
                for partition, questions in contents["partitions"].items():
                    for question in questions:
                        self._add(question, partition, vectors.read(4 * self._dimensions))
        self.cursor = contents["cursor"]

    def _save(self) -> None:
        if self._folder.is_file():
            self._folder.unlink()
        self._folder.mkdir(parents=True, exist_ok=True)
        questions = {name: partition.questions for name, partition in self._partitions.items()}
        contents = {"stamp": self._stamp, "cursor": self.cursor, "partitions": questions}
        with ZipFile(self._file, "w") as archive:
            archive.writestr("contents.json", json.dumps(contents))
            with archive.open("vectors", "w", force_zip64=True) as vectors:
                for partition in self._partitions.values():
                    vectors.writelines(partition.vectors)

    def _add(self, question: str, name: str, vector: bytes) -> None:
        if (partition := self._partitions.get(name)) is None:
            partition = self._partitions[name] = Partition(name)
        partition.add(question, vector)
        self._homes[question] = partition

    def _remove(self, question: str) -> None:
        if (partition := self._homes.pop(question, None)) is not None:
            partition.remove(question)
            if not partition.questions:
                del self._partitions[partition.name]

    async def reload(self) -> None:
        """Nothing else writes to this index."""

    async def clear(self) -> None:
        self.cursor, self._partitions, self._homes = None, {}, {}

    async def apply(self, points: Sequence[Point], cursor: str | None) -> None:
        for point in points:
            self._remove(point.question)
            if point.vector is not None:
                self._add(point.question, point.partition, point.vector)
        self.cursor = cursor

    async def search(
        self, partition: str, vector: bytes, limit: int, min_similarity: float
    ) -> Sequence[str]:
        within = self._partitions.get(partition)
        return await within.nearest(vector, limit, min_similarity) if within else []

    async def close(self) -> None:
        try:
            if self.cursor is not None:
                self._save()
        except OSError as error:
            log.warning("The index will be rebuilt at the next start: %s", error)
        await self.clear()
