"""Finds where two texts differ. A long shared passage can drown that difference for the judge."""

import re

_SENTENCE = re.compile(r"[^\n。？！]+?(?:[.?!:](?=\s)|[。？！：]|$)", re.M)
_MIN_SHARED_BYTES = 60


def differing_parts(a: str, b: str) -> tuple[str, str] | None:
    """Both texts without the sentences that they share; None if they share little."""
    sentences = [[s.strip() for s in _SENTENCE.findall(text) if s.strip()] for text in (a, b)]
    shared = set(sentences[0]) & set(sentences[1])
    if len("".join(shared).encode()) < _MIN_SHARED_BYTES:
        return None
    if any(shared.issuperset(parts) for parts in sentences):
        # One text only adds to the other, so the addition is weighed against the last sentence.
        shared.remove(next(part for part in reversed(min(sentences)) if part in shared))
    first, second = (" ".join(part for part in parts if part not in shared) for parts in sentences)
    return (first, second) if shared and first != second else None
