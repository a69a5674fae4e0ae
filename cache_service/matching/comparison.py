"""Whether a fresh answer differs from a stored one.

`agreement.py` must seldom link two answers that differ. This must seldom part two that agree,
since each such mistake is counted as a false hit. docs/referee.md has its measured errors.
"""

from cache_service.core.question import Audience
from cache_service.matching import lexicon
from cache_service.matching.agreement import gist_of, likeness
from cache_service.matching.matcher import Matcher, similarity

_WORDS_WEIGHT, _ALIKE = 0.35, 0.38
_NEAR_COPY = 0.8
_OPENINGS = (600, 300, 120)
"""The longest of these that the embedder can take is compared."""


async def differ(matcher: Matcher, audience: Audience, a: str, b: str) -> bool | None:
    """None where it cannot be told, as for "Yes." against a paragraph."""
    if lexicon.words(a.casefold()) == lexicon.words(b.casefold()):
        return False
    first, second = gist_of(a), gist_of(b)
    if first is None or second is None:
        return True if first is second else None
    if first.numbers - second.numbers and second.numbers - first.numbers:
        return True
    words = likeness(first, second)
    if words >= _NEAR_COPY:
        return bool(first.negations) != bool(second.negations)
    for length in _OPENINGS:
        one, other = [(await matcher.read(audience, text[:length])).vector for text in (a, b)]
        if one and other:
            return _WORDS_WEIGHT * words + (1 - _WORDS_WEIGHT) * similarity(one, other) < _ALIKE
    return None
