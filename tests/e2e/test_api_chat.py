"""/v1/chat/completions through the official client, and the routes that tokenize."""

import json
from pathlib import Path

import jinja2
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
PREFILLED = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]


@pytest.fixture
def chat(client, model):
    def call(messages=QUESTION, stream=False, **fields):
        fields = {"temperature": 0, "max_tokens": 10, **fields}
        return client.chat.completions.create(
            model=model, messages=messages, stream=stream, extra_body=fields
        )

    return call


@pytest.fixture(scope="module")
def render(model):
    config = json.loads((Path(model) / "tokenizer_config.json").read_text())
    return jinja2.Template(config["chat_template"]).render


def test_reply_has_openais_shape_and_runs_to_the_end_of_the_turn(chat, model):
    reply = chat(max_tokens=None)
    assert (reply.object, reply.model) == ("chat.completion", model)
    assert reply.id.startswith("chatcmpl-")
    (choice,) = reply.choices
    assert choice.message.role == "assistant"
    assert "Paris" in choice.message.content and "<|" not in choice.message.content
    assert (choice.finish_reason, choice.stop_reason, choice.logprobs) == ("stop", None, None)


def test_first_chunk_has_both_the_role_and_text(chat):
    chunks = list(chat(stream=True, max_tokens=3))
    assert {chunk.object for chunk in chunks} == {"chat.completion.chunk"}
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert [delta.role for delta in deltas] == ["assistant", None, None]
    assert all(delta.content for delta in deltas)


def test_clients_stream_helper_rebuilds_the_reply(client, model, chat):
    request = {"model": model, "messages": QUESTION, "temperature": 0, "max_tokens": 16}
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as live:
        rebuilt = live.get_final_completion()
    whole = chat(max_tokens=16)
    assert rebuilt.choices[0].message.content == whole.choices[0].message.content
    assert rebuilt.usage.total_tokens == whole.usage.total_tokens


def test_max_completion_tokens_wins(chat):
    reply = chat(max_tokens=5, max_completion_tokens=2)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (2, "length")


def test_prompt_ids_are_those_of_the_template(chat, render, tokenizer):
    expected = tokenizer.encode(render(messages=QUESTION, add_generation_prompt=True)).ids
    reply = chat(max_tokens=2, return_token_ids=True)
    assert reply.prompt_token_ids == expected
    assert tokenizer.decode(reply.choices[0].token_ids) == reply.choices[0].message.content
    first, second = chat(max_tokens=2, return_token_ids=True, stream=True)
    assert first.prompt_token_ids == expected and "prompt_token_ids" not in second.to_dict()


def test_final_message_is_continued_and_can_be_echoed(chat):
    request = {"messages": PREFILLED, "max_tokens": 1, "continue_final_message": True}
    assert chat(**request).choices[0].message.content == " Paris"
    echoed = chat(**request, echo=True).choices[0].message.content
    assert echoed == "The capital of France is Paris"


def test_logprobs_come_with_alternatives_best_first(chat):
    choice = chat(max_tokens=3, logprobs=True, top_logprobs=3).choices[0]
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    for entry in choice.logprobs.content:
        scores = [other.logprob for other in entry.top_logprobs]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)
        assert entry.logprob == scores[0]
    (bare,) = chat(max_tokens=1, logprobs=True).choices[0].logprobs.content
    assert bare.top_logprobs == []


def test_bytes_of_partial_characters_join_to_the_content(chat, tokenizer):
    pieces = len(tokenizer.encode("雪").ids)
    assert pieces > 1
    choice = chat(
        [*QUESTION, {"role": "assistant", "content": "雪" * 8}],
        continue_final_message=True,
        max_tokens=pieces,
        logprobs=True,
        top_logprobs=3,
    ).choices[0]
    assert choice.message.content == "雪"
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content) == "雪".encode()


def test_fields_at_their_neutral_values_are_accepted(chat):
    neutral = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}}
    assert chat(max_tokens=1, priority=0, user="x", **neutral).usage.completion_tokens == 1


def test_models_lists_the_served_model(client, model):
    (card,) = client.models.list()
    assert (card.id, card.object, card.max_model_len) == (model, "model", 4096)


def test_tokenize_and_detokenize_agree_with_tokenizers(server, tokenizer):
    text = "<|im_start|>Snow is 雪, and 🦀 is a crab.\n"
    ids = tokenizer.encode(text).ids
    reply = server.post("/tokenize", prompt=text, add_special_tokens=False)
    assert reply == {"count": len(ids), "max_model_len": 4096, "tokens": ids, "token_strs": None}
    assert server.post("/detokenize", tokens=ids) == {"prompt": text}


@pytest.mark.parametrize("opens_turn", [True, False])
def test_tokenize_renders_messages(server, render, tokenizer, opens_turn):
    parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    expected = tokenizer.encode(render(messages=QUESTION, add_generation_prompt=opens_turn)).ids
    for messages in (QUESTION, parts):
        reply = server.post("/tokenize", messages=messages, add_generation_prompt=opens_turn)
        assert reply["tokens"] == expected
