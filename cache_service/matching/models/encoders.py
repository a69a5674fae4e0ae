"""The embedder and the judge in ONNX Runtime. Their calls block; `matcher.py` schedules them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from cache_service.core.errors import SetupError
from cache_service.core.text import fold_width
from cache_service.matching.homophones import respelt
from cache_service.matching.models.combiner import Combiner, Likeness, combine
from cache_service.matching.models.prepared import GRAPHS, Prepared
from cache_service.matching.models.runtime import open_session, run_graph
from cache_service.matching.spelling import shared_spelling

Floats = NDArray[np.float32]

_MAX_CHARS_PER_TOKEN = 32
"""Longer text cannot fit a window, and is not worth tokenising to find that out."""
_MAX_UNKNOWN_SHARE = 0.2


def log_odds(logits: Floats, label: int) -> Floats:
    """The log-odds of `label` in each row. A single output is that already."""
    if logits.shape[1] == 1:
        return logits[:, 0]
    result: Floats = logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, 1), axis=1)
    return result


def model_text(text: str) -> str:
    """Text as the models get it. Both are cased, and read shouting as a string of acronyms."""
    text = fold_width(text).strip()
    return text.lower() if text.isupper() and text.count(" ") >= 2 else text


def in_order(a: str, b: str) -> tuple[str, str]:
    """A pair as the judge first reads it."""
    a, b = model_text(a), model_text(b)
    return (a, b) if a <= b else (b, a)


class _Model:
    def __init__(self, prepared: Prepared, threads: int = 1) -> None:
        self.manifest = prepared.manifest
        self.threads = threads
        """How many calls may run at once. Each takes one core."""
        try:
            self._tokenizer = Tokenizer.from_file(str(prepared.folder / "tokenizer.json"))
            self._sessions = [
                open_session(prepared.folder / graph, self.manifest.device)
                for graph, _ in GRAPHS[: self.manifest.graphs]
            ]
        # Both libraries raise plain Exceptions.
        except Exception as error:
            raise SetupError(
                f"Cannot load the prepared model ({error}). Delete {prepared.folder} and start "
                "again to prepare it anew."
            ) from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True

    def _run(self, encoding: Encoding) -> Iterator[Floats]:
        """Each graph's output, computed only when it is asked for.

        One sequence at a time: int8 scales span a batch, so batching would shift the scores.
        """
        columns = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        values: dict[str, Any] = {name: np.array([ids], np.int64) for name, ids in columns.items()}
        for session in self._sessions:
            values = run_graph(session, values)
            yield values["output"]

    def _unknown(self, text: str, encoding: Encoding) -> list[str]:
        """The pieces of `text` that the model has no token for."""
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        return [text[start:end] for id_, (start, end) in spans if id_ == self.manifest.unknown_id]


class Embedder(_Model):
    def embed(self, text: str) -> Floats | None:
        """A unit vector, or None for text that is too long or in a script the model lacks."""
        if len(text) > _MAX_CHARS_PER_TOKEN * self.manifest.window:
            return None
        text = self.manifest.prompt + model_text(text)
        encoding = self._tokenizer.encode(text)
        unknown = sum(char.isalnum() for piece in self._unknown(text, encoding) for char in piece)
        if len(encoding) > self.manifest.window or unknown > _MAX_UNKNOWN_SHARE * len(text):
            return None
        vector: Floats = next(self._run(encoding))[0]
        return vector


class Judge(_Model):
    def __init__(self, prepared: Prepared, threads: int = 1) -> None:
        super().__init__(prepared, threads)
        fitted = self.manifest.combiner
        self.combiner = Combiner.model_validate_json(fitted) if fitted else None

    def knows_cosines_of(self, embedder: Embedder) -> bool:
        """Each embedder has a scale of its own, and the combiner was fitted to one."""
        return self.combiner is not None and self.combiner.embedder == embedder.manifest.identity

    def confidence(self, a: str, b: str, cosine: float | None = None) -> float | None:
        """How sure the judge is that one answer serves both, or None if it cannot read both whole.

        The questions are taken in a fixed order, so that it is symmetric.
        """
        a, b = in_order(a, b)
        unknown_a, unknown_b = (self._unknown(t, self._tokenizer.encode(t)) for t in (a, b))
        if len(self._tokenizer.encode(a, b)) > self.manifest.window or unknown_a != unknown_b:
            return None
        if self.combiner:
            # An older adapter's thresholds were tuned on the text as it was typed.
            a = respelt(a, b)
            a, b = in_order(a, respelt(b, a))
        return combine(self.combiner, self.opinions(a, b), Likeness(cosine, shared_spelling(a, b)))

    def opinions(self, a: str, b: str) -> Iterator[float]:
        """Log-odds from each graph in turn. With no early exit, the second swaps the questions."""
        for pair in [(a, b)] if len(self._sessions) > 1 else [(a, b), (b, a)]:
            for logits in self._run(self._tokenizer.encode(*pair)):
                yield float(log_odds(logits, self.manifest.label)[0])
