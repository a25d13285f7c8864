"""End-of-text tokens and sampling defaults."""

import json

import pytest

from support.checkpoints import VOCAB_SIZE, edit_config
from support.loading import assert_inspect_says, refusal, serve
from support.programs import real_model_folder

LIMITS = ["--max-model-len", 64, "--num-gpu-blocks-override", 8]


def with_generation_config(folder, settings):
    path = folder / "generation_config.json"
    path.unlink()
    if settings is not None:
        path.write_text(json.dumps(settings))
    return folder


def generate(server, **fields):
    reply = server.post("/v1/completions", prompt=[3, 4], return_token_ids=True, **fields)
    return reply["choices"][0]


@pytest.mark.parametrize(
    ("settings", "overrides", "ends"),
    [
        ({"eos_token_id": [6, 7]}, {}, {6, 7}),
        ({"eos_token_id": 7}, {}, {7}),
        ({"eos_token_id": [-1, 7, VOCAB_SIZE, 2**32 + 6]}, {}, {7}),
        ({"eos_token_id": None}, {}, {5}),
        (None, {}, {5}),
        ({"eos_token_id": 7}, {"eos_token_id": 6}, {6}),
    ],
)
def test_which_tokens_end_a_reply(checkpoint, settings, overrides, ends):
    folder = with_generation_config(checkpoint("mistral"), settings)
    edit_config(folder, {"eos_token_id": 5})
    with serve(folder, *LIMITS, "--hf-overrides", json.dumps(overrides)) as server:
        for token in (5, 6, 7):
            choice = generate(server, max_tokens=2, logit_bias={token: 100})
            expected = ("stop", [token]) if token in ends else ("length", [token, token])
            assert (choice["finish_reason"], choice["token_ids"]) == expected


@pytest.mark.parametrize(
    ("name", "value", "neutral"),
    [
        ("temperature", 0.3, 1),
        ("top_p", 0.3, 1),
        ("top_k", 2, 0),
        ("min_p", 0.7, 0),
        ("repetition_penalty", 0.3, 1),
        ("presence_penalty", -2, 0),
        ("frequency_penalty", -2, 0),
    ],
)
def test_a_sampling_default_holds_unless_the_request_has_one(checkpoint, name, value, neutral):
    with serve(with_generation_config(checkpoint("mistral"), {name: value}), *LIMITS) as server:
        default, same, other = (
            generate(server, max_tokens=40, seed=1, ignore_eos=True, **fields)["token_ids"]
            for fields in ({}, {name: value}, {name: neutral})
        )
    assert default == same != other


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": -1},
        {"temperature": "0.7"},
        {"top_p": -1},
        {"top_p": 1.5},
        {"top_k": -2},
        {"min_p": 2},
        {"repetition_penalty": 0},
        {"presence_penalty": 2.5},
        {"frequency_penalty": "1"},
        {"max_new_tokens": 0},
        {"eos_token_id": ["</s>"]},
    ],
    ids=json.dumps,
)
def test_a_bad_default_stops_the_start(checkpoint, settings):
    (key,) = settings
    folder = with_generation_config(checkpoint("mistral"), settings)
    message = refusal(folder)
    assert f"generation_config.json: {key} is" in message
    assert_inspect_says(message, folder)


def test_warns_of_settings_that_it_does_not_apply(checkpoint):
    folder = with_generation_config(
        checkpoint("mistral"), {"suppress_tokens": [9], "num_beams": 1, "typical_p": 0.9}
    )
    with serve(folder, *LIMITS) as server:
        assert "suppress_tokens, which is not applied" in server.log
        assert "typical_p, which is not applied" in server.log
        assert "num_beams" not in server.log


def test_the_length_that_the_user_sets_limits_every_request(checkpoint):
    flag = ["--override-generation-config", '{"max_new_tokens": 3}']
    with serve(checkpoint("mistral"), *LIMITS, *flag) as server:
        for wanted, given in ((2, 2), (9, 3)):
            assert len(generate(server, max_tokens=wanted, ignore_eos=True)["token_ids"]) == given


def test_the_files_length_and_special_tokens_are_defaults_of_a_chat(tmp_path):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(real_model_folder() / name)
    settings = {"max_new_tokens": 3, "skip_special_tokens": False}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    flags = ["--load-format", "dummy", "--hf-overrides", '{"num_hidden_layers": 1}']
    with serve(tmp_path, *LIMITS, *flags) as server:

        def says(**fields):
            messages = [{"role": "user", "content": "Hi"}]
            fields |= {"messages": messages, "logit_bias": {1: 100}}
            return server.post("/v1/chat/completions", **fields)["choices"][0]["message"]["content"]

        assert says() == "<|im_start|>" * 3
        assert says(max_tokens=5) == "<|im_start|>" * 5
        assert says(skip_special_tokens=True) == ""
