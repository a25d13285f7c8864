from dataclasses import replace

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from speed.checkpoint import checkpoint_bytes, write_checkpoint
from speed.drafter import Drafter
from speed.floors import (
    Ceilings,
    Cost,
    Sequences,
    attention_cost,
    layer_gemm_costs,
    moe_layer_costs,
    parse_step,
    step_costs,
    workload_costs,
)
from speed.hybrid import FULL_SIZE, Hybrid
from speed.model import Model
from speed.moe_rows import models
from speed.precision import BF16, FP8, FP8_WITH_CACHE, W4A16
from speed.shape import Experts, Shape
from support import packers
from support.quantized import BY_ROW, INT4

H200 = Ceilings(4.55e12, 681e12)
TINY = Shape(layers=2, hidden=48, intermediate=80, vocab=96, query_heads=4, kv_heads=2, head_dim=16)


def test_each_op_is_bound_by_its_own_ceiling():
    assert Ceilings(10, 100).floor([Cost(20, 100), Cost(10, 500)]) == 2 + 5


def test_only_fp8_products_get_the_fp8_rate():
    costs = [Cost(flops=400, is_fp8=True).times(2), Cost(flops=300)]
    assert Ceilings(10, 100, 200).floor(costs) == 4 + 3
    with pytest.raises(ValueError, match="FP8 rate"):
        Ceilings(10, 100).floor(costs)


def test_experts_are_read_if_chosen_and_multiply_top_k_rows_for_each_token():
    router, *grouped = moe_layer_costs(TINY, Experts(8, 2), 5, FP8, chosen=3)
    assert router == Cost(2 * 8 * 48, 2 * 5 * 8 * 48)
    assert grouped == [
        Cost(3 * 160 * (48 + 4), 2 * 10 * 160 * 48, True),
        Cost(3 * 48 * (80 + 4), 2 * 10 * 48 * 80, True),
    ]
    assert [Experts(8, 2).expected_chosen(tokens) for tokens in (1, 2, 1000)] == [2, 3.5, 8]


def test_a_hybrids_step_reads_the_published_model_and_its_state():
    config = Hybrid(FULL_SIZE).config()
    del config["quantization_config"]
    with torch.device("meta"):
        theirs = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config)
        )
    assert theirs.num_parameters() / 1e9 == pytest.approx(26.9, abs=0.05)
    weights = 2 * theirs.num_parameters(exclude_embeddings=True)
    read = sum(cost.bytes for cost in Hybrid(FULL_SIZE, BF16).step_costs(Sequences(1, 1)))
    assert read == pytest.approx(weights + 144 * 2**20, rel=2e-4)


@pytest.mark.parametrize(("index", "billions"), [(0, 46.7), (1, 30.5)])
def test_a_step_that_reaches_every_expert_reads_the_published_model(index, billions):
    model = models(Shape())[index]
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(**model.config())
        theirs = transformers.AutoModelForCausalLM.from_config(config)
    assert theirs.num_parameters() / 1e9 == pytest.approx(billions, abs=0.05)
    step = [Sequences(1, 1000, 1000)]
    read = sum(cost.bytes for cost in step_costs(model.shape, step, BF16, model.experts))
    cache = model.shape.layers * attention_cost(model.shape, step).bytes
    weights = theirs.num_parameters(exclude_embeddings=True)
    assert read - cache == pytest.approx(2 * weights, rel=1e-4)


def test_an_fp8_step_has_a_16_bit_head_and_attention():
    step = [Sequences(2, 9)]
    *gemms, attention, head = step_costs(TINY, step, FP8)
    assert all(cost.is_fp8 for cost in gemms)
    assert [attention, head] == step_costs(TINY, step)[-2:]
    assert step_costs(TINY, step, FP8_WITH_CACHE)[-2] == Cost(attention.bytes / 2, attention.flops)


