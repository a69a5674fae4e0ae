"""The exact tier's notion of "the same text". No step here may change what a question means."""

import re
import unicodedata

# Width forms only. Full NFKC would also turn x² into x2.
_WIDTH_FORMS = re.compile("[\u3000\uff01-\uff9f]+")
# Inside code, quotations and multi-line text, spacing and width can be the very subject.
_VERBATIM = re.compile(r"[\n\t`\"“「『]|(?<!\w)['‘]")
# Only after a word: "5!", "ls ." and the pattern "a?" keep their last mark.
_FINAL_MARK = re.compile(r"(?:(?<=[^\W\d_]{2})|(?<=[\u3040-\ud7af]))(?: ?[?？。]{1,3}|\.)$")
# Any other first word may owe its capital to its meaning: "Mbar", "Long", "Polish".
_OPENING_WORD = re.compile(
    r"(?:How|What|When|Where|Which|Why|Who|Can|Could|Do|Does|Is|Are|Please)\b"
)
_WIDE_LETTER, _NARROW_LETTER = re.compile("[Ａ-Ｚａ-ｚ]{2}"), re.compile("[A-Za-z]{2}")


def normalise(text: str) -> str:
    """Fold width, spacing, a question word's capital and a final question mark or full stop."""
    if _VERBATIM.search(text.strip()):
        return text.strip("\r\n").rstrip()
    text = unicodedata.normalize("NFC", text)
    if not (_WIDE_LETTER.search(text) and _NARROW_LETTER.search(text)):
        text = fold_width(text)
    text = _FINAL_MARK.sub("", " ".join(text.split()))
    return text[0].lower() + text[1:] if _OPENING_WORD.match(text) else text


def fold_width(text: str) -> str:
    return _WIDTH_FORMS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
