"""Detects the language of a question that names none."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import hanzidentifier
import regex
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from cache_service.core.language import base_language

# With every language in play, a short English question too often looks like Frisian or Scots.
_USUAL = "en es fr de pt it nl pl tr id vi sv ru uk ar fa he hi bn th el".split()  # noqa: SIM905
_MARGIN = 4
"""How many times likelier than the default another language must be."""
_SAMPLE = 1_000

_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_HANGUL = regex.compile(r"\p{Hangul}")
_HAN = regex.compile(r"\p{Han}")
_OTHER_WORD = regex.compile(r"[\p{L}--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}ー]]+", regex.V1)
_PLAIN_WORD = regex.compile(
    r"(?i)\b(?:what|how|why|who|which|does|is|the|of|to|in|mean)\b", regex.A
)

_lock = threading.Lock()


@cache
def _load() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def load_detector() -> Any:
    """The statistical detector. It takes a moment to load, once."""
    with _lock:
        return _load()


def detect_language(query: str, languages: Sequence[str], default: str) -> str:
    """The query's language among `languages` (any, if empty), or `default` when unsure."""
    text = query if len(query) <= 2 * _SAMPLE else f"{query[:_SAMPLE]} {query[-_SAMPLE:]}"
    if guesses := _by_script(text, default):
        return next((guess for guess in guesses if not languages or guess in languages), default)
    allowed = {base_language(tag): tag for tag in (*(languages or _USUAL), default)}
    odds = {allowed[tag]: p for tag, p in load_detector().rank(text) if tag in allowed}
    best = max(odds, key=odds.__getitem__, default=default)
    # A Chinese default says nothing of Latin text, so English stands in as the rival.
    rival = "en" if base_language(default) in ("zh", "ja", "ko") and "en" in odds else default
    if odds.get(best, 0) > _MARGIN * odds.get(rival, 0):
        return str(best)
    return rival if odds.get(rival, 0) > _MARGIN * odds.get(default, 0) else default


def _by_script(text: str, default: str) -> list[str]:
    """The likely languages of East Asian text, best first; nothing for other text."""
    kana, hangul, han = (len(script.findall(text)) for script in (_KANA, _HANGUL, _HAN))
    if not kana + hangul + han:
        return []
    # Chinese often holds a command or a product name; English seldom does more than quote a word.
    words = len(_OTHER_WORD.findall(text))
    if words > (kana + hangul + han) * (1 if len(_PLAIN_WORD.findall(text)) >= 2 else 5):
        return []
    if hangul:
        return ["ko"]
    if kana:
        return ["ja"]
    script = hanzidentifier.identify(text)
    if script == hanzidentifier.TRADITIONAL:
        guesses = ["zh-Hant", "ja", "zh"]
    else:
        guesses = ["zh", "zh-Hant", "ja"]
    # Kanji alone may be Japanese, and many characters are the same in both Chinese scripts.
    certain = script == hanzidentifier.SIMPLIFIED or (
        script == hanzidentifier.TRADITIONAL and default == "zh"
    )
    return [default, *guesses] if default in guesses and not certain else guesses
