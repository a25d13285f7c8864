"""How MiniMax-M3's settings are read, overridden and refused."""

import copy
import json
import math
import shutil

import pytest

from support.checkpoints import edit_config, write_config
from support.loading import refusal
from support.minimax import BLOCK, RELEASED_CONFIG, edited, reference_of, text_model
from support.minimax_serving import overrides, sample, serve
from support.parity import complete, random_prompts
from support.server import DEVICE, Server, sailfin


@pytest.fixture(scope="module")
def text_only(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    text_model().save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def changed(released, tmp_path_factory):
    target = tmp_path_factory.mktemp("changed") / "model"
    sparse = {"sparse_topk_blocks": 5, "sparse_local_block": 2}
    return edited(released, target, sparse, rope_theta=1000, partial_rotary_factor=0.25)


ROPE = {"rope_theta": 1000, "partial_rotary_factor": 0.25}
NESTED = {"sparse_attention_config": {"sparse_topk_blocks": 5, "sparse_local_block": 2}}


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ("released", {**ROPE, "index_topk_blocks": 5, "sparse_local_block": 2}),
        ("released", {"text_config": ROPE | NESTED}),
        ("text_only", ROPE | NESTED),
    ],
)
def test_overrides_reach_every_spelling(request, changed, files, settings):
    reference_of(changed).check(sample(request.getfixturevalue(files), *overrides(**settings)))


def test_sparse_layers_as_transformers_5_27_names_them(text_only, released, tmp_path):
    folder = shutil.copytree(text_only, tmp_path / "renamed")
    edit_config(folder, {"layer_types": ["full_attention", *["indexed_attention"] * 3]})
    reference_of(released).check(sample(folder))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"partial_rotary_factor": 0.3125}, "RoPE turn 40 elements"),
        ({"hidden_size": 132}, "is 132 wide"),
        ({"hidden_size": 32776}, "take up to 32768"),
        ({"intermediate_size": 68}, "is 68 wide"),
        ({"dense_intermediate_size": 76}, "is 76 wide"),
        ({"shared_intermediate_size": 84}, "is 84 wide"),
    ],
    ids=str,
)
def test_shapes_without_gpu_kernels_are_refused_before_any_step(released, settings, cause):
    flags = [released, "--load-format=dummy", "--enforce-eager", *overrides(**settings)]
    planned = sailfin("inspect", *flags, "--gpu-memory=80G")
    assert planned.returncode == 2 and cause in planned.stdout
    assert sailfin("inspect", *flags, "--device=cpu").returncode == 0
    if DEVICE == "cuda":
        started = sailfin("serve", *flags, "--device=cuda", "--port=0")
        assert started.returncode == 1 and cause in started.stderr


def test_fewer_layers_shorten_the_lists(released, two_layers):
    reference_of(two_layers).check(sample(released, *overrides(num_hidden_layers=2)))


def test_the_text_config_names_the_end_of_a_reply(released, tmp_path):
    folder = edited(released, tmp_path / "eos", eos_token_id=7)
    (folder / "generation_config.json").unlink()
    with serve(folder) as server:
        reply = server.post("/v1/completions", prompt=[3], max_tokens=2, logit_bias={7: 100})
    assert reply["choices"][0]["finish_reason"] == "stop"


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"attention_output_gate": True}, "only false"),
        ({"use_gemma_norm": False}, "only true"),
        ({"use_qk_norm": False}, "only true"),
        ({"use_routing_bias": False}, "only true"),
        ({"qk_norm_type": "per_layer"}, 'only "per_head"'),
        ({"scoring_func": "softmax"}, 'only "sigmoid"'),
        ({"n_shared_experts": 2}, "only 1"),
        ({"hidden_act": "gelu"}, '"swigluoai"'),
        ({"partial_rotary_factor": 1.5}, "an even number of a head's 128 values"),
        ({"sparse_score_type": "sum"}, 'only "max"'),
        ({"sparse_disable_index_value": [0, 1, 0, 1]}, "layer 2 is sparse"),
        ({"sparse_num_index_heads": 4}, "each of the 2 KV heads"),
        ({"index_head_dim": 64}, "only head_dim, 128"),
        ({"sparse_block_size": 100}, "a power of two"),
        ({"sparse_local_block": 4}, "from 0 to 3"),
        ({"sparse_init_block": 3}, "from 0 to 2"),
        ({"moe_layer_freq": [0, 1]}, "each of 4 layers, not 2"),
        ({"layer_types": ["sliding_attention"] * 4}, "layer 0 is neither"),
        ({"index_topk_freq": 0, "use_index_cache": True}, "from 1 to"),
        ({"index_topk_pattern": "SFF", "use_index_cache": True}, "start with F"),
        ({"index_topk_pattern": "FS", "use_index_cache": True}, "each of 3 sparse layers"),
        ({"text_config": 3}, "must be an object"),
    ],
)
def test_a_setting_is_refused_by_name(released, settings, reason):
    message = refusal(released, *overrides(**settings))
    assert f"--hf-overrides: {next(iter(settings))} " in message
    assert reason in message


def test_an_indexer_that_the_file_does_not_ask_for_is_refused(released, tmp_path):
    folder = edited(released, tmp_path / "dense", {"sparse_attention_freq": [0, 1, 1, 0]})
    assert "layers.3.self_attn.index_k_norm.weight in" in refusal(folder, "--max-model-len", "64")


def test_the_whole_models_layers_with_dummy_weights(tmp_path):
    """The released depth, experts, context and list of ignored layers, at a tiny width."""
    is_late = [0] * 3 + [1] * 57
    config = copy.deepcopy(RELEASED_CONFIG)
    config["text_config"] |= {
        **dict.fromkeys(["intermediate_size", "shared_intermediate_size", "hidden_size"], 128),
        **{"num_hidden_layers": 60, "moe_layer_freq": is_late},
        **{"num_local_experts": 128, "num_experts_per_tok": 4},
    }
    config["text_config"]["sparse_attention_config"] |= dict.fromkeys(
        ["sparse_attention_freq", "sparse_disable_index_value"], is_late
    )
    routers = [f"language_model.model.layers.{i}.block_sparse_moe.gate" for i in range(3, 60)]
    config["quantization_config"] = {
        "quant_method": "mxfp8",
        "weight_block_size": [1, 32],
        "ignored_layers": ["lm_head", "model.embed_tokens", *routers],
    }
    write_config(tmp_path, config)
    online = {"global_quant_config": "ptpc_fp8", "exclude_layer": "*.block_sparse_moe.experts*"}
    with Server(
        tmp_path,
        *("--device", DEVICE, "--load-format", "dummy", "--max-num-seqs", 2),
        *("--block-size", BLOCK, "--num-gpu-blocks-override", 8),
        *("--online-quant-config", json.dumps(online)),
        *overrides(num_hidden_layers=8, use_index_cache=True, index_topk_freq=4),
    ) as server:
        (sequence,), _ = complete(server, random_prompts(0, [6 * BLOCK], 1000), 4)
    assert "32 to ptpc_fp8, 5 left" in server.log
    assert "2 select them, and 3 reuse" in server.log
    assert "Linear layers in MXFP8" not in server.log
    assert all(math.isfinite(value) for row in sequence.logprobs for value in row.values())
