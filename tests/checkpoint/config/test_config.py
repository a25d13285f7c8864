"""config.json means what it means to transformers, or the server does not start."""

import json

import pytest

from support.checkpoints import edit_config, read_config
from support.loading import assert_served_as, refusal, serve

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LINEAR = {"type": "linear", "factor": 3.0}
SLIDING, FULL = "sliding_attention", "full_attention"
NO_ROPE = {"rope_theta": ..., "rope_scaling": ...}

# The Mistral checkpoint is in the spelling of transformers 4, and the Qwen3 one in that of 5.
READINGS = {
    "default base": ("mistral", NO_ROPE),
    "base inside": ("mistral", {**NO_ROPE, "rope_parameters": {"rope_theta": 3e5}}),
    "inner base wins": ("mistral", {"rope_parameters": {"rope_theta": 500}}),
    "outer base fills in": ("mistral", {"rope_parameters": YARN}),
    "old scaling wins": ("mistral", {"rope_scaling": LINEAR, "rope_parameters": YARN}),
    "empty old scaling": ("mistral", {"rope_scaling": {}, "rope_parameters": YARN}),
    "yarn gain": ("mistral", {"rope_scaling": {**YARN, "attention_factor": 0.8}}),
    "yarn mscale": ("mistral", {"rope_scaling": {**YARN, "mscale": 2.0, "mscale_all_dim": 0.5}}),
    "yarn lone mscale": ("mistral", {"rope_scaling": {**YARN, "mscale": 2.0}}),
    "yarn betas": ("mistral", {"rope_scaling": {**YARN, "beta_fast": 4.0, "beta_slow": 2.0}}),
    "yarn untruncated": ("mistral", {"rope_scaling": {**YARN, "truncate": False}}),
    "yarn implied factor": ("mistral", {"rope_scaling": {**YARN, "factor": None}}),
    "yarn implied length": ("mistral", {"rope_scaling": {"type": "yarn", "factor": 2.0}}),
    "outer length wins": (
        "mistral",
        {"rope_scaling": YARN, "original_max_position_embeddings": 32},
    ),
    "dynamic": ("mistral", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "ministral": (
        "mistral",
        {
            "architectures": ["MinistralForCausalLM"],
            "model_type": "ministral",
            "layer_types": [SLIDING, FULL],
        },
    ),
    "null window": ("mistral", {"sliding_window": None}),
    "window of one": ("mistral", {"sliding_window": 1}),
    "alternating windows": ("mistral", {"layer_types": [FULL, SLIDING]}),
    "no architectures": ("mistral", {"architectures": ...}),
    "llama defaults": (
        "llama2",
        dict.fromkeys(["head_dim", "num_key_value_heads", "rms_norm_eps", "hidden_act"], ...),
    ),
    "unused window": ("qwen2", {"use_sliding_window": False}),
    "window from layer 0": ("qwen2", {"max_window_layers": 0}),
    "window from layer 28": ("qwen2", {"max_window_layers": ...}),
    "qwen3 defaults": ("qwen3", {"head_dim": ..., "tie_word_embeddings": ...}),
}


@pytest.mark.parametrize(("name", "changes"), READINGS.values(), ids=READINGS)
def test_reads_as_transformers_does(checkpoint, name, changes):
    folder = checkpoint(name)
    edit_config(folder, changes)
    assert_served_as(folder, folder)


@pytest.mark.known_fault
def test_old_scaling_added_to_a_new_file_keeps_the_base(checkpoint):
    folder, meant = checkpoint("qwen3"), checkpoint("qwen3")
    edit_config(folder, {"rope_scaling": YARN})
    edit_config(meant, {"rope_parameters": {**YARN, "rope_theta": 1e6}})
    assert_served_as(folder, meant)


def test_reads_a_file_saved_on_windows_with_whole_numbers_as_floats(checkpoint):
    folder = checkpoint("mistral")
    text = json.dumps({**read_config(folder), "sliding_window": 40.0}, indent=2)
    (folder / "config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_served_as(folder, checkpoint("mistral"))


# Each with the change to config.json that has the same meaning.
OVERRIDES = {
    "plain": ("mistral", {"sliding_window": 7}, {"sliding_window": 7}),
    "old base on new file": (
        "qwen3",
        {"rope_theta": 500},
        {"rope_parameters": {"rope_theta": 500}},
    ),
    "old scaling on new file": (
        "qwen3",
        {"rope_scaling": YARN},
        {"rope_parameters": {**YARN, "rope_theta": 1e6}},
    ),
    "new scaling on old file": ("llama2", {"rope_parameters": YARN}, {"rope_scaling": YARN}),
    "no scaling": ("llama3", {"rope_scaling": None}, {"rope_parameters": {"rope_theta": 5e5}}),
    "no windows": ("qwen3", {"use_sliding_window": False}, {"layer_types": [FULL] * 3}),
    "fewer layers": (
        "qwen3",
        {"num_hidden_layers": 2},
        {"num_hidden_layers": 2, "layer_types": [FULL, SLIDING]},
    ),
}


@pytest.mark.parametrize(("name", "overrides", "meaning"), OVERRIDES.values(), ids=OVERRIDES)
def test_an_override_takes_effect(checkpoint, name, overrides, meaning):
    meant = checkpoint(name)
    edit_config(meant, meaning)
    assert_served_as(checkpoint(name), meant, "--hf-overrides", json.dumps(overrides))


@pytest.mark.parametrize(
    ("name", "changes", "length"),
    [
        ("mistral", {}, 512),
        ("mistral", {"rope_scaling": LINEAR}, 3 * 512),
        ("mistral", {"rope_scaling": YARN}, 4 * 64),
        ("llama3", {}, 512),
        ("llama3", {"max_position_embeddings": ...}, 2048),
    ],
)
def test_longest_context(checkpoint, name, changes, length):
    folder = checkpoint(name)
    edit_config(folder, changes)
    with serve(folder, "--num-gpu-blocks-override", 256) as server:
        assert server.info()["max_model_len"] == length


REFUSALS = [
    ({"architectures": ["GPT2LMHeadModel"]}, "the supported ones are LlamaForCausalLM, Mistral"),
    ({"architectures": ["MistralForTokenClassification"]}, "architectures is"),
    ({"architectures": "MistralForCausalLM"}, "must be a list of strings"),
    ({"architectures": ..., "model_type": ...}, "model_type is missing"),
    ({"model_type": "qwen2"}, "architectures names MistralForCausalLM"),
    ({"architectures": ["LlamaForCausalLM"], "model_type": "llama"}, "Llama has no window"),
    ({"hidden_act": "gelu"}, 'hidden_act is "gelu", but only "silu"'),
    ({"quantization_config": {"quant_method": "hqq"}}, "the supported ones are auto-round, awq"),
    ({"is_causal": False}, "is_causal is false"),
    ({"logit_scale": 0.5}, "logit_scale is 0.5"),
    ({"final_logit_softcapping": 30}, """--hf-overrides '{"final_logit_softcapping": null}'"""),
    ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
    ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "rope_parameters.partial_rotary_factor"),
    ({"rope_scaling": {"type": "longrope", "factor": 2}}, "dynamic, linear, llama3 and yarn"),
    ({"rope_scaling": {"type": "dynamic", "alpha": 2}}, "rope_scaling.alpha is 2"),
    ({"transformers_weights": "other.safetensors"}, "transformers_weights is"),
    ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
    ({"rope_scaling": {**LINEAR, "factor": 1e-44}}, "rope_scaling.factor is 1e-44"),
    ({"rope_scaling": {"factor": 4}}, 'the RoPE type "default" has no such setting'),
    ({"rope_scaling": {**YARN, "attn_factor": 0.9}}, "rope_scaling.attn_factor is 0.9"),
    ({"rope_scaling": {"type": "llama3", "factor": 8}}, "low_freq_factor is missing"),
    ({"rope_scaling": "yarn"}, "must be an object"),
    ({"rope_theta": 0}, "rope_theta is 0"),
    ({"rope_theta": 1e300}, "rope_theta is 1e+300"),
    ({"rms_norm_eps": "1e-5"}, 'rms_norm_eps is "1e-5", but it must be a number'),
    ({"tie_word_embeddings": 1}, "must be true or false"),
    ({"hidden_size": ...}, "hidden_size is missing"),
    ({"hidden_size": 13.5}, "hidden_size is 13.5"),
    ({"vocab_size": -1}, "vocab_size is -1"),
    ({"num_hidden_layers": 2**40}, "an integer from 1 to 4096"),
    ({"num_attention_heads": 0}, "num_attention_heads is 0"),
    ({"num_key_value_heads": 4}, "must divide num_attention_heads, 6"),
    ({"head_dim": 63}, "even width"),
    ({"sliding_window": 0}, "sliding_window is 0"),
    ({"layer_types": [FULL]}, "one entry for each of 2 layers"),
    ({"layer_types": [FULL, "linear_attention"]}, "layer 1 is neither"),
    ({"layer_types": [FULL, SLIDING], "sliding_window": None}, "no sliding_window in use"),
]


@pytest.mark.parametrize(("changes", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_refuses_what_it_cannot_honor(checkpoint, changes, reason):
    folder = checkpoint("mistral")
    edit_config(folder, changes)
    message = refusal(folder)
    assert str(folder / "config.json") in message
    assert reason in message


def test_dummy_weights_do_not_hide_an_unsupported_quantization(checkpoint):
    folder = checkpoint("mistral")
    edit_config(folder, {"quantization_config": {"quant_method": "hqq"}})
    assert "quantization_config.quant_method is" in refusal(folder, "--load-format", "dummy")


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("{rope_theta: 1}", "--hf-overrides is not valid JSON"),
        ("[]", "--hf-overrides must be a JSON object"),
        ('{"head_dim": "64"}', '--hf-overrides: head_dim is "64"'),
        ('{"rope_scaling": {"type": "ntk"}}', '--hf-overrides: rope_scaling.type is "ntk"'),
    ],
)
def test_a_bad_override_is_blamed_on_the_flag(checkpoint, overrides, reason):
    assert reason in refusal(checkpoint("mistral"), "--hf-overrides", overrides)


@pytest.mark.parametrize("content", [None, "", '{"vocab_size": ', "[]"])
def test_a_missing_or_damaged_file_is_named(checkpoint, content):
    path = checkpoint("mistral") / "config.json"
    path.unlink()
    if content is not None:
        path.write_text(content)
    assert "config.json" in refusal(path.parent)
