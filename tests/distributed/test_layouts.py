"""Each way to divide a 16-bit model, against one rank and against transformers."""

import shutil

import pytest
from safetensors.torch import load_file

from support.checkpoints import RECIPES, edit_tensors
from support.parallel import (
    DTYPE,
    LIMITS,
    Layout,
    apply_load,
    assert_as_on_one_rank,
    assert_serves,
    case,
    in_every_layout,
    on_one_device,
    serve,
)
from support.server import DEVICE, Server

DENSE = [
    case("llama2", Layout(tp=3)),
    case("llama2", Layout(tp=3, dp=2, overlap="all")),
    case("llama3", Layout(tp=2), essential=True),
    case("llama3", Layout(tp=4, overlap="prefill", runs_ahead=True)),
    case("llama3", Layout(tp=8, overlap="all")),
    case("mistral", Layout(tp=2, overlap="all", runs_ahead=True)),
    case("mistral", Layout(tp=2, dp_attention=True)),
    case("mistral", Layout(dp=3)),
    case("qwen2", Layout(tp=2, dp=2, overlap="prefill")),
    case("qwen3", Layout(tp=4, overlap="all"), essential=True),
]
TENSOR_PARALLEL = [
    case("mixtral", Layout(tp=2, overlap="prefill"), essential=True),
    case("3_kv_heads", Layout(tp=3, overlap="all")),
    case("qwen3_moe", Layout(tp=4, runs_ahead=True)),
    case("11_experts", Layout(tp=8)),
    case("11_experts", Layout(tp=2, ep=True)),
    case("3_kv_heads", Layout(tp=3, ep=True, runs_ahead=True)),
    case("11_experts", Layout(tp=4, ep=True, overlap="all"), essential=True),
    case("11_experts", Layout(tp=8, ep=True, overlap="prefill")),
]
DP_ATTENTION = [
    case("qwen3_moe", Layout(tp=2, dp_attention=True), essential=True),
    case("mixtral", Layout(tp=3, dp_attention=True, overlap="prefill")),
    case("mixtral", Layout(tp=4, dp_attention=True, overlap="all", runs_ahead=True)),
    case("11_experts", Layout(tp=8, dp_attention=True)),
    case("qwen3_moe", Layout(tp=2, dp_attention=True, ep=True, overlap="prefill")),
    case("mixtral", Layout(tp=3, dp_attention=True, ep=True, overlap="all", runs_ahead=True)),
    case("11_experts", Layout(tp=4, dp_attention=True, ep=True, overlap="all"), essential=True),
    case("qwen3_moe", Layout(tp=8, dp_attention=True, ep=True, runs_ahead=True)),
]
DATA_PARALLEL = [
    case("mixtral", Layout(dp=2), essential=True),
    case("qwen3_moe", Layout(dp=8)),
    case("mixtral", Layout(tp=2, dp=2, runs_ahead=True)),
    case("mixtral", Layout(tp=2, dp=2, dp_attention=True, overlap="prefill")),
    case("qwen3_moe", Layout(tp=2, dp=2, dp_attention=True, ep=True)),
    case("mixtral", Layout(dp=3, ep=True)),
    case("11_experts", Layout(tp=2, dp=2, ep=True, overlap="all"), essential=True),
    case("qwen3_moe", Layout(tp=4, dp=2, ep=True, overlap="prefill", runs_ahead=True)),
]


@pytest.mark.parametrize(("name", "layout"), DENSE + TENSOR_PARALLEL + DP_ATTENTION + DATA_PARALLEL)
def test_logprobs(model, name, layout):
    with serve(model(name), layout) as server:
        assert_serves(server, model(name), layout)


@pytest.mark.full_matrix
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        each
        for name in RECIPES
        for each in in_every_layout(name, "num_experts" in RECIPES[name].settings)
        # Two ranks cannot divide its three heads.
        if name != "llama2" or each.values[1].tp == 1 or each.values[1].dp_attention
    ],
)
def test_every_family_in_every_layout(model, name, layout):
    test_logprobs(model, name, layout)


@pytest.mark.skipif(DEVICE != "cpu", reason="only float32 is compared with one rank")
def test_one_wrong_expert_fails_the_check(model, tmp_path):
    def weaken(tensors):
        tensors["model.layers.1.block_sparse_moe.experts.10.w2.weight"] *= 0.99

    wrong = shutil.copytree(model("11_experts"), tmp_path / "wrong")
    edit_tensors(wrong / "model.safetensors", weaken)
    with serve(wrong, Layout(tp=2, ep=True)) as server:
        sequences = apply_load(server)
    with pytest.raises(AssertionError):
        assert_as_on_one_rank(sequences, model("11_experts"))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("11_experts", Layout(tp=2)),
        case("11_experts", Layout(dp=2)),
        case("11_experts", Layout(tp=4, dp_attention=True)),
        case("11_experts", Layout(tp=3, dp_attention=True, ep=True)),
        case("11_experts", Layout(tp=2, dp=2, ep=True)),
    ],
)
def test_weights_are_divided(model, name, layout):
    tensors = load_file(model(name) / "model.safetensors")
    sizes = {
        key: value.numel() * (4 if DTYPE == "float32" else 2) for key, value in tensors.items()
    }
    in_experts = sum(size for key, size in sizes.items() if ".experts." in key)
    elsewhere = (sum(sizes.values()) - in_experts) * layout.schedulers / layout.ranks
    shares = [count / 11 / (1 if layout.ep else layout.tp) for count in layout.local_experts(11)]
    wanted = [elsewhere + share * in_experts for share in shares]

    with serve(model(name), layout) as server:
        held = [rank["weight_bytes"] for rank in server.info()["ranks"]]
    # Routers and norms are whole on every rank, and a width is cut at round numbers.
    assert sum(held) == pytest.approx(sum(wanted), rel=0.02)
    assert held == pytest.approx(wanted, rel=0.02 if layout.ep else 0.25)


@pytest.mark.parametrize(
    ("flags", "env", "layout"),
    [
        ("--tp 2 --enable-tbo", {}, Layout(tp=2, overlap="prefill")),
        ("-tp 2 --enable-dbo", {"VLLM_TEST_ENABLE_EP": "1"}, Layout(2, ep=True, overlap="prefill")),
        ("--tp-size 2 --enable-two-batch-overlap", {}, Layout(tp=2, overlap="prefill")),
        ("--dp 2", {"VLLM_TEST_ENABLE_EP": "0"}, Layout(dp=2)),
        ("-dp 2", {}, Layout(dp=2)),
        ("--dp-size 2", {}, Layout(dp=2)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_spellings(model, flags, env, layout):
    with Server(model("mixtral"), *LIMITS, *flags.split(), *on_one_device(2), env=env) as server:
        assert_serves(server, model("mixtral"), layout)
