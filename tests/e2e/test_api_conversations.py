"""What of a request reaches the model, and what is refused so that it is not lost."""

import json

import pytest
from tokenizers import Tokenizer, processors

from support.conversations import ASK, CHATS, words_of
from support.reciter import BEGIN, END, write_reciter
from support.server import DEVICE, Server
from support.templates import real_template

CHAT = "/v1/chat/completions"
TEXT = "abcdefgh"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its tokenizer puts a special token on either side of a text."""
    folder = write_reciter(tmp_path_factory.mktemp("model"), real_template("Qwen3"), "Hello there")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    specials = [(token, tokenizer.token_to_id(token)) for token in (BEGIN, END)]
    tokenizer.post_processor = processors.TemplateProcessing(f"{BEGIN} $A {END}", None, specials)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--device", DEVICE, "--num-gpu-blocks-override", 512) as running:
        yield running


def test_both_routes_show_the_model_all_of_a_conversation(server):
    for name, chat in CHATS.items():
        fields = {"messages": chat["conversation"], **chat}
        del fields["conversation"]
        tokens = server.post("/tokenize", **fields)["tokens"]
        assert server.post(CHAT, **fields, return_token_ids=True)["prompt_token_ids"] == tokens
        prompt = server.post("/detokenize", tokens=tokens)["prompt"]
        assert {word for word in words_of(chat) if word not in prompt} == set(), name


def truncated(server, prompt, count, **fields):
    fields |= {"truncate_prompt_tokens": count, "return_token_ids": True}
    reply = server.post("/v1/completions", prompt=prompt, **fields)
    return reply["choices"][0]["prompt_token_ids"]


@pytest.mark.parametrize("side", [None, "left", "right"])
def test_truncation_keeps_the_tokenizers_own_tokens(server, folder, side):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for count in (3, 5, 99):
        reference.enable_truncation(count, direction=side or "left")
        for adds in (True, False):
            tokens = truncated(server, TEXT, count, truncation_side=side, add_special_tokens=adds)
            assert tokens == reference.encode(TEXT, add_special_tokens=adds).ids
    kept = truncated(server, [5, 6, 7], 2, truncation_side=side)
    assert kept == ([5, 6] if side == "right" else [6, 7])


def test_a_chat_is_truncated_on_the_side_that_is_asked_for(server):
    whole = server.post("/tokenize", messages=[ASK])["tokens"]
    fields = {"truncate_prompt_tokens": 4, "truncation_side": "right", "return_token_ids": True}
    assert server.post(CHAT, messages=[ASK], **fields)["prompt_token_ids"] == whole[:4]


SCHEMA = {"type": "object", "required": ["a"]}
NAMED = {"name": "a", "schema": SCHEMA}
IN_FORMAT = '"json_schema": {"name": "NAME", "schema": SCHEMA}'
IN_OPTIONS = '"structured_outputs": {"json": SCHEMA}'


@pytest.mark.parametrize(
    ("field", "value", "advice"),
    [
        ("structured_outputs", {"json_schema": SCHEMA}, IN_OPTIONS),
        ("structured_outputs", SCHEMA, IN_OPTIONS),
        ("structured_outputs", {"regex": "a", "choices": ["b"]}, IN_OPTIONS),
        ("structured_outputs", {"json": NAMED}, "value of its 'schema'"),
        ("structured_outputs", {"json": SCHEMA, "whitespace_pattern": " "}, "not supported"),
        ("structured_outputs", {"json": SCHEMA, "disable_any_whitespace": True}, "not supported"),
        ("response_format", {"type": "json_schema", "json_schema": SCHEMA}, IN_FORMAT),
        ("response_format", {"type": "json_schema", **NAMED}, IN_FORMAT),
        ("response_format", {"type": "json_object", "schema": SCHEMA}, IN_FORMAT),
        ("response_format", {"type": "text", "json_schema": NAMED}, IN_FORMAT),
        ("response_format", SCHEMA, IN_FORMAT),
        ("guided_json", json.dumps(NAMED), "value of its 'schema'"),
        (
            "guided_json",
            {"type": "json_schema", "json_schema": NAMED},
            "value of its 'json_schema'",
        ),
        ("structural_tag", {"format": {"type": "any_text"}, "triggers": ["a"]}, "either a format"),
        ("truncation_side", "middle", "left or right"),
        ("thinking_token_budget", 4, "--reasoning-parser"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_would_be_dropped_is_refused_with_advice(server, field, value, advice):
    response = server.http.post(CHAT, json={"messages": [ASK], "max_tokens": 1, field: value})
    assert response.status_code == 400
    error = response.json()["error"]
    assert error["param"].startswith(field)
    assert advice in error["message"]


def test_options_that_ask_for_nothing_pass(server):
    options = {"choice": ["Hi"], "json": None, "whitespace_pattern": None}
    options |= {"disable_any_whitespace": False, "disable_additional_properties": False}
    reply = server.post(CHAT, messages=[ASK], structured_outputs=options)
    assert reply["choices"][0]["message"]["content"] == "Hi"
