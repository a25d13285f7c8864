"""The released shapes in `inspect`, and what is refused."""

import json

import pytest
import transformers

from support.checkpoints import edit_config
from support.latent import BLOCK_FP8
from support.server import sailfin


@pytest.fixture
def inspect(tmp_path):
    """transformers' defaults are DeepSeek-V3's."""
    config = transformers.DeepseekV3Config(max_position_embeddings=163840, dtype="bfloat16")
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict()))
    edit_config(tmp_path, {"quantization_config": BLOCK_FP8})

    def run(*flags, **changes):
        edit_config(tmp_path, changes)
        limits = "--load-format", "dummy", "--device", "cuda", "--gpu-memory", "140GiB"
        return sailfin("inspect", tmp_path, *limits, *flags)

    return run


@pytest.mark.parametrize(("cache", "width"), [("auto", 2), ("fp8", 1)])
def test_each_rank_holds_the_whole_latent_and_no_more(inspect, cache, width):
    result = inspect("-tp", 8, "--kv-cache-dtype", cache)
    assert result.returncode == 0, result.stderr
    # The MTP head has a layer too.
    assert result.stdout.count(f" {(61 + 1) * (512 + 64) * width} bytes") == 8


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"scoring_func": "softmax"}, "scoring_func"),
        ({"topk_method": "greedy"}, "topk_method"),
        ({"moe_layer_freq": 2}, "moe_layer_freq"),
        ({"n_group": 7}, "equal groups"),
        ({"topk_group": 9}, "n_group is only 8"),
        ({"n_group": 32, "topk_group": 1, "num_experts_per_tok": 9}, "fewer than the 9 experts"),
        ({"kv_lora_rank": 256}, "the GPU kernels take 512, 64, 128 and 128"),
        ({"index_topk": 2048}, "index_topk"),
        *(
            ({"architectures": [name], "model_type": kind}, name)
            for name, kind in [
                ("DeepseekV2ForCausalLM", "deepseek_v2"),
                ("DeepseekV32ForCausalLM", "deepseek_v32"),
                ("DeepseekV4ForCausalLM", "deepseek_v4"),
                ("GlmMoeDsaForCausalLM", "glm_moe_dsa"),
                ("KimiK3ForConditionalGeneration", "kimi_k3"),
            ]
        ),
    ],
)
def test_refusals(inspect, changes, words):
    result = inspect("-tp", 8, **changes)
    assert result.returncode != 0 and words in result.stdout + result.stderr
