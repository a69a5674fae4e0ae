"""What is stored and asked. It all comes from the test split, on which nothing was fitted."""

import functools
import random

ANSWER = "You can return any item within thirty days of delivery. " * 9


@functools.cache
def pairs() -> list:
    """In a fixed, shuffled order."""
    from cache_service.tuning.files.pairs import shipped_pairs

    shipped = list(shipped_pairs("test"))
    return random.Random(0).sample(shipped, len(shipped))


def families() -> tuple[list, list]:
    """Pairs whose questions get stored, and pairs of other families, which never do."""
    names = sorted({pair.family for pair in pairs()})
    absent = set(random.Random(0).sample(names, len(names) // 4))
    return (
        [pair for pair in pairs() if pair.family not in absent],
        [pair for pair in pairs() if pair.family in absent],
    )


def distinct(texts) -> list[str]:
    return list(dict.fromkeys(texts))
