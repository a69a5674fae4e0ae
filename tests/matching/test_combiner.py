"""How opinions become one confidence, and which opinions are never asked for."""

import pytest

from cache_service.matching.models.combiner import Combiner, Likeness, combine

ALIKE = Likeness(0.5, 0.5)
LATEST = Combiner(embedder="e", usual_cosine=0.5, weights=[(0, 0, 0, 1), (0, 0, 0, 0, 1)])


@pytest.mark.parametrize(
    ("combiner", "opinions", "unheard", "served"),
    [
        (LATEST, [9, -9], 1, True),
        (LATEST, [-9, 9], 1, False),
        (LATEST, [1, 9], 0, True),
        (LATEST, [1, -9], 0, False),
        (LATEST, [-1, 9], 0, True),
        (None, [9, 9], 0, True),
        (None, [9, -9], 0, False),
        (None, [-9, 9], 1, False),
    ],
)
def test_a_further_opinion_is_asked_for_only_in_doubt(combiner, opinions, unheard, served):
    remaining = iter(opinions)
    assert (combine(combiner, remaining, ALIKE) > 0.9) == served
    assert len(list(remaining)) == unheard


def test_a_missing_cosine_counts_as_the_usual_one():
    combiner = Combiner(embedder="e", usual_cosine=0.5, weights=[(0, 1, 0, 1)])
    far, usual, missing, near = (
        combiner.confidence([0], Likeness(cosine, 0)) for cosine in (0.1, 0.5, None, 1.0)
    )
    assert far < usual == missing < near < 1
