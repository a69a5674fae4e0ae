"""Repairs the commonest Chinese typo: a character with the right sound and the wrong meaning.

The judge takes 增品 and 赠品 for different things, as it must 油箱 and 邮箱. A dictionary can tell
which of the two is a slip.
"""

from anyascii import anyascii

from cache_service.matching import lexicon

_COMMON, _COMMON_VERB = 5.5, 3.7
"""On the Zipf scale. Characters this common, as 他 and 她 or 借 and 接, each fit anywhere."""


def respelt(text: str, other: str) -> str:
    """`text`, with each non-word that sounds like an everyday word of `other` made that word."""
    if not lexicon.HAN.search(text):
        return text
    for word, tag in lexicon.tagged(other, guess=False):
        if _is_everyday(word, tag) and word not in text:
            text = _repaired(text, word)
    return text


def _is_everyday(word: str, tag: str) -> bool:
    is_name_or_number = tag.startswith(("nr", "ns", "nt", "nz", "m"))
    return len(word) > 1 and bool(lexicon.HAN.fullmatch(word)) and not is_name_or_number


def _repaired(text: str, word: str) -> str:
    for start in range(len(text) - len(word) + 1):
        wrong = [at for at, char in enumerate(word, start) if text[at] != char]
        if len(wrong) != 1 or not _is_slip(text[wrong[0]], word[wrong[0] - start]):
            continue
        if _stands_alone(text, wrong[0]):
            return text[:start] + word + text[start + len(word) :]
    return text


def _is_slip(typed: str, meant: str) -> bool:
    if not lexicon.HAN.match(typed) or anyascii(typed) != anyascii(meant):
        return False
    are_verbs = all(lexicon.tagged(char, guess=False)[0][1] == "v" for char in (typed, meant))
    return min(map(lexicon.frequency, (typed, meant))) < (_COMMON_VERB if are_verbs else _COMMON)


def _stands_alone(text: str, at: int) -> bool:
    """Whether the character is part of no word in the dictionary."""
    lengths = [len(word) for word, _ in lexicon.tagged(text, guess=False) for _ in word]
    return lengths[at] == 1
