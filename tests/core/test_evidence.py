from cache_service.core.evidence import confidence, is_crowded, standing, support, witnesses_of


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


def test_an_answer_that_agrees_with_half_of_the_witnesses_is_one_and_a_chain_is_not():
    links = dict.fromkeys(["ab", "ac", "ad", "be", "ce", "df", "eg"], True)
    found = witnesses_of("abcdefgh", lambda one, other: links.get(one + other))
    assert (found["a"], found["h"]) == ([*"bcde"], [])
    links["ae"] = False
    assert witnesses_of("abcdefgh", lambda one, other: links.get(one + other))["a"] == [*"bcd"]


def test_one_answer_about_two_subjects_does_not_join_them():
    links = dict.fromkeys(["ab", "bc", "bd", "cd"], True)
    assert witnesses_of("abcd", lambda one, other: links.get(one + other))["a"] == ["b"]


def test_witnesses_put_a_candidate_before_one_that_is_slightly_nearer_but_not_much():
    assert standing(0.82, []) < standing(0.8, [0.8] * 5) < standing(0.9, [])
