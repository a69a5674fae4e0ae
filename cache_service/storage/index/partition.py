"""The vectors of one partition, and the search for the nearest among them."""

import asyncio
from array import array
from collections.abc import Iterable, MutableSequence, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")

SHORTLIST = 512
"""A partition up to this size is searched exactly. A larger one is first cut down to this many."""

SCAN = 1 << 17
"""Rows that are scanned at a time, in about two milliseconds."""


class Partition:
    """Each vector has a sketch: the signs of its numbers, packed into 64-bit words.

    Near vectors differ in few signs, and counting those reads a 32nd of the memory. Nothing is
    ever built or compacted, so no change takes longer in a large partition than in a small one.
    """

    __slots__ = ("_rows", "_sketches", "name", "questions", "vectors")

    def __init__(self, name: str) -> None:
        self.name = name
        self.questions: list[str] = []
        self.vectors: list[bytes] = []
        self._rows: dict[str, int] = {}
        # One array for each word of the sketch, so that a scan runs along memory.
        self._sketches: list[array[int]] = []

    def add(self, question: str, vector: bytes) -> None:
        words = _sketch(vector)
        self._sketches = self._sketches or [array("Q") for _ in words]
        self._rows[question] = len(self.questions)
        self.questions.append(question)
        self.vectors.append(vector)
        for column, word in zip(self._sketches, words, strict=True):
            column.append(word)

    def remove(self, question: str) -> None:
        """The last row takes the place of the removed one."""
        row = self._rows[self.questions[-1]] = self._rows[question]
        del self._rows[question]
        _fill_from_end(self.questions, row)
        _fill_from_end(self.vectors, row)
        for column in self._sketches:
            _fill_from_end(column, row)

    async def nearest(self, vector: bytes, limit: int, min_similarity: float) -> list[str]:
        """The event loop runs between the parts of a long scan. It may miss a row that moves."""
        found: list[str] = []
        for start in range(0, len(self.questions), SCAN):
            if start:
                await asyncio.sleep(0)
            listed = dict.fromkeys([*found, *self._shortlist(vector, start, start + SCAN)])
            found = self._nearest_of(listed, vector, limit, min_similarity)
        return found

    def _nearest_of(
        self, shortlist: Iterable[str], vector: bytes, limit: int, min_similarity: float
    ) -> list[str]:
        """Questions that have been removed since they were listed are left out."""
        if not (rows := [self._rows[name] for name in shortlist if name in self._rows]):
            return []
        stored = np.frombuffer(b"".join([self.vectors[row] for row in rows]), "<f4")
        # A matrix product would wake the threads of NumPy's BLAS, which then spin.
        cosines = np.vecdot(stored.reshape(len(rows), -1), np.frombuffer(vector, "<f4"))
        best = np.argsort(-cosines)[:limit].tolist()
        return [self.questions[rows[at]] for at in best if cosines[at] >= min_similarity]

    def _shortlist(self, vector: bytes, start: int, stop: int) -> list[str]:
        """Of the rows in that range."""
        rows = range(len(self.questions))[start:stop]
        if len(rows) <= SHORTLIST:
            return self.questions[start:stop]
        differing = np.zeros(len(rows), np.uint16)
        for column, word in zip(self._sketches, _sketch(vector), strict=True):
            words = np.frombuffer(column, np.uint64)[start:stop]
            differing += np.bitwise_count(words ^ np.uint64(word))
        cut = np.partition(differing, SHORTLIST - 1)[SHORTLIST - 1]
        close = np.flatnonzero(differing <= cut)
        closest: list[int] = close[np.argsort(differing[close])[:SHORTLIST]].tolist()
        return [self.questions[start + row] for row in closest]


def _sketch(vector: bytes) -> Sequence[int]:
    signs = np.packbits(np.frombuffer(vector, "<f4") > 0).tobytes()
    return array("Q", signs + bytes(-len(signs) % 8))


def _fill_from_end(column: MutableSequence[T], row: int) -> None:
    column[row] = column[-1]
    column.pop()
