"""The exact tier's notion of "the same text". No step here may change what a question means."""

import re
import unicodedata

# Width forms only. Full NFKC would also turn x² into x2.
_WIDTH_FORMS = re.compile("[\u3000\uff01-\uff9f]+")
# Inside code, quotations and multi-line text, spacing and width can be the very subject.
_VERBATIM = re.compile(r"[\n\t`\"“「『]|(?<!\w)['‘]")
# Only after a word: "5!", "ls ." and the pattern "a?" keep their last mark.
_FINAL_MARK = re.compile(r"(?:(?<=[^\W\d_]{2})|(?<=[\u3040-\ud7af]))(?: ?[?。]{1,3}|\.)$")
# "Mb" and "Pa" are not "mb" and "pa", so a short first word keeps its capital.
_OPENING_WORD = re.compile(r"[^\W\d_]{3,}(?= )")


def normalise(text: str) -> str:
    """Fold width, spacing, a sentence's first capital and its final question mark or full stop."""
    text = unicodedata.normalize("NFC", text).strip()
    if _VERBATIM.search(text):
        return text
    text = _FINAL_MARK.sub("", " ".join(fold_width(text).split()))
    if (word := _OPENING_WORD.match(text)) and word[0].istitle():
        return text[0].lower() + text[1:]
    return text


def fold_width(text: str) -> str:
    return _WIDTH_FORMS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
