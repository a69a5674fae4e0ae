import asyncio

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_service.storage.index import partition as module
from cache_service.storage.index.partition import SHORTLIST, Partition


def units(rows):
    return (rows / np.linalg.norm(rows, axis=-1, keepdims=True)).astype("<f4")


def nearest(partition, *query):
    return asyncio.run(partition.nearest(*query))


def random_units(count, width, seed=0):
    return units(np.random.default_rng(seed).standard_normal((count, width)))


@given(st.lists(st.integers(0, 11), max_size=40))
def test_a_small_partition_agrees_with_a_full_scan_after_any_changes(toggled):
    vectors, partition, held = random_units(12, 70), Partition("p"), {0}
    partition.add("0", vectors[0].tobytes())
    for row in filter(None, toggled):
        if row in held:
            partition.remove(str(row))
        else:
            partition.add(str(row), vectors[row].tobytes())
        held ^= {row}
    expected = sorted(held, key=lambda row: -vectors[row] @ vectors[5])[:4]
    assert nearest(partition, vectors[5].tobytes(), 4, -1) == list(map(str, expected))


@pytest.mark.parametrize("width", [100, 384, 1_024])
def test_a_large_partition_finds_what_is_near_and_forgets_what_is_removed(width):
    vectors, partition = random_units(10 * SHORTLIST, width), Partition("p")
    for row, vector in enumerate(vectors):
        partition.add(str(row), vector.tobytes())
    for row in range(0, len(vectors), 2):
        partition.remove(str(row))
    # Each query has a cosine of about 0.7 with its own vector.
    queries = units(vectors + random_units(len(vectors), width, seed=1))
    for row in range(0, len(vectors), 51):
        assert nearest(partition, queries[row].tobytes(), 8, 0.55) == [str(row)] * (row % 2)


def test_a_flood_of_equal_sketches_does_not_hide_a_nearer_one():
    crowd, apart = (vector.tobytes() for vector in random_units(2, 384))
    partition = Partition("p")
    for row in range(3 * SHORTLIST):
        partition.add(str(row), crowd)
    partition.add("apart", apart)
    assert nearest(partition, apart, 1, 0.3) == ["apart"]
    assert len(nearest(partition, crowd, 8, 0.3)) == 8


async def test_a_long_scan_lets_other_work_run_and_bears_its_changes(monkeypatch):
    monkeypatch.setattr(module, "SCAN", 10)
    vectors, partition = random_units(40, 70), Partition("p")
    for row, vector in enumerate(vectors):
        partition.add(str(row), vector.tobytes())
    scans = [asyncio.create_task(partition.nearest(vectors[n].tobytes(), 3, 0.9)) for n in (2, 25)]
    await asyncio.sleep(0)
    for row in (2, *range(28, 39)):
        partition.remove(str(row))
    assert await asyncio.gather(*scans) == [[], ["25"]]
