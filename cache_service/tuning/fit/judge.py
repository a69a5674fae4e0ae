"""Fits a judge: the adapter on most of the data, and the combiner on the rest."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from random import Random

import torch

from cache_service.core.errors import InvalidInputError
from cache_service.core.question import digest
from cache_service.matching.export.adapters import Adapter, adapter_for
from cache_service.matching.models.combiner import Combiner, Likeness, combine
from cache_service.matching.models.encoders import Embedder, in_order
from cache_service.matching.models.prepared import file_hash, prepare
from cache_service.matching.spelling import shared_spelling
from cache_service.settings.models import ModelSettings
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.files.topics import Labelled
from cache_service.tuning.fit.adapter import Student, train
from cache_service.tuning.fit.combiner import Judged, fit_combiner
from cache_service.tuning.fit.compare import Comparison, Outcome, compare
from cache_service.tuning.fit.examples import draw_examples, groups, hold_out, strangers

_REHEARSAL = 0.25
"""Shipped examples for each new one, so that the judge keeps what it knows."""
_FOLDS = 5


def fit_judge(
    models: ModelSettings, data: Labelled, rehearsal: Labelled, out: Path, *, epochs: int
) -> Comparison:
    """Carry on from the judge in use, and write the new adapter to `out`."""
    fit, held = hold_out(data)
    pairs = [*held.all_pairs(), *strangers(held.topics, Random(0))]
    if any(len({pair.same for pair in part}) < 2 for part in (fit.all_pairs(), pairs)):
        raise InvalidInputError(
            "FILE",
            "has too few unrelated questions to fit on some and check on others. Both parts "
            "need same-answer pairs and traps; a few hundred pairs or 20 topics are a fair start",
        )
    embedder = Embedder(prepare("embedder", models.embedder, models.cache_dir))
    identity, likeness = embedder.manifest.identity, list(_likeness(embedder, pairs))

    torch.manual_seed(0)
    student = Student(models.judge)
    start = adapter_for(models.judge, student.base, models.adapter_path) or Adapter("", {})
    student.restore(start.tensors)
    before = student.tensors()
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    batches = list(_batches(student, fit, rehearsal, epochs))
    train(student, batches, checkpoint, file_hash(models.adapter_path))

    opinions = student.opinions(pairs, "Checking the new judge")
    judged = [Judged(*row) for row in zip(opinions, likeness, (p.same for p in pairs), strict=True)]
    combiner = fit_combiner(judged, identity, start.combiner)
    Adapter(student.base, student.tensors(), combiner).write(out)

    student.restore(before)
    opinions = student.opinions(pairs, "Checking the current judge", early=bool(start.exit))
    if start.combiner and start.combiner.embedder != identity:
        likeness = [like._replace(cosine=None) for like in likeness]
    current = [combine(start.combiner, *row) for row in zip(opinions, likeness, strict=True)]
    group_of = groups(held.all_pairs())
    names = [group_of[pair.a] for pair in pairs]
    fitted = _cross_fitted(judged, names, identity, start.combiner)
    checkpoint.unlink()
    rows = zip(names, (pair.same for pair in pairs), current, fitted, strict=True)
    return compare([Outcome(*row) for row in rows])


def _batches(
    student: Student, data: Labelled, rehearsal: Labelled, epochs: int
) -> Iterator[list[Pair]]:
    random = Random(0)
    for _ in range(epochs):
        examples, known = draw_examples(data, random), draw_examples(rehearsal, random)
        examples += random.sample(known, min(len(known), int(_REHEARSAL * len(examples))))
        yield from student.batches(examples, random)


def _likeness(embedder: Embedder, pairs: Sequence[Pair]) -> Iterator[Likeness]:
    embed = cache(embedder.embed)
    for pair in pairs:
        a, b = embed(pair.a), embed(pair.b)
        cosine = None if a is None or b is None else float(a @ b)
        yield Likeness(cosine, shared_spelling(*in_order(pair.a, pair.b)))


def _cross_fitted(
    judged: Sequence[Judged], names: Sequence[str], embedder: str, start: Combiner | None
) -> list[float]:
    """Each pair's confidence, from a combiner that was fitted without the pair's group."""
    fold_of = {name: at % _FOLDS for at, name in enumerate(sorted(set(names), key=digest))}
    folds = [fold_of[name] for name in names]
    combiners = {}
    for fold in set(folds):
        others = [pair for pair, its in zip(judged, folds, strict=True) if its != fold]
        combiners[fold] = fit_combiner(others or judged, embedder, start)
    return [
        combiners[fold].confidence(pair.opinions, pair.likeness)
        for pair, fold in zip(judged, folds, strict=True)
    ]
