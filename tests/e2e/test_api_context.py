"""Requests at the edge of the context, and the gateways that must recognize one beyond it."""

import ast
import re

import openai
import pytest

from support.packages import package_file
from support.server import TINY, Server

CONTEXT = 64
CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Hello"}]
LITELLM_WHEEL = ["--only-binary=:all:", "--platform=manylinux_2_28_x86_64"]


@pytest.fixture(scope="module")
def tiny(model):
    with Server(model, *TINY, "--max-model-len", CONTEXT) as server:
        yield server


def their_function(file, name, **names):
    """One function of a package that is not installed. `names` stand in for its globals."""
    nodes = ast.walk(ast.parse(file.read_text()))
    (function,) = (node for node in nodes if getattr(node, "name", None) == name)
    exec(compile(ast.Module([function], []), file, "exec"), names)
    return names[name]


class LangChainsOverflow(Exception):
    def __init__(self, **details):
        super().__init__(details)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("/v1/completions", {"prompt": [7] * 10, "max_tokens": 32000}),
        ("/v1/completions", {"prompt": [7] * 10, "max_tokens": 2**63 - 1, "min_tokens": 100}),
        (CHAT, {"messages": MESSAGES, "max_completion_tokens": 32000}),
    ],
)
def test_a_limit_beyond_the_context_is_cut_to_what_fits(tiny, route, fields):
    reply = tiny.post(route, **fields, ignore_eos=True)
    assert reply["usage"]["total_tokens"] == CONTEXT
    assert reply["choices"][0]["finish_reason"] == "length"


def test_so_is_that_of_generate(tiny):
    params = {"max_new_tokens": 32000, "ignore_eos": True}
    reply = tiny.post("/generate", input_ids=[7] * 10, sampling_params=params)
    assert len(reply["output_ids"]) == CONTEXT - 10


def test_such_a_limit_does_not_truncate_the_prompt_away(tiny):
    for length, kept in [(10, 10), (100, CONTEXT - 1)]:
        fields = {"prompt": [7] * length, "max_tokens": 32000, "truncate_prompt_tokens": -1}
        assert tiny.post("/v1/completions", **fields)["usage"]["prompt_tokens"] == kept


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("/v1/completions", {"prompt": [7] * 100}),
        ("/v1/completions", {"prompt": [7] * CONTEXT, "stream": True}),
        ("/v1/completions", {"prompt": "word " * 100_000}),
        (CHAT, {"messages": [{"role": "user", "content": "word " * 100}]}),
        (CHAT, {"messages": [{"role": "user", "content": "word " * 100_000}]}),
        ("/generate", {"input_ids": [7] * 100}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_litellm_and_langchain_recognize_a_prompt_beyond_the_context(tiny, route, fields):
    with (
        openai.OpenAI(base_url=tiny.url, api_key="unused") as client,
        pytest.raises(openai.BadRequestError) as caught,
    ):
        client.post(route, body=fields, cast_to=object)
    tokens, most = re.search(r"(\d+) tokens > (\d+) maximum", caught.value.message).groups()
    assert int(tokens) > int(most) >= CONTEXT - 1

    member = "litellm/litellm_core_utils/exception_mapping_utils.py"
    file = package_file("litellm==1.115.1", member, LITELLM_WHEEL)
    assert their_function(file, "is_error_str_context_window_exceeded")(caught.value.message)

    file = package_file("langchain-openai==1.8.11", "langchain_openai/chat_models/base.py")
    names = {"openai": openai, "OpenAIContextOverflowError": LangChainsOverflow}
    with pytest.raises(LangChainsOverflow):
        their_function(file, "_handle_openai_bad_request", **names)(caught.value)
