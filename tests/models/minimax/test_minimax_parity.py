"""MiniMax-M3 against transformers, on prompts of which attention drops most blocks."""

import shutil

import pytest
import torch
from safetensors.torch import load_file

from support.minimax import (
    BLOCK,
    BLOCKS,
    KEPT_BLOCKS,
    MAX_LENGTH,
    prompts_of,
    reference_of,
    rename_tensors,
    text_model,
    with_vision,
)
from support.minimax_serving import NEW_TOKENS, complete_batch, overrides, sample, serve
from support.parity import complete
from support.rounding import RoundedCache
from support.server import DEVICE

needs_float32 = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU has no float32")


@pytest.mark.parametrize(
    ("dtype", "page"), [("bfloat16", BLOCK), ("float16", 32 if DEVICE == "cpu" else 64)]
)
def test_chunked_prompts_beside_decoding_ones(released, dtype, page):
    reference_of(released, dtype).check(sample(released, dtype=dtype, page=page))


@needs_float32
def test_random_routers_and_indexers(with_near_ties):
    reference_of(with_near_ties).check(sample(with_near_ties))


def test_most_blocks_are_dropped_and_none_is_near_a_tie(released):
    exact, rounded = (reference_of(released, "bfloat16").models[t] for t in ("float32", "bfloat16"))
    tokens = torch.tensor(prompts_of(0, [MAX_LENGTH]))

    def selections(model):
        found = []
        hooks = [
            module.register_forward_hook(lambda _, inputs, blocks: found.append(blocks))
            for name, module in model.named_modules()
            if name.endswith(".indexer")
        ]
        with torch.inference_mode():
            model(tokens, use_cache=False)
        for hook in hooks:
            hook.remove()
        return torch.cat(found).sort().values

    chosen = selections(exact)
    assert chosen.equal(selections(rounded))
    assert chosen.shape[-1] == KEPT_BLOCKS
    assert (chosen >= 0).sum(-1).float().mean() < (BLOCKS + 1) / 2 * 0.4


@pytest.mark.parametrize(
    "dense", [{"use_sparse_attention": False}, {"sparse_topk_blocks": BLOCKS}], ids=["off", "all"]
)
def test_dense_attention_fails_the_check(released, dense):
    """In bfloat16, whose limit is the loosest. It passes while no block would be dropped."""
    reference = reference_of(released, "bfloat16")
    with serve(released, *overrides(sparse_attention_config=dense), dtype="bfloat16") as server:
        short = prompts_of(1, [KEPT_BLOCKS * BLOCK - NEW_TOKENS] * 3)
        reference.check(complete(server, short, NEW_TOKENS)[0])
        with pytest.raises(AssertionError, match="mean error"):
            reference.check(complete_batch(server))


def test_prefix_hits(released):
    (first,) = prompts_of(2, [12 * BLOCK])
    branches = [
        prompts_of(shared, [shared + 2 * BLOCK], start=first[:shared])[0]
        for shared in (5 * BLOCK, 8 * BLOCK + 3, 12 * BLOCK)
    ]
    sequences = []
    with serve(released) as server:
        complete(server, [first], 1)
        for prompt in [first, *branches]:
            scored, usage = complete(server, [prompt], NEW_TOKENS, echo=False)
            assert usage["prompt_tokens_details"]["cached_tokens"] >= 5 * BLOCK
            sequences += scored
    reference_of(released).check(sequences)


def test_an_fp8_cache(two_layers):
    """Two programs round a few keys differently, and every further layer multiplies those."""
    sequences = sample(two_layers, "--kv-cache-dtype", "fp8")
    reference_of(two_layers).check(sequences, rounding=RoundedCache([(1, 1)]))


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"index_topk_freq": 2}, "FSF"),
        ({"index_topk_freq": 4, "index_skip_topk_offset": 1}, "FFS"),
        ({"index_topk_freq": 2, "index_topk_pattern": "FSS"}, "FSS"),
    ],
)
def test_index_sharing(released, settings, pattern):
    with serve(released, *overrides(use_index_cache=True, **settings)) as server:
        sequences = complete_batch(server)
    assert f"{pattern.count('F')} select them, and {pattern.count('S')} reuse" in server.log
    reference_of(released, sharing=pattern).check(sequences)
    with pytest.raises(AssertionError, match="mean error"):
        reference_of(released).check(sequences[-1:])


LAYOUTS = {
    "as saved": "language_model.model.layers.0.block_sparse_moe.up_proj.weight",
    "in memory": "model.language_model.layers.1.mlp.experts.gate_up_proj",
    "text only": "model.layers.1.self_attn.indexer.k_proj.weight",
    "inner prefix": "model.language_model.layers.1.block_sparse_moe.experts.0.w1.weight",
}


@pytest.mark.parametrize(("layout", "tensor"), LAYOUTS.items(), ids=LAYOUTS)
def test_other_layouts_of_the_files(released, tmp_path, layout, tensor):
    if layout == "text only":
        text_model().save_pretrained(tmp_path)
    elif layout == "inner prefix":
        shutil.copytree(released, tmp_path, dirs_exist_ok=True)
        rename_tensors(tmp_path, "language_model.model.", "model.language_model.")
    else:
        with_vision(text_model()).save_pretrained(
            tmp_path, save_original_format=layout == "as saved"
        )
    assert tensor in load_file(tmp_path / "model.safetensors")
    reference_of(released).check(sample(tmp_path))
