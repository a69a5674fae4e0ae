"""The baselines that run in process. It is run in their environment, where the service is absent.

Usage: libraries.py FUNCTION ARGUMENTS.json RESULT.json
"""

import functools
import inspect
import json
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from gptcache import Cache, Config
from gptcache.adapter import api
from gptcache.embedding import SBERT
from redisvl.extensions.cache.llm import SemanticCache
from sentence_transformers import CrossEncoder, SentenceTransformer

_WARM_UP = 5


def _timed(action, items: list) -> list[float]:
    for item in items[:_WARM_UP]:
        action(item)
    latencies = []
    for item in items:
        began = perf_counter()
        action(item)
        latencies.append(perf_counter() - began)
    return latencies


def verified_hits(embedder: str, judge: str, pairs: list) -> list[float]:
    """The least that a verified hit needs: one embedding, and one pair judged both ways."""
    encoder = SentenceTransformer(embedder)
    cross = CrossEncoder(judge, model_kwargs={"dtype": "float32"})

    def hit(pair: list[str]) -> None:
        stored, asked = pair
        encoder.encode(asked)
        cross.predict([(stored, asked), (asked, stored)])

    return _timed(hit, pairs)


def _gptcache(embedding: SBERT, folder: str, questions: list[str]) -> Cache:
    """With its defaults: SQLite, FAISS and a threshold on the distance."""
    cache = Cache()
    # The token counter only reports savings, and needs a download.
    config = Config(enable_token_counter=False)
    api.init_similar_cache(folder, cache, embedding=embedding, config=config)
    for question in questions:
        api.put(question, question, cache_obj=cache)
    return cache


def gptcache_misses(embedder: str, stored: list[str], asked: list[str]) -> dict:
    """Its latency over each question, and whether that was a miss."""
    cache, missed = _gptcache(SBERT(embedder), tempfile.mkdtemp(dir="."), stored), {}

    def look_up(question: str) -> None:
        missed[question] = api.get(question, cache_obj=cache) is None

    return {"latencies": _timed(look_up, asked), "missed": [missed[q] for q in asked]}


def served_by_default(embedder: str, pairs: list) -> dict[str, list[bool]]:
    """Whether each peer serves the second question of a pair when only the first is stored."""
    embedding = SBERT(embedder)
    texts = sorted({text for pair in pairs for text in pair})
    vectors = dict(
        zip(texts, embedding.model.encode(texts, normalize_embeddings=True), strict=True)
    )
    embedding.to_embeddings = lambda text, **_: vectors.get(text, vectors[texts[0]])

    @functools.cache
    def holding(question: str) -> Cache:
        return _gptcache(embedding, tempfile.mkdtemp(dir="."), [question])

    # RedisVL needs Redis's search module, so its threshold is applied here in its place.
    distance = inspect.signature(SemanticCache).parameters["distance_threshold"].default
    return {
        "GPTCache": [api.get(b, cache_obj=holding(a)) is not None for a, b in pairs],
        "RedisVL": [bool(1 - vectors[a] @ vectors[b] <= distance) for a, b in pairs],
    }


if __name__ == "__main__":
    job, arguments, result = sys.argv[1:]
    outcome = globals()[job](**json.loads(Path(arguments).read_text()))
    Path(result).write_text(json.dumps(outcome))
