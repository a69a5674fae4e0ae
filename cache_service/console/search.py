"""Whether a text has what an operator searches for."""

import re
import unicodedata
from dataclasses import dataclass

_QUOTES = str.maketrans("‘’ʼ“”「」『』", '\'\'\'""""""')
_TERM = re.compile(r'"([^"]+)"|([\u3400-\u9fff]+)|([^\s"\u3400-\u9fff]+)')


def fold(text: str) -> str:
    """Without differences of width, case, spacing and the shape of quotation marks."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().translate(_QUOTES).split())


@dataclass(frozen=True, slots=True)
class Search:
    phrases: frozenset[str]
    chinese: frozenset[str]

    @classmethod
    def of(cls, typed: str) -> "Search":
        """Words in quotation marks must stand together. Others may be anywhere."""
        folded = fold(typed)
        terms = _TERM.findall(folded) or [(folded, "", "")]
        phrases = frozenset(quoted.strip() or word for quoted, _, word in terms) - {""}
        return cls(phrases, frozenset(run for _, run, _ in terms) - {""})

    def finds(self, text: str) -> bool:
        text = fold(text)
        return all(phrase in text for phrase in self.phrases) and all(
            run in text or _has_in_pieces(text, run) for run in self.chinese
        )


def _has_in_pieces(text: str, run: str) -> bool:
    """Chinese is typed without spaces, so a run may be several words that stand apart in the text.

    Pieces of two and three characters make up any longer one.
    """
    ends = {0}
    for start in range(len(run)):
        if start in ends:
            ends |= {end for end in (start + 2, start + 3) if run[start:end] in text}
    return len(run) in ends
