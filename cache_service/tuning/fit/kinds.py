"""Fits the heads that read a request's kind, a system prompt's, and an answer's."""

import json
import re
import string
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from scipy.sparse import diags, hstack
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from cache_service.core.reasons import Reason
from cache_service.matching.guards.echo import Embed, aside, end_clauses, gains_of, likeliest_remark
from cache_service.matching.kinds import FORMAT, KINDS, features, head_from, passages
from cache_service.matching.models.encoders import Embedder, Floats
from cache_service.tuning.files.pairs import shipped_rows

Row = dict[str, Any]

_KIND_SETS = ("en", "en-2", "zh", "zh-2", "twins", "mixed")
TOPIC_SETS = ("en-1", "en-2", "en-3", "zh-1", "zh-2", "zh-3")
_ECHO_KINDS = ("contact", "circumstance", "unrepeated", "reworded")
_PLACEHOLDERS = ("", "A", "answer ", "Answer ", "reply-", "答案", "回答")
_FRAGMENTS = 600
PLENTIFUL = 0.35
"""The weight of ordinary examples from the other eval sets, which far outnumber the rest."""
_EMBEDDING = 0.5
"""Scaled down, so that it is regularised more: it tells subjects apart, and twins share theirs."""
_SLIGHT = 0.2
_MISLABELLED = 1
_LEANINGS = {
    "personal": 0.4,
    "time_bound": -0.8,
    "creative": -0.3,
    "wording": -0.3,
    "system": -0.3,
    "aside": 2.5,
    "echo": 2,
}
"""Added to a head's log-odds, since a miss costs less than a wrong hit. By cross-validation."""


@dataclass(frozen=True, slots=True)
class Example:
    runs: Set[str]
    vector: Floats | None
    label: bool
    weight: float = 1.0


def fit_kinds(embedder: Embedder, out: Path) -> None:
    width = embedder.manifest.width
    fitted: dict[str, dict[str, Row]] = {"with_embedding": {}, "words_only": {}}
    sets = tqdm(examples_by_head(cache(embedder.embed)), "Fitting", len(KINDS) + 4, unit="head")
    for name, examples in sets:
        fitted["with_embedding"][name] = fit_head(name, examples, 0)
        fitted["words_only"][name] = fit_head(name, examples, width)
    content = {"format": FORMAT, "embedder": embedder.manifest.identity, **fitted}
    out.write_text(json.dumps(content, ensure_ascii=False, separators=(",", ":")), encoding="utf-8")


def fit_head(name: str, examples: Sequence[Example], skipped: int) -> Row:
    """The first `skipped` numbers of each vector are left out."""
    vectoriser = CountVectorizer(analyzer=list, min_df=2)
    runs = vectoriser.fit_transform([example.runs for example in examples])
    runs = diags([max(len(example.runs), 1) ** -0.5 for example in examples]) @ runs
    blank = 0 * next((e.vector for e in examples if e.vector is not None), np.zeros(0))
    vectors = np.array([blank if e.vector is None else e.vector for e in examples])[:, skipped:]
    model = LogisticRegression(C=60, solver="liblinear", random_state=0).fit(
        hstack([runs, np.multiply(_EMBEDDING, vectors)]),
        [e.label for e in examples],
        [e.weight for e in examples],
    )
    weights, known = model.coef_[0].round(2).tolist(), vectoriser.get_feature_names_out()
    return {
        "bias": round(float(model.intercept_[0]) + _LEANINGS.get(name, 0), 3),
        "words": {run: w for run, w in zip(known, weights, strict=False) if abs(w) >= _SLIGHT},
        "vector": [_EMBEDDING * weight for weight in weights[len(known) :]],
    }


