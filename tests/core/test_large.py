import contextvars
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_service.core import large
from cache_service.core.question import digest

LEAVES = (
    st.none() | st.integers() | st.text() | st.just('长😀"' * 30_000) | st.just([[], 1] * 1_500)
)
VALUES = st.recursive(LEAVES, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=5)


@given(VALUES)
def test_working_in_pieces_changes_no_byte_and_no_key(value):
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
    assert "".join(large.pieces(value, encoder)) == encoder.encode(value)
    apart = contextvars.copy_context()
    apart.run(large.is_apart.set, True)
    assert apart.run(digest, value) == digest(value)
    assert apart.run(large.decoded, encoder.encode(value), json.JSONDecoder()) == value


@pytest.mark.parametrize("text", ["[1٣]", "[1.٣]"])
def test_only_ascii_digits_make_a_number(text):
    apart = contextvars.copy_context()
    apart.run(large.is_apart.set, True)
    assert apart.run(large.decoded, text.replace("٣", "3"), json.JSONDecoder()) in ([13], [1.3])
    with pytest.raises(ValueError, match=r"invalid literal|could not convert|Expecting"):
        apart.run(large.decoded, text, json.JSONDecoder())


def test_no_piece_is_large():
    value = {"picture": "x" * 1_000_000, "items": [[0]] * 100_000}
    assert max(map(len, large.pieces(value, json.JSONEncoder()))) <= large.LARGE
