"""Batches that mix the base model with three adapters, against peft."""

import functools
import json
from dataclasses import replace

import pytest
import transformers

from support import minimax, minimax_serving, quantized
from support.adapters import PeftReference, lora_flags, mixed_load, write_adapter, write_adapters
from support.checkpoints import MAX_LENGTH, RECIPES, write_checkpoint
from support.drafters import FAVOURED, counter
from support.families import FAMILIES
from support.hosts import make_hosts, serving
from support.hybrid import HYBRIDS, with_settings
from support.loading import refusal
from support.parallel import DTYPE, KINDS_OF_LAYOUT, Layout, case, serve
from support.server import DEVICE

# A recurrent state takes many.
BLOCKS = "--num-gpu-blocks-override", 400
SELECTED = ["llama2", "qwen3_moe", "gemma4", "gemma4_e2b", "minimax_m2", "qwen3_5", "qwen3_next"]
SELECTED += ["deepseek_v3"]


def selection(names, selected):
    full = [pytest.mark.full_matrix]
    return [pytest.param(name, marks=[] if name in selected else full) for name in names]


@pytest.mark.parametrize("name", selection(RECIPES | FAMILIES | HYBRIDS, SELECTED))
def test_families(adapted, name):
    base, adapters = adapted(name)
    reference = PeftReference(base, DTYPE, adapters)
    for layout in Layout(), Layout(tp=2 if name != "llama2" else 3):
        with serve(base, layout, *lora_flags(adapters), "--max-loras", 3, *BLOCKS) as server:
            reference.check_each(mixed_load(server, adapters))


def test_what_latent_attention_absorbs_is_refused(adapted, tmp_path):
    base, _ = adapted("deepseek_v3")
    adapter = write_adapter(base, tmp_path, target_modules=["q_b_proj", "kv_b_proj"])
    message = refusal(base, *map(str, lora_flags({"a": adapter})))
    assert "kv_b_proj, which latent attention absorbs" in message


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bits_and_steps_of_wide_tiles(adapted, dtype):
    base, adapters = adapted("llama3")
    flags = "--dtype", dtype, "--max-num-batched-tokens", 1024, "--max-loras", 4, *BLOCKS
    with serve(base, Layout(), *lora_flags(adapters), *flags) as server:
        replies = mixed_load(server, adapters, lengths=(300, 410), new_tokens=12)
    PeftReference(base, dtype, adapters).check_each(replies)


def test_minimax_m3_with_its_stacked_mlp_and_indexer(tmp_path):
    base = minimax.write_released(tmp_path / "base")
    options = {"kind": transformers.AutoModelForImageTextToText}
    adapters = {"all": write_adapter(base, tmp_path / "all", **options)}
    with minimax_serving.serve(base, *lora_flags(adapters), *minimax_serving.ranks(2)) as server:
        replies = mixed_load(server, adapters, lengths=(2, 2 * minimax.BLOCK), new_tokens=8)
    PeftReference(base, minimax.DTYPE, adapters, **options).check_each(replies)


def test_an_adapter_that_was_trained_beside_a_vision_tower(adapted, tmp_path):
    base, _ = adapted("qwen3_5")
    options = {"kind": transformers.AutoModelForImageTextToText}
    adapters = {"all": write_adapter(base, tmp_path, **options)}
    with serve(base, Layout(), *lora_flags(adapters), *BLOCKS) as server:
        PeftReference(base, DTYPE, adapters, **options).check_each(mixed_load(server, adapters))


@pytest.mark.parametrize(
    ("name", "layout"), [case("qwen3_5_moe", KINDS_OF_LAYOUT[index]) for index in (0, 1, 4)]
)
def test_layouts_with_fewer_slots_than_adapters(adapted, name, layout):
    base, adapters = adapted(name)
    with serve(base, layout, *lora_flags(adapters), "--max-loras", 2, *BLOCKS) as server:
        PeftReference(base, DTYPE, adapters).check_each(mixed_load(server, adapters))
        server.wait_for(running=0, waiting=0, kv_cache_usage=0)


def test_other_hosts_get_adapters_from_the_first(adapted):
    base, adapters = adapted("llama3")
    hosts = make_hosts(base, Layout(tp=2), "--enable-lora", "--max-lora-rank", 48)
    hosts[0].command += map(str, lora_flags(adapters))
    with serving(hosts) as (leader, _):
        PeftReference(base, DTYPE, adapters).check_each(mixed_load(leader, adapters))


@pytest.fixture(scope="module")
def unquantized(tmp_path_factory):
    widths = {"hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": False}
    recipes = quantized.BASES | {"qwen3_5": with_settings("qwen3_5", **widths)}

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        recipe = replace(recipes[name], outer_type=None)
        base = write_checkpoint(recipe, folder / "base")
        return base, write_adapters(base, folder)

    return write


def assert_quantized_matches(name, base, adapters, folder):
    quantized.CASES[name].write(base, folder)
    served = folder / "quantized"
    # As in quantized.assert_matches.
    prepare = None if DEVICE == "cpu" else lambda model: quantized.round_fp8_inputs(model, served)
    reference = PeftReference(folder / "dequantized", DTYPE, adapters, prepare)
    for layout in Layout(), Layout(tp=2):
        with serve(served, layout, *lora_flags(adapters), "--max-loras", 3, *BLOCKS) as server:
            reference.check_each(mixed_load(server, adapters))


@pytest.mark.parametrize(
    "name", selection(quantized.CASES, ["gptq-act-order", "awq", "fp8-tensors", "fp8-blocks"])
)
def test_quantized_bases(unquantized, name, tmp_path):
    assert_quantized_matches(name, *unquantized(quantized.CASES[name].base), tmp_path)


def test_a_quantized_delta_net_has_a_gemm_for_its_gates(unquantized, tmp_path):
    assert_quantized_matches("fp8-blocks", *unquantized("qwen3_5"), tmp_path)


def test_drafts_and_other_adapters_change_no_bit(adapted):
    base, adapters = adapted("qwen3")
    flags = *lora_flags(adapters), "--deterministic", "--speculative-config"
    config = {"method": "ngram", "num_speculative_tokens": 3, "enable_adaptive_verification": False}
    # Each token is the toss of a coin, so many drafts are right and many are wrong.
    load = {"lengths": (3, 290), "new_tokens": 60, "allowed_token_ids": FAVOURED}
    load |= {"temperature": 1000}
    crowded = json.dumps(config), "--max-loras", 3, "--max-num-batched-tokens", MAX_LENGTH
    with serve(base, Layout(runs_ahead=True), *flags, *crowded) as server:
        crowd = mixed_load(server, adapters, **load)
        assert 0 < counter(server, "accepted_tokens") < counter(server, "draft_tokens")
    with serve(base, Layout(), *flags, "none", "--max-loras", 1, "--max-num-seqs", 1) as server:
        assert mixed_load(server, adapters, **load) == crowd
    PeftReference(base, DTYPE, adapters).check_each(crowd)
