import math

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest, norm

from cache_service.core.policy import Thresholds
from cache_service.tuning.files.pairs import Pair
from cache_service.tuning.fit.certify import certify, thresholds_of
from cache_service.tuning.measure.bounds import (
    GRID,
    false_hits_allowed,
    interval,
    loosest_threshold,
    traps_needed,
)
from cache_service.tuning.measure.figures import evaluate
from cache_service.tuning.measure.scores import Score, Scored

BEFORE = Thresholds(0.9)


def traps(count, language="en", confidence=0.3, reason="judged"):
    score = Score(language, reason, 0.8, confidence)
    return [
        Scored(Pair(f"{language} {confidence} {reason}", f"question {i}", False), score)
        for i in range(count)
    ]


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 50), (299, 299), (12, 1_300)])
def test_intervals_agree_with_scipy(count, total):
    assert interval(count, total) == pytest.approx(binomtest(count, total).proportion_ci())


def test_one_percent_needs_299_traps():
    assert traps_needed(0.01) == 299
    assert [false_hits_allowed(n, 0.01) for n in (0, 298, 299, 472, 473)] == [-1, -1, 0, 0, 1]


def test_the_threshold_is_the_loosest_that_passes():
    levels = [0.99, 0.9, *[0.1] * 471]
    assert loosest_threshold(levels, 0.01) == min(step for step in GRID if step > 0.9)
    assert loosest_threshold(levels[:-1], 0.01) == min(step for step in GRID if step > 0.99)


def test_a_trap_exactly_at_a_threshold_is_served():
    assert loosest_threshold([GRID[100]] * 299, 0.01) == GRID[99]


@pytest.mark.parametrize(("count", "limit"), [(300, 0.01), (1_000, 0.01), (500, 0.02), (100, 0.05)])
def test_the_bound_holds_in_95_percent_of_draws(count, limit):
    """Traps' log-odds are normal, so the true false-hit rate of any threshold is known."""
    random, population, draws = np.random.default_rng(0), norm(-3, 3), 10_000
    samples = expit(population.rvs((draws, count), random_state=random))
    chosen = np.array([loosest_threshold(sample, limit) or 1.0 for sample in samples])
    naive = np.quantile(samples, 1 - limit, axis=1)
    true_rates = population.sf(logit(chosen))
    held, naive_held = np.mean(true_rates <= limit), np.mean(population.sf(logit(naive)) <= limit)
    print(f"{count} traps, {limit:.0%}: held {held:.1%}; read off the sample {naive_held:.1%}")
    assert held >= 0.95
    assert naive_held < 0.6
    assert np.median(true_rates) > limit / 10, "a bound that holds by serving nothing is no use"


def test_the_bound_holds_for_each_language_and_for_the_pool():
    """The pool's traps are far harder than the large languages', which must not dilute them."""
    random, means = np.random.default_rng(0), {"en": -6, "zh": -3, "fr": 1, "de": 2}
    sizes, over = {"en": 150, "zh": 80, "fr": 35, "de": 35}, []
    for _ in range(300):
        sample = [
            Scored(Pair(tag, str(i), False), Score(tag, "judged", 0.8, level))
            for tag, size in sizes.items()
            for i, level in enumerate(expit(random.normal(means[tag], 2, size)))
        ]
        chosen = thresholds_of(certify(sample, 0.05), BEFORE)
        true = {tag: norm.sf(logit(chosen.of(tag)), means[tag], 2) for tag in sizes}
        over.append(
            [rate > 0.05 for rate in (true["en"], true["zh"], (true["fr"] + true["de"]) / 2)]
        )
    assert np.mean(over, axis=0).max() <= 0.05


def test_large_languages_are_tested_alone_and_the_rest_together():
    sample = traps(299) + traps(200, "fr", 0.8) + traps(99, "de", 0.5)
    english, pool = certify(sample, 0.01)
    assert (english.languages, pool.languages, pool.traps) == (("en",), ("fr", "de"), 299)
    chosen = thresholds_of([english, pool], BEFORE)
    assert 0.3 < chosen.of("en") < 0.32
    assert 0.8 < chosen.of("de") == chosen.of("fr") < 0.82


def test_a_small_pool_takes_in_the_smallest_language_whole():
    tests = certify(traps(400) + traps(300, "zh") + traps(5, "fr", 0.8), 0.01)
    assert [test.languages for test in tests] == [("en",), ("zh", "fr")]
    assert thresholds_of(tests, BEFORE).of("zh") > 0.8


def test_a_language_that_fails_does_not_fall_back_on_the_pool():
    failing = traps(299, "zh") + traps(1, "zh", 1.0, "exact")
    chosen = thresholds_of(certify(failing + traps(200) + traps(200, "fr"), 0.01), BEFORE)
    assert chosen.of("zh") == 1
    assert chosen.of("en") < 0.32


def test_a_script_in_the_pool_does_not_take_its_languages_threshold():
    sample = traps(300, "zh") + traps(150, "zh-Hant", 0.8) + traps(150, "ja", 0.8)
    assert thresholds_of(certify(sample, 0.01), BEFORE).of("zh-Hant") > 0.8


@pytest.mark.parametrize("strays", [0, 1])
def test_tuning_on_english_loosens_no_other_language(strays):
    tests = certify(traps(300) + traps(strays, "de"), 0.01)
    chosen = thresholds_of(tests, Thresholds(0.9, {"zh": 0.97, "en": 0.95}))
    assert (chosen.of("zh"), chosen.of("fr")) == (0.97, 0.9)
    assert chosen.of("en") < 0.32


def test_repeated_traps_count_once():
    mirrored = [Scored(Pair(t.pair.b + "  ", t.pair.a, False), t.score) for t in traps(150)]
    (test,) = certify(traps(150) * 2 + mirrored, 0.01)
    assert (test.traps, test.threshold) == (150, None)
    assert thresholds_of([test], BEFORE) is None


def test_the_matched_cosine_serves_no_more_traps_than_we_do():
    rows = [(True, 0.99, 0.99), (True, 0.7, 0.99), (False, 0.95, 0.99), (False, 0.8, 0.1)]
    scored = [Scored(Pair("a", "b", same), Score("en", "judged", *rest)) for same, *rest in rows]
    result = evaluate(scored, BEFORE)
    matched = result["baselines"]["cosine_matched"]
    assert (result["hit_rate"], result["false_hit_rate"]) == (1, 0.5)
    assert (matched["hit_rate"], matched["false_hit_rate"]) == (0.5, 0.5)
    assert math.isclose(matched["threshold"], 0.8)
