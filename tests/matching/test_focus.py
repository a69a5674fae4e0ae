import pytest

from cache_service.matching.focus import differing_parts

PASSAGE = "Orders ship within 1.5 weeks. Returns are free for members.\nGift cards never expire. "


@pytest.mark.parametrize(
    ("a", "b", "parts"),
    [
        (PASSAGE + "Who signs?", PASSAGE + "Who pays?", ("Who signs?", "Who pays?")),
        ("Who signs? " + PASSAGE, "Who pays? " + PASSAGE, ("Who signs?", "Who pays?")),
        (PASSAGE + "Why?", PASSAGE + "Why? Use French.", ("Why?", "Why? Use French.")),
        ("Hello. Who signs?", "Hello. Who pays?", None),
        (PASSAGE, PASSAGE + "\n", None),
    ],
)
def test_differing_parts(a, b, parts):
    assert differing_parts(a, b) == parts
