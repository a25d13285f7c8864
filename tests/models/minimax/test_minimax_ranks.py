"""MiniMax-M3 on several ranks, and under ATOM's launch line."""

import json
import shlex
import shutil

import pytest
import tokenizers
import torch

from support import packers
from support.checkpoints import VOCAB_SIZE
from support.hosts import free_port
from support.minimax import EXPERTS, MAX_LENGTH, prompts_of, reference_of
from support.minimax_serving import NEW_TOKENS, complete_batch, overrides, ranks, sample, serve
from support.parity import FLOAT32_TOLERANCE, complete
from support.rounding import RoundedCache, round_input
from support.server import DEVICE, Server

SHARING = overrides(use_index_cache=True, index_topk_freq=2)
LAYOUTS = {
    "tp2": (*ranks(2),),
    "tp4": (*ranks(4),),
    "tp2-ep": (*ranks(2), "--enable-expert-parallel"),
    "dp-attention": (*ranks(4), "--enable-dp-attention"),
    "dp-attention-ep": (*ranks(4), "--enable-dp-attention", "--enable-expert-parallel"),
    "dp2-tp2-ep": (*ranks(4), "-tp", 2, "-dp", 2, "--enable-expert-parallel"),
}
ENVIRONMENT = {
    "AITER_QUICK_REDUCE_QUANTIZATION": "INT4",
    "AITER_QUICK_REDUCE_CAST_BF16_TO_FP16": "0",
    "ATOM_FORCE_ATTN_TRITON": "1",
}
LAUNCH_LINE = """
--model {folder}/ --tensor-parallel-size 4 --enable-dp-attention --server-port {port}
--trust-remote-code --gpu-memory-utilization 0.85 --block-size 128 --max-model-len 32768
--no-enable_prefix_caching --hf-overrides '{{"use_index_cache": true, "index_topk_freq": 4}}'
--max-num-seqs 256 --kv_cache_dtype fp8 --enable-tbo prefill --max-num-batched-tokens 32768
--online_quant_config '{{"global_quant_config": "ptpc_fp8", "exclude_layer": ["lm_head",
"model.embed_tokens", "vision_tower", "multi_modal_projector", "patch_merge_mlp", "*.gate.*",
"*.block_sparse_moe.experts*"]}}'
"""
MXFP8 = {
    "quant_method": "mxfp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [1, 32],
    "ignored_layers": ["lm_head", "model.embed_tokens", "vision_tower"],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(request, layout):
    folder = request.getfixturevalue("with_near_ties" if DEVICE == "cpu" else "released")
    reference_of(folder).check(sample(folder, *LAYOUTS[layout]))


@pytest.mark.parametrize("layout", ["tp2", "dp-attention", "dp2-tp2-ep"])
def test_overlap_changes_no_logprob(released, layout):
    """Without echo, the last layer keeps only the rows that are sampled."""
    runs = []
    for steps in ("off", "all"):
        flags = (*LAYOUTS[layout], *SHARING, "--enable-tbo", steps, "--no-enable-prefix-caching")
        with serve(released, *flags, env={"ATOM_TBO_PREFILL_MIN_TOKENS": "2"}) as server:
            runs.append(complete_batch(server) + complete_batch(server, echo=False))
            assert (server.info()["tbo_split_steps"] > 0) == (steps == "all")
    reference_of(released, sharing="FSF").check(runs[1])
    if DEVICE != "cpu":
        return  # Its sums depend on the size of a product, so a draw may differ.
    for whole, split in zip(*runs, strict=True):
        assert split.tokens == whole.tokens
        for row, split_row in zip(whole.logprobs, split.logprobs, strict=True):
            assert split_row[max(row, key=row.get)] == pytest.approx(
                max(row.values()), abs=FLOAT32_TOLERANCE
            )


class RoundedInputs(torch.overrides.TorchFunctionMode):
    """A GPU rounds the inputs of FP8 layers, which are all but the routers and the head."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        is_layer = function is torch.nn.functional.linear and len(args[1]) not in (
            EXPERTS,
            VOCAB_SIZE,
        )
        if DEVICE != "cpu" and is_layer:
            args = (round_input(None, None, args[:1]), *args[1:])
        return function(*args, **(kwargs or {}))


def in_text_layers(packer, is_wanted=lambda module: True):
    def pack(module, weight):
        if module.startswith("language_model.") and is_wanted(module):
            return packer(module, weight)
        return {"weight": weight}, weight

    return pack


@pytest.fixture(scope="module")
def mxfp8(released, tmp_path_factory):
    """Holds the folders `quantized` and `dequantized`."""
    folder = tmp_path_factory.mktemp("mxfp8")
    packers.pack_layers(released, folder, in_text_layers(packers.mxfp8), MXFP8)
    return folder


def test_mxfp8(mxfp8):
    sequences = sample(mxfp8 / "quantized")
    reference_of(mxfp8 / "dequantized").check(sequences, RoundedInputs())


@pytest.mark.parametrize(
    ("pattern", "left"),
    [
        ("language_model.model.layers.1", 5),
        ("model.layers.1", 5),
        ("model.language_model.layers.0.mlp", 2),
        ("re:^language_model.*shared_experts", 6),
        ("re:^(?!model.layers.0)", 15),
        ("*.index_k_proj", 3),
        ("language_model.model.layers.0.self_attn.o_proj.weight", 1),
    ],
)
def test_exclusions_name_modules_or_tensors_with_or_without_a_prefix(released, pattern, left):
    settings = json.dumps({"global_quant_config": "ptpc_fp8", "exclude_layer": pattern})
    with serve(released, "--online-quant-config", settings) as server:
        assert f"{19 - left} to ptpc_fp8, {left} left" in server.log
        assert "matches no layer" not in server.log


def add_tokenizer(folder):
    vocabulary = {f"t{id}": id for id in range(VOCAB_SIZE)}
    tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [])).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"chat_template": "{{ messages }}"}')


def test_the_launch_line(mxfp8, tmp_path):
    folder = shutil.copytree(mxfp8 / "quantized", tmp_path / "MiniMax-M3-MXFP8")
    add_tokenizer(folder)
    by_rows = in_text_layers(packers.fp8((1, None), None), lambda module: ".experts." not in module)
    packers.pack_layers(mxfp8 / "dequantized", tmp_path, by_rows, {})

    port = free_port()
    flags = [*shlex.split(LAUNCH_LINE.format(folder=folder, port=port)), *ranks(4)[2:]]
    environment = ENVIRONMENT | {"ATOM_TBO_PREFILL_MIN_TOKENS": str(MAX_LENGTH // 2)}
    with Server(*flags, env=environment) as server:
        assert server.url.endswith(f":{port}")
        sequences, _ = complete(server, prompts_of(3, [MAX_LENGTH - NEW_TOKENS] * 4), NEW_TOKENS)
        info = server.info()
        for kind in ("image_url", "video_url"):
            messages = [{"role": "user", "content": [{"type": kind, kind: {"url": "data:,"}}]}]
            refusal = server.http.post("/v1/chat/completions", json={"messages": messages})
            assert refusal.status_code == 400
            assert "only text parts are supported" in refusal.json()["error"]["message"]
    assert [rank["requests"] for rank in info["ranks"]] == [1, 1, 1, 1]
    assert info["tbo_split_steps"] > 0
    reference = reference_of(tmp_path / "dequantized", "bfloat16", sharing="FSS")
    reference.check(sequences, RoundedInputs(), RoundedCache([(1, 1)]))

    # Each layer has two products for attention, and two for its MLP or shared expert.
    for line in (
        "16 to ptpc_fp8, 3 left as in the checkpoint",
        "Linear layers in FP8 (dynamic): 16",
        f"Experts' layers in MXFP8 (dynamic): {3 * 2 * EXPERTS}",
        "1 select them, and 2 reuse",
        "--trust-remote-code changes nothing",
        "ATOM_FORCE_ATTN_TRITON changes nothing",
    ):
        assert server.log.count(line) == 1, line
    assert server.log.count(" layers in ") == 2
    assert "matches no layer" not in server.log
