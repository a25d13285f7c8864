"""With Qwen3.5's own template, a turn finds the snapshots that the turn before it left."""

import json

import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from support.checkpoints import write_checkpoint
from support.hybrid import serve, with_settings
from support.parallel import cached_tokens
from support.templates import real_template

MOST_RECOMPUTED = 256
MARKERS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
LETTERS = {str(BYTES.index(letter)): 100 for letter in "abcdefgh"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    recipe = with_settings("qwen3_5", max_position_embeddings=4096)
    folder = write_checkpoint(recipe, tmp_path_factory.mktemp("chat"))
    tokenizer = tokenizers.Tokenizer(models.BPE({byte: i for i, byte in enumerate(BYTES)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(MARKERS[:2])
    tokenizer.add_tokens(MARKERS[2:])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": real_template("Qwen3.5"), "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with serve(folder, "--block-size", 64) as server:
        yield server


def common_length(first, second):
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))


def test_a_turn_recomputes_little_of_what_is_unchanged(server):
    """A tool's result keeps the reasoning before it, and a user's message drops that."""
    result = {"role": "tool", "tool_call_id": "1", "content": "done"}
    follow_ups = [{"role": "user", "content": "Why?"}, result, result]
    follow_ups += [{"role": "user", "content": "And then?"}] * 2
    messages = [{"role": "user", "content": "Tell me about sails. " * 20}]
    seen, saved = [], 0
    for follow_up in follow_ups:
        reply = server.post(
            "/v1/chat/completions",
            messages=messages,
            max_tokens=400,
            logit_bias=LETTERS,
            return_token_ids=True,
        )
        (choice,) = reply["choices"]
        prompt = reply["prompt_token_ids"]
        unchanged = max((common_length(prompt, tokens) for tokens in seen), default=0)
        assert 0 <= unchanged - cached_tokens(reply["usage"]) <= MOST_RECOMPUTED
        saved = max(saved, cached_tokens(reply["usage"]))
        seen.append(prompt + choice["token_ids"])
        reasoning = choice["message"]["reasoning"]
        assert len(reasoning) == 400
        answer = {"role": "assistant", "content": "Wind.", "reasoning_content": reasoning}
        messages += [answer, follow_up]
    assert saved > 1000, "no hit reached into a reply"
