import pytest

from cache_service.core.prompt import prompt_in
from cache_service.core.reasoning import strip_content


@pytest.mark.parametrize(
    ("context", "system"),
    [
        ("Be brief.", "Be brief."),
        ("9e01d1c942bdcc493db29979d3e4c070", ""),
        ({"systemInstruction": {"parts": [{"text": "A"}]}, "prompt_cache_key": "k"}, "A"),
        (
            {"messages": [{"role": "developer", "content": "A"}, {"role": "user", "content": "B"}]},
            "A",
        ),
        ({"passages": ["Translate this."]}, ""),
    ],
)
def test_only_instructions_are_read_as_the_system_prompt(context, system):
    assert prompt_in(context).system == system


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("<think>Anna asks.</think> 30 days.", "30 days."),
        ("Anna asks.\n</think>\n\n30 days.", "30 days."),
        ("Close it with </think>.", "Close it with </think>."),
    ],
)
def test_inline_reasoning_is_left_out(text, left):
    assert strip_content(text) == left
