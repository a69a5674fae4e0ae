from cache_service.core.evidence import confidence, is_crowded, support


def test_with_no_witness_the_confidence_is_the_judges():
    assert support(0.9, [], []) == 0
    assert confidence([(0.9, 0.8)], 0) == 0.8


def test_witnesses_lower_the_bar_but_do_not_replace_the_judge():
    full = support(0.9, [0.9] * 50, [])
    assert 0 < support(0.9, [0.9], []) < full == 1
    assert confidence([(0.9, 0.7)], full) > 0.85
    assert confidence([(0.9, 0.02)], full) < 0.5


def test_rivals_as_near_as_the_witnesses_cancel_them():
    assert support(0.9, [0.9] * 3, [0.9] * 4) == 0
    assert support(0.9, [0.9] * 3, [0.5] * 4) > 0.9


def test_one_good_verdict_among_bad_ones_is_not_enough():
    assert confidence([(0.8, 0.95), (0.8, 0.05), (0.8, 0.05)], 0) < 0.8
    assert confidence([(0.8, 0.95), (0.8, 0.95), (0.8, 0.5)], 0) > 0.9


def test_a_crowd_stops_only_a_candidate_without_support():
    assert [is_crowded(*case) for case in ((6, 0), (5, 0), (6, 0.2))] == [True, False, False]
