"""Fits the combiner, on pairs that the adapter has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from cache_service.matching.models.combiner import Combiner, Likeness, signals

_PULL = 2.0
"""Towards the weights that it starts from, which matters only when the pairs are few."""

Numbers = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Judged:
    """A labelled pair, with all that a combiner could ask about it."""

    opinions: Sequence[float]
    likeness: Likeness
    same: bool


def fit_combiner(pairs: Sequence[Judged], embedder: str, start: Combiner | None) -> Combiner:
    same = np.array([pair.same for pair in pairs])
    weights = []
    for heard in range(1, len(pairs[0].opinions) + 1):
        rows = np.array([signals(pair.opinions[:heard], pair.likeness) for pair in pairs])
        if start and start.embedder == embedder and len(start.weights) == len(pairs[0].opinions):
            prior = np.array(start.weights[heard - 1])
        else:
            # The latest opinion, at face value.
            prior = np.eye(rows.shape[1])[-1]
        weights.append(tuple(_regress(rows, same, prior).round(4)))
    usual = fmean(pair.likeness.cosine or 0.0 for pair in pairs)
    return Combiner(embedder=embedder, usual_cosine=round(usual, 4), weights=tuple(weights))


def _regress(rows: Numbers, same: NDArray[np.bool_], prior: Numbers) -> Numbers:
    """Logistic regression in which both labels weigh the same, however many each has."""
    share = 0.5 / np.bincount(same)[same.astype(int)] * len(same)

    def loss(weights: Numbers) -> tuple[float, Numbers]:
        scores, moved = rows @ weights, weights - prior
        value = share @ (np.logaddexp(0, scores) - same * scores) + _PULL * moved @ moved / 2
        return value, rows.T @ (share * (expit(scores) - same)) + _PULL * moved

    best: Numbers = minimize(loss, prior, jac=True).x
    return best
