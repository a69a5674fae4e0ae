"""Fits the personal-question guard."""

import json
import re
import string
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from cache_service.matching.guards.personal import FORMAT, features
from cache_service.matching.models.encoders import Embedder
from cache_service.tuning.files.pairs import shipped_pairs, shipped_rows

_FRAGMENTS = 600
_ORDINARY_WEIGHT = 0.35
"""The fit split's questions far outnumber the personal ones, so each counts for less."""


def _fragments(questions: list[str]) -> list[str]:
    """Scraps of ordinary questions. Without them, any very short text looks like "my balance"."""
    random = Random(0)
    scraps = set(string.ascii_lowercase)
    for question in random.sample(questions, _FRAGMENTS):
        pieces = question.split() if question.isascii() else re.findall(r"\w{1,3}", question)
        scraps.add(random.choice(pieces) + random.choice(["", "", f" {random.randrange(200)}"]))
    return sorted(scraps)


def fit_personal(embedder: Embedder, out: Path) -> None:
    """Fit on the personal-question examples, with the fit split's questions as ordinary ones."""
    rows = shipped_rows("personal/fit")
    ordinary = sorted(
        {text for pair in shipped_pairs("fit") if pair.same for text in (pair.a, pair.b)}
    )
    ordinary += _fragments(ordinary)
    texts = [row["query"] for row in rows] + ordinary
    labels = [row["label"] == "personal" for row in rows] + [False] * len(ordinary)
    weights = [2.0 if label else 1.0 for label in labels[: len(rows)]]
    weights += [_ORDINARY_WEIGHT] * len(ordinary)

    vectoriser = TfidfVectorizer(analyzer=features, use_idf=False, min_df=3)
    grams = vectoriser.fit_transform(texts)
    names = vectoriser.get_feature_names_out()
    blank = np.zeros(embedder.manifest.width)
    embedded = (embedder.embed(text) for text in tqdm(texts, desc="Embedding", unit="question"))
    vectors = np.array([blank if vector is None else vector for vector in embedded])

    def head(columns: Any) -> dict[str, object]:
        model = LogisticRegression(C=30, max_iter=1_000).fit(columns, labels, weights)
        fitted = model.coef_[0].round(2).tolist()
        return {
            "bias": round(float(model.intercept_[0]), 3),
            "words": dict(zip(names, fitted, strict=False)),
            "vector": fitted[len(names) :],
        }

    content = {
        "format": FORMAT,
        "embedder": embedder.manifest.identity,
        "with_embedding": head(hstack([grams, vectors])),
        "words_only": head(grams),
    }
    out.write_text(json.dumps(content, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")