@pytest.mark.parametrize("precision", [W4A16, FP8])
def test_weight_bytes_are_the_codes_and_scales_of_a_checkpoint(tmp_path, precision):
    shape = Shape(1, hidden=256, intermediate=384, vocab=8, query_heads=2, kv_heads=1)
    write_checkpoint(Model(shape), tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    packer = packers.gptq(INT4) if precision == W4A16 else packers.fp8(BY_ROW, None)
    stored = [
        tensor.nbytes
        for name, layer in model.named_modules()
        if name.endswith("_proj")
        for kind, tensor in packer(name, layer.weight.data.float())[0].items()
        if "weight" in kind or "scale" in kind
    ]
    assert sum(cost.bytes for cost in layer_gemm_costs(shape, 1, precision)) == sum(stored)


def test_the_default_shape_has_the_parameters_of_llama_8b():
    assert checkpoint_bytes(Model(Shape())) == 2 * 8_030_261_248


@pytest.mark.parametrize(
    ("step", "baseline_ms", "percent"),
    [("1x2048", 4.87, 69), ("1x4096", 4.97, 69), ("1x32768", 5.79, 73), ("128x192", 6.47, 62)],
)
def test_floors_give_the_shares_that_the_targets_were_set_with(step, baseline_ms, percent):
    floor = H200.floor(step_costs(Shape(), parse_step(step)))
    assert round(100 * floor * 1e3 / baseline_ms) == percent


def test_gemm_flops_are_those_of_transformers_on_the_written_checkpoint(tmp_path):
    write_checkpoint(Model(TINY), tmp_path)
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(loading.values())
    with FlopCounterMode(display=False) as counter:
        logits = model(torch.ones(3, 7, dtype=torch.long), logits_to_keep=1).logits
    assert logits.isfinite().all()
    step = [Sequences(3, 7, 7)]
    total = sum(cost.flops for cost in step_costs(TINY, step))
    gemms = total - TINY.layers * attention_cost(TINY, step).flops
    assert gemms == counter.get_flop_counts()["Global"][torch.ops.aten.mm]


def test_attention_counts_only_the_keys_that_a_row_may_see():
    pairs = 2 * (8 + 9 + 10) + 5
    cost = attention_cost(TINY, parse_step("2x10:3+1x5"))
    assert cost == Cost(bytes=25 * 2 * 32 * 2, flops=pairs * 4 * 64)


@pytest.mark.parametrize("precision", [BF16, FP8_WITH_CACHE])
def test_a_workload_is_the_sum_of_its_steps(precision):
    lengths = [(5, 4), (9, 1)]
    expected = []
    for input_len, output_len in lengths:
        prefill = step_costs(TINY, [Sequences(1, input_len, input_len)], precision)
        expected += [replace(cost, bytes=0) for cost in prefill]
        for context in range(input_len + 1, input_len + output_len):
            *gemms, attention, head = step_costs(TINY, [Sequences(1, context)], precision)
            expected += [replace(cost, bytes=0) for cost in (*gemms, head)]
            expected.append(Cost(bytes=attention.bytes))
    ceilings = Ceilings(3, 70, 110)
    floor = ceilings.floor(workload_costs(TINY, lengths, precision))
    assert floor == pytest.approx(ceilings.floor(expected), rel=1e-12)


def test_a_speculative_token_pays_its_share_of_the_target_and_of_each_draft():
    def step_bytes(method):
        return 3 * sum(cost.bytes for cost in Drafter(Shape(), method, 4, 3).token_costs(1, 2048))

    plain = sum(cost.bytes for cost in step_costs(Shape(), [Sequences(1, 2048)]))
    assert step_bytes("ngram") == pytest.approx(plain)
    # A Llama layer with a QKV of twice the width, its cache and a head of 32,000, and three taps.
    layer = 4096 * (2 * 6144 + 4096 + 3 * 14336) + 2048 * 2 * 1024
    values = 4 * (layer + 32000 * 4096) + 3 * 4096 * 4096
    assert step_bytes("eagle3") - plain == pytest.approx(2 * values)
