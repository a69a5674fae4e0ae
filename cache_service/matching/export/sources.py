"""Loads models through sentence-transformers, for export and fitting. Serving never imports it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from cache_service.core.errors import SetupError
from cache_service.matching.models.prepared import Role

JUDGE_WINDOW = 260
"""Two questions of 128 tokens, with separators."""


@contextmanager
def _explained(role: Role, name: str) -> Iterator[None]:
    try:
        yield
    # The hub client, its HTTP library and transformers share no exception type.
    except Exception as error:
        cause = next(iter(str(error).splitlines()), type(error).__name__)
        raise SetupError(
            f"Cannot load the {role} {name!r}: {cause}\n"
            "Check the name. If the model hub cannot be reached from here, set HF_ENDPOINT to a "
            f"mirror, or download the model elsewhere and set models.{role} to its folder."
        ) from error


def load_embedder(name: str) -> Any:
    with _explained("embedder", name):
        return SentenceTransformer(name, device="cpu").float().eval()


def load_judge(name: str) -> tuple[Any, Any]:
    """The classifier and its tokenizer."""
    with _explained("judge", name):
        encoder = CrossEncoder(name, device="cpu", model_kwargs={"dtype": torch.float32})
    return encoder.model.eval(), encoder.tokenizer


def same_answer_label(model: Any) -> int:
    """The output that stands for "same answer": entailment, or the only one."""
    for index, label in model.config.id2label.items():
        if label.lower() == "entailment" or model.config.num_labels == 1:
            return int(index)
    raise SetupError(
        f"models.judge must be an entailment (NLI) model or a cross-encoder with one output, but "
        f"its labels are {', '.join(model.config.id2label.values())}."
    )


def weights_identity(model: Any) -> str:
    """The same for the same weights, whether they came from a hub or a folder."""
    hasher = hashlib.sha256()
    for parameter in model.parameters():
        hasher.update(parameter.detach().contiguous().numpy())
    return hasher.hexdigest()[:32]
