"""The spellings in which these families are released, their defaults, and what is refused."""

import json
from dataclasses import replace

import pytest
import torch

from support.checkpoints import edit_config, edit_tensors, read_config, write_checkpoint
from support.families import FAMILIES, FULL, SLIDING, with_settings
from support.loading import assert_served_as, refusal

GLOBAL_HEADS = {"per_layer_config": ..., "global_head_dim": 512, "num_global_key_value_heads": 1}
OLD_GEMMA3 = {
    "rope_parameters": ...,
    "rope_theta": 2e5,
    "rope_local_base_freq": 3e3,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    "layer_types": ...,
    "sliding_window_pattern": 2,
}


def without(*keys):
    return dict.fromkeys(keys, ...)


READINGS = {
    "smollm3 defaults": ("smollm3", without("rope_theta", "tie_word_embeddings", "sliding_window")),
    "smollm3 interval": ("smollm3", {"no_rope_layers": ..., "no_rope_layer_interval": 3}),
    "gemma3 as released": ("gemma3", OLD_GEMMA3),
    "gemma3 defaults": (
        "gemma3",
        without("rope_parameters", "layer_types", "query_pre_attn_scalar", "head_dim"),
    ),
    "gemma3 cap": ("gemma3", {"final_logit_softcapping": 5.0}),
    "gemma4 as released": ("gemma4", GLOBAL_HEADS | {"use_bidirectional_attention": "vision"}),
    "gemma4 defaults": (
        "gemma4",
        GLOBAL_HEADS | without("rope_parameters", "layer_types", "final_logit_softcapping"),
    ),
    "gpt_oss defaults": ("gpt_oss", without("layer_types", "attention_bias", "rms_norm_eps")),
}


@pytest.mark.parametrize(("name", "changes"), READINGS.values(), ids=READINGS)
def test_reads_as_transformers_does(copy_of, name, changes):
    folder = copy_of(name)
    edit_config(folder, changes)
    assert_served_as(folder, folder)


def test_minimax_m2_turns_its_rotary_dim(copy_of, family):
    folder = copy_of("minimax_m2")
    changes = without("rope_parameters", "partial_rotary_factor") | {"rotary_dim": 64}
    edit_config(folder, changes)
    assert_served_as(folder, family("minimax_m2"))


def test_minimax_m2_may_have_stacked_experts(tmp_path):
    write_checkpoint(replace(FAMILIES["minimax_m2"], has_stacked_experts=True), tmp_path)
    assert_served_as(tmp_path, tmp_path)


def test_gemma4_unified_has_the_same_layers(tmp_path):
    recipe = with_settings("gemma4", num_global_key_value_heads=2)
    del recipe.settings["hidden_size_per_layer_input"]
    write_checkpoint(replace(recipe, model_type="gemma4_unified_text"), tmp_path)
    assert_served_as(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("name", "architecture", "prefix", "others"),
    [
        ("gemma3", "Gemma3", "language_model.model.", ["vision_tower", "multi_modal_projector"]),
        (
            "gemma4_e2b",
            "Gemma4",
            "model.language_model.",
            [
                *(f"model.{name}" for name in ("vision_tower", "audio_tower", "embed_vision")),
                "model.language_model.layers.4.self_attn.k_proj",
            ],
        ),
    ],
)
def test_the_text_model_may_lie_beside_towers(copy_of, family, name, architecture, prefix, others):
    def nest(tensors):
        for old in list(tensors):
            tensors[prefix + old.removeprefix("model.")] = tensors.pop(old)
        tensors.update({f"{module}.weight": torch.zeros(2) for module in others})

    folder = copy_of(name)
    edit_tensors(folder / "model.safetensors", nest)
    outer = {
        "architectures": [f"{architecture}ForConditionalGeneration"],
        "model_type": architecture.lower(),
        "text_config": read_config(folder),
    }
    (folder / "config.json").write_text(json.dumps(outer))
    assert_served_as(folder, family(name))


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("smollm3", {"no_rope_layers": [1, 0]}, "one entry for each of 3 layers"),
        ("minimax_m2", {"qk_norm_type": "per_head"}, 'only "per_layer"'),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50"),
        ("gemma3", {"use_bidirectional_attention": True}, "only causal"),
        ("gemma3", {"hidden_activation": "gelu"}, 'only "gelu_pytorch_tanh"'),
        ("gemma3", {"rope_parameters": {"rope_theta": 1e4}}, "under full_attention and"),
        ("gemma4", {"use_bidirectional_attention": "all"}, 'only "vision"'),
        ("gemma4", {"per_layer_config": {"2": {"sliding_window": 9}}}, "sliding_window is 9"),
        ("gemma4", {"per_layer_config": {"3": {"head_dim": 512}}}, "has no layer 3"),
        ("gemma4", {"num_kv_shared_layers": 1}, "a full layer with 1 KV heads of 512 finds no"),
        ("gemma4", {"num_kv_shared_layers": 3}, "from 0 to 2"),
        ("gemma4", {"rope_scaling": {"rope_type": "yarn"}}, "in rope_parameters alone"),
        ("gemma4_moe", {"top_k_experts": None}, "top_k_experts"),
        ("gemma4_moe", {"top_k_experts": 9}, "cannot take 9 of 8 experts"),
        ("gpt_oss", {"swiglu_limit": 5.0}, "only 7"),
        ("gpt_oss", {"layer_types": [SLIDING, FULL, FULL]}, "one entry for each of 2 layers"),
    ],
)
def test_a_bad_setting_is_refused(copy_of, name, changes, reason):
    folder = copy_of(name)
    edit_config(folder, changes)
    assert reason in refusal(folder)
