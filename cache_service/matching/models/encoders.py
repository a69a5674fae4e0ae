"""The embedder and the judge in ONNX Runtime. Their calls block; `matcher.py` schedules them."""

import numpy as np
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer

from cache_service.core.errors import SetupError
from cache_service.core.text import fold_width
from cache_service.matching.models.prepared import Prepared
from cache_service.matching.models.runtime import open_session

Floats = NDArray[np.float32]

_MAX_CHARS_PER_TOKEN = 32
"""Longer text cannot fit a window, and is not worth tokenising to find that out."""
_MAX_UNKNOWN_SHARE = 0.2
_HOPELESS = 0.02
"""Below this confidence in one direction, the other direction is not run."""


def probabilities(logits: Floats, label: int) -> Floats:
    """The probability of `label` in each row. A single output is read as log-odds."""
    if logits.shape[1] == 1:
        logits = np.hstack([logits, np.zeros_like(logits)])
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    result: Floats = weights[:, label] / weights.sum(axis=1)
    return result


def model_text(text: str) -> str:
    """Text as the models get it. Both are cased, and read shouting as a string of acronyms."""
    text = fold_width(text).strip()
    return text.lower() if text.isupper() and text.count(" ") >= 2 else text


class _Model:
    def __init__(self, prepared: Prepared, threads: int = 1) -> None:
        self.manifest = prepared.manifest
        self.threads = threads
        """How many calls may run at once. Each takes one core."""
        try:
            self._tokenizer = Tokenizer.from_file(str(prepared.folder / "tokenizer.json"))
            self._session = open_session(prepared.folder / "model.onnx", self.manifest.device)
        # Both libraries raise plain Exceptions.
        except Exception as error:
            raise SetupError(
                f"Cannot load the prepared model ({error}). Delete {prepared.folder} and start "
                "again to prepare it anew."
            ) from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]

    def _run(self, encoding: Encoding) -> Floats:
        """One sequence at a time: int8 scales span a batch, so batching would shift the scores."""
        columns = {
            "input_ids": encoding.ids,
            "attention_mask": encoding.attention_mask,
            "token_type_ids": encoding.type_ids,
        }
        feed = {name: np.array([columns[name]], dtype=np.int64) for name in self._inputs}
        output: Floats = self._session.run(None, feed)[0]
        return output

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
        vector: Floats = self._run(encoding)[0]
        return vector


class Judge(_Model):
    def confidence(self, a: str, b: str) -> float | None:
        """How sure the judge is that one answer serves both, or None if it cannot read both whole.

        It is the lower of the two directions, taken in a fixed order so that it is symmetric.
        """
        a, b = sorted((model_text(a), model_text(b)))
        unknown_a, unknown_b = (self._unknown(t, self._tokenizer.encode(t)) for t in (a, b))
        forward = self._tokenizer.encode(a, b)
        if len(forward) > self.manifest.window or unknown_a != unknown_b:
            return None
        first = self._score(forward)
        return first if first < _HOPELESS else min(first, self._score(self._tokenizer.encode(b, a)))

    def _score(self, encoding: Encoding) -> float:
        return float(probabilities(self._run(encoding), self.manifest.label)[0])