def examples_by_head(embed: Embed) -> Iterator[tuple[str, list[Example]]]:
    def some(texts: Iterable[str], label: bool, weight: float = 1.0) -> list[Example]:
        return [Example(features(text), embed(text), label, weight) for text in texts]

    def labelled(role: str, *labels: str) -> list[str]:
        return [row["text"] for row in rows if row["role"] == role and row["label"] in labels]

    random, rows = (
        Random(0),
        [row for name in _KIND_SETS for row in shipped_rows(f"kinds/fit-{name}")],
    )
    rows += [
        {**row, "text": row["query"], "role": "question"} for row in shipped_rows("personal/fit")
    ]
    pairs = [row for row in shipped_rows("fit") if row["same"]]
    topics = [topic for name in TOPIC_SETS for topic in shipped_rows(f"topics/{name}")]
    tidy = sorted({row[side] for row in pairs for side in "ab"})
    tidy += _fragments(tidy, random)
    messy = [wording for topic in topics for wording in topic["wordings"]]

    # The topics' symptoms and complaints would blunt the personal head.
    personal = some(labelled("question", "personal"), True, 2)
    personal += some(labelled("question", "howto", "general"), False, 2)
    personal += some(labelled("question", "ordinary", *KINDS[1:]), False, 0.2)
    yield Reason.PERSONAL, personal + some(tidy, False, PLENTIFUL)

    for kind in KINDS[1:]:
        found = some(labelled("question", kind), True, 3)
        found += some(labelled("question", *{"ordinary", *KINDS} - {kind}), False)
        plenty = some([*tidy, *messy], False, PLENTIFUL)
        plenty += some(labelled("question", "howto", "general"), False)
        # Those sets were not labelled by kind, and hold some poems and forecasts.
        first = head_from(fit_head("", found, 0))
        found += some(messy, False)
        yield kind, found + [e for e in plenty if first.log_odds(e.runs, e.vector) < _MISLABELLED]

    # The decisive sentence of a longer prompt could be in any of its passages.
    whole = [text for text in labelled("system", "wording") if len(passages(text)) == 1]
    answers = [random.choice(topic["answers"]) for topic in topics]
    plain = [part for text in labelled("system", "ordinary") for part in passages(text)]
    plain += _fragments(tidy, random)
    yield "system", some(whole, True) + some(plain, False) + some(answers, False, PLENTIFUL)

    general = some(labelled("answer", "ordinary"), False) + some(answers, False, PLENTIFUL)
    yield "answer", some(labelled("answer", "personal"), True) + general

    reuse = [row for row in shipped_rows("kinds/reuse-fit") if row["kind"] in _ECHO_KINDS]
    asides = [(aside(r["a"], r["b"], embed), r["kind"] != "reworded", 1.0) for r in reuse]
    # A tidy set's stored question is plain, and so are its paraphrases, apart from rewrites.
    pairs += [{"a": r["b"], "b": r["a"]} for r in pairs if r["kind"] != "rewrite"]
    asides += [(aside(r["a"], r["b"], embed), False, PLENTIFUL) for r in pairs]
    yield "aside", [Example(e.features, e.measures, label, w) for e, label, w in asides if e]

    # An answer that has nothing to do with either question, or is no prose, echoes nobody.
    others = [*answers, *(f"{word}{n}" for word in _PLACEHOLDERS for n in range(40))]
    unrelated = [
        {**row, "answer": random.choice(others), "same": True} for row in [*reuse, *pairs[::8]]
    ]
    reuse += [*_transplanted(reuse, topics, embed, random), *unrelated]
    for topic in topics:
        # The longest wordings are those with a story, which a general answer does not repeat.
        for stored in sorted(topic["wordings"], key=len)[-2:]:
            asked, answer = random.choice(topic["wordings"]), random.choice(topic["answers"])
            reuse.append({"a": stored, "b": asked, "answer": answer, "same": True})
    remarks = [(likeliest_remark(r["a"], r["answer"], r["b"], embed), r["same"]) for r in reuse]
    yield "echo", [Example(r.features, r.measures, not same) for r, same in remarks if r]


def _transplanted(
    reuse: list[Row], topics: list[Row], embed: Embed, random: Random
) -> Iterator[Row]:
    """Each aside round another topic's question, whose answer has a remark on it or has none."""
    for row in reuse:
        bare = row["b"].rstrip("?？")
        if row["kind"] != "reworded" and bare in row["a"]:
            topic = random.choice([topic for topic in topics if topic["lang"] == row["lang"]])
            asked, answer = topic["wordings"][0], random.choice(topic["answers"])
            pair = {"a": row["a"].replace(bare, asked.rstrip("?？")), "b": asked}
            yield {**pair, "answer": answer, "same": True}
            yield {**pair, "answer": end_clauses(answer)[-1], "same": True}
            if row["kind"] == "circumstance" and (
                gains := gains_of(row["a"], row["answer"], row["b"], embed)
            ):
                parts = random.sample([answer, f"{max(gains, key=gains.__getitem__)}."], 2)
                yield {**pair, "answer": " ".join(parts), "same": False}


def _fragments(questions: list[str], random: Random) -> list[str]:
    """Scraps of ordinary questions. Without them, any very short text looks like "my balance"."""
    scraps = set(string.ascii_lowercase)
    for question in random.sample(questions, min(_FRAGMENTS, len(questions))):
        pieces = question.split() if question.isascii() else re.findall(r"\w{1,3}", question)
        scraps.add(random.choice(pieces) + random.choice(["", "", f" {random.randrange(200)}"]))
    return sorted(scraps)
