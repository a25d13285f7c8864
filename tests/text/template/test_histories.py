"""Turns that clients send back, and that other engines' templates have choked on."""

import pytest

from support.templates import TEMPLATES, real_template

pytestmark = pytest.mark.known_fault

USER = {"role": "user", "content": "Hi"}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
PARAMETERS = {"type": "object", "properties": {"q": {"type": "string", "description": "What"}}}
TOOLS = [
    {"type": "function", "function": {"name": "f", "description": "", "parameters": PARAMETERS}}
]


def history_with(arguments):
    call = {
        "id": "abcdefghi",
        "type": "function",
        "function": {"name": "f", "arguments": arguments},
    }
    result = {"role": "tool", "tool_call_id": "abcdefghi", "content": "Done"}
    return [USER, {"role": "assistant", "content": None, "tool_calls": [call]}, result]


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_calls_are_as_if_the_key_were_absent(probe, name):
    def render(**fields):
        turns = [USER, {"role": "assistant", "content": "Yes?", **fields}, USER]
        return probe.render(real_template(name), turns, tools=TOOLS, **TOKENS)["text"]

    assert render(tool_calls=[]) == render()


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_that_was_cut_off_is_served(probe, name):
    def render(arguments):
        return probe.render(real_template(name), history_with(arguments), tools=TOOLS, **TOKENS)

    whole = render('{"q": "unfinished"}')
    assert whole == render({"q": "unfinished"})
    for arguments in ['{"q": "unfini', "[1]", "7"]:
        assert "text" in render(arguments), render(arguments)
