from cache_service.core.question import digest
from cache_service.storage.ports import Point
from tests.storage.samples import unit

NEAR, NEARER, FAR, FOREIGN = map(digest, range(4))
QUERY = unit(1, 0, 0, 0)
POINTS = [
    Point(NEAR, "p", unit(1, 1, 0, 0)),
    Point(NEARER, "p", unit(1, 0.1, 0, 0)),
    Point(FAR, "p", unit(0, 1, 0, 0)),
    Point(FOREIGN, "other", QUERY),
]


async def test_search_is_nearest_first_within_one_partition(index):
    await index.apply(POINTS, "1")
    assert list(await index.search("p", QUERY, 10, 0.5)) == [NEARER, NEAR]
    assert list(await index.search("p", QUERY, 1, 0.5)) == [NEARER]
    assert list(await index.search("other", QUERY, 10, 0.5)) == [FOREIGN]
    assert not await index.search("empty", QUERY, 10, 0.5)


async def test_a_point_without_a_vector_is_removed_alone(index):
    await index.apply(POINTS, "1")
    await index.apply([Point(NEARER, "", None), Point(digest("never added"), "", None)], "2")
    await index.apply([], "3")
    assert list(await index.search("p", QUERY, 10, 0.5)) == [NEAR]
    assert index.cursor == "3"


async def test_clearing_forgets_the_cursor(index):
    await index.apply(POINTS, "1")
    await index.clear()
    assert index.cursor is None


async def test_the_cursor_reads_back_and_is_never_a_search_result(index):
    await index.apply(POINTS, None)
    await index.reload()
    assert index.cursor is None
    for cursor in ("1", "2"):
        await index.apply([], cursor)
    await index.reload()
    assert index.cursor == "2"
    assert list(await index.search("p", QUERY, 10, -1)) == [NEARER, NEAR, FAR]


async def test_a_shared_cursor_never_passes_over_a_change(open_qdrant):
    first, second = open_qdrant(), open_qdrant()
    await first.clear()
    await first.apply([], "1")
    await second.reload()
    await second.apply(POINTS, "2")
    await first.reload()
    assert first.cursor == "2"

    await second.clear()
    await second.apply([], "rebuilt")
    await first.apply([], "3")
    await second.reload()
    assert second.cursor == "rebuilt"
