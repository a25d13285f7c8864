"""How the settings of Qwen3.5 and Qwen3-Next are read and refused, and what they cost."""

import json
from dataclasses import replace

import pytest

from support.checkpoints import VOCAB_SIZE, write_checkpoint, write_config
from support.hybrid import HYBRIDS, LINEAR
from support.loading import assert_inspect_says, inspection, refusal, serve
from support.parity import Reference, complete, random_prompts
from support.server import sailfin

QWEN3_5_27B = {
    "architectures": ["Qwen3_5ForConditionalGeneration"],
    "model_type": "qwen3_5",
    "text_config": {
        **{"model_type": "qwen3_5_text", "dtype": "bfloat16", "vocab_size": 248320},
        **{"num_hidden_layers": 64, "hidden_size": 5120, "intermediate_size": 17408},
        **{"num_attention_heads": 24, "num_key_value_heads": 4, "linear_num_value_heads": 48},
        **{"max_position_embeddings": 262144, "mtp_num_hidden_layers": 1},
    },
    "quantization_config": {
        **{"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        "modules_to_not_convert": ["lm_head", "in_proj_a", "in_proj_b"],
    },
}


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_5_moe"])
def test_a_text_model_alone_with_an_interval_for_its_layers(name, tmp_path):
    recipe = replace(HYBRIDS[name], outer_type=None, has_stacked_experts=False)
    write_checkpoint(recipe, tmp_path)
    overrides = json.dumps({"full_attention_interval": 3, "layer_types": None})
    with serve(tmp_path, "--num-gpu-blocks-override", 64, "--hf-overrides", overrides) as server:
        sequences, _ = complete(server, random_prompts(0, [70], VOCAB_SIZE), 4)
    Reference(tmp_path, "float32").check(sequences)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"attn_output_gate": False}, "only true"),
        ({"norm_topk_prob": False}, "only true"),
        ({"mamba_ssm_dtype": "bfloat16"}, "only float32"),
        ({"output_gate_type": "tanh"}, "and sigmoid"),
        ({"linear_num_key_heads": 3}, "must divide linear_num_value_heads, 4"),
        ({"linear_conv_kernel_dim": 0}, "from 1 to"),
        ({"layer_types": [LINEAR, "sliding_attention", LINEAR]}, "layer 1 is neither"),
        ({"num_hidden_layers": 2}, "none of these layers has full attention"),
    ],
)
def test_a_setting_is_refused_by_name(hybrid, settings, reason):
    message = refusal(hybrid("qwen3_5_moe"), "--hf-overrides", json.dumps(settings))
    assert f"--hf-overrides: {next(iter(settings))} " in message
    assert reason in message


def test_ranks_that_do_not_divide_the_key_heads(hybrid):
    message = refusal(hybrid("qwen3_5"), "-tp", "4")
    assert "2 key heads of linear attention do not divide among 4" in message
    assert_inspect_says(message, hybrid("qwen3_5"), "-tp", "4")


def test_a_pool_that_holds_no_state(hybrid):
    flag, reason = "--num-gpu-blocks-override=4", "of its recurrent state; raise --num-gpu-blocks"
    assert reason in refusal(hybrid("qwen3_5"), flag)
    assert reason in inspection(hybrid("qwen3_5"), flag, status=3)


def test_a_recurrent_model_cannot_draft(hybrid):
    config = json.dumps({"model": str(hybrid("qwen3_5"))})
    message = refusal(hybrid("qwen3_5_moe"), "--speculative-config", config)
    assert "a draft model with a recurrent state is not supported" in message


def test_inspect_counts_the_requests_that_the_states_allow(hybrid):
    flags = "--num-gpu-blocks-override", 45, "--max-num-seqs", 8, "--no-enable-prefix-caching"
    # A state takes 16 of the blocks.
    assert "so at most 2 run at once" in inspection(hybrid("qwen3_5"), *flags)


def test_the_27b_in_fp8_fits_48_gib(tmp_path):
    write_config(tmp_path, QWEN3_5_27B)
    report = sailfin("inspect", tmp_path, "--load-format=dummy", "--gpu-memory=48GiB")
    assert report.returncode == 0, report.stdout
