"""A rank's share of a weight must be exactly its part of the whole, in every format."""

import io
import itertools
import json
import subprocess
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from support import packers
from support.checkpoints import VOCAB_SIZE, edit_tensors, read_config
from support.programs import program
from support.quantized import CASES, by_module, gptq_settings

HIDDEN = 256
ATTENTION = "model.layers.1.self_attn"
MLP = "model.layers.1.mlp"
ONLINE_FORMATS = ["ptpc_fp8", "per_block_fp8", "mxfp8"]


def run_probe(folder, jobs, load_format="auto", online=None):
    flags = [json.dumps({"global_quant_config": online})] if online else []
    command = [program("share_probe"), folder, load_format, *flags]
    result = subprocess.run(command, input=json.dumps(jobs).encode(), capture_output=True)
    assert result.returncode == 0, result.stderr
    return io.BytesIO(result.stdout)


def fingerprint(folder):
    return run_probe(folder, []).readline()


def read(folder, jobs, **options):
    output = run_probe(folder, jobs, **options)
    output.readline()
    weights = []
    while line := output.readline():
        weight = SimpleNamespace(**json.loads(line))
        assert not weight.has_unread
        assert weight.group_size % 16 == 0 or weight.group_size == weight.code_columns
        if weight.count:
            data = bytearray(output.read(4 * weight.count))
            weight.values = torch.frombuffer(data, dtype=torch.float32).view(weight.shape)
        weights.append(weight)
    return weights


def divisions(total):
    """Cuts at whole groups, within groups, within words and within bytes, and no cut."""
    for cuts in [[128], [64, 96, 144], [8, 24, 120, 136], [1, 37, 38, 131], []]:
        edges = [0, *(cut for cut in cuts if cut < total), total]
        yield [(first, end - first) for first, end in itertools.pairwise(edges)]


def shares(total):
    return list(itertools.chain(*divisions(total)))


def request(modules, columns, **more):
    """`modules` are tuples of a name, its rows, and perhaps its share."""
    listed = [dict(zip(["name", "rows", "share"], module, strict=False)) for module in modules]
    return {"modules": listed, "columns": columns, **more}


def o_proj(share=None, **more):
    return request([(f"{ATTENTION}.o_proj", HIDDEN)], 256, column_share=share, **more)


def pair(width, share=None, mlp=MLP, has_bias=False):
    modules = [(f"{mlp}.gate_proj", width), (f"{mlp}.up_proj", width)]
    down = request([(f"{mlp}.down_proj", HIDDEN)], width, has_bias=has_bias)
    return {"gate_up": request(modules, HIDDEN, has_bias=has_bias), "down": down, "share": share}


def check_rows(folder, modules, has_bias=False, **options):
    """Each module gets another share."""
    chosen = list(zip(*(shares(rows) for _, rows in modules), strict=False))
    jobs = [[(*module, share) for module, share in zip(modules, c, strict=True)] for c in chosen]
    requests = [request(job, HIDDEN, has_bias=has_bias) for job in [modules, *jobs]]
    whole, *parts = read(folder, requests, **options)
    starts = [0, *itertools.accumulate(rows for _, rows in modules)]
    for choice, part in zip(chosen, parts, strict=True):
        runs = zip(starts, choice, strict=False)
        rows = [start + first + i for start, (first, count) in runs for i in range(count)]
        assert torch.equal(part.values, whole.values[rows]), choice
        assert part.bias == ([whole.bias[row] for row in rows] if has_bias else [])


def check_columns(folder, has_bias=False, **options):
    jobs = [o_proj(share, has_bias=has_bias) for share in [None, *shares(256)]]
    whole, *parts = read(folder, jobs, **options)
    assert len(whole.bias) == HIDDEN * has_bias
    for (first, count), part in zip(shares(256), parts, strict=True):
        assert torch.equal(part.values, whole.values[:, first : first + count]), (first, count)
        assert part.bias == (whole.bias if first == 0 else [])
        assert part.code_columns <= 256


def mlp_output(gate_up, down):
    def linear(weight, inputs):
        bias = torch.tensor(weight.bias or 0, dtype=torch.float64)
        return inputs @ weight.values.double().T + bias

    inputs = torch.randn(3, HIDDEN, generator=torch.Generator().manual_seed(0)).double()
    gate, up = linear(gate_up, inputs).chunk(2, 1)
    return linear(down, torch.nn.functional.silu(gate) * up)


def check_pair(folder, job, **options):
    """Returns the shares of the down projection."""
    width = job["down"]["columns"]
    jobs = [job | {"share": share} for share in [None, *shares(width)]]
    weights = read(folder, jobs, **options)
    outputs = map(mlp_output, weights[::2], weights[1::2])
    whole = next(outputs)
    for division in divisions(width):
        total = sum(itertools.islice(outputs, len(division)))
        torch.testing.assert_close(total, whole, rtol=1e-10, atol=1e-10)
    downs = weights[3::2]
    for (first, count), down in zip(shares(width), downs, strict=True):
        assert down.code_columns <= count + 30
        assert first % 16 != 0 or not down.is_permuted
    return downs


def check_layer(folder, has_bias=False, **options):
    qkv = [(f"{ATTENTION}.{name}_proj", 256 if name == "q" else 128) for name in "qkv"]
    check_rows(folder, qkv, has_bias=True, **options)
    check_rows(folder, [("lm_head", VOCAB_SIZE)], **options)
    check_columns(folder, has_bias, **options)
    check_pair(folder, pair(read_config(folder)["intermediate_size"], has_bias=has_bias), **options)


@pytest.mark.parametrize("name", CASES)
def test_shares_make_up_the_whole(case, name):
    check_layer(case(name)[0])


@pytest.mark.parametrize("online", [None, *ONLINE_FORMATS])
def test_shares_of_plain_weights_get_the_scales_of_the_whole(base, online):
    check_layer(base("ragged"), online=online)


@pytest.mark.parametrize("online", ONLINE_FORMATS)
def test_shares_of_fp8_weights_are_converted_like_the_whole(case, online):
    check_layer(case("ct-fp8-blocks")[0], online=online)


@pytest.mark.parametrize("online", [None, *ONLINE_FORMATS])
def test_plain_rows_and_biases_follow_the_act_order_of_their_reader(base, tmp_path, online):
    settings = gptq_settings(4, 32, sym=False, desc_act=True)
    packer = by_module(packers.unquantized, down_proj=packers.gptq(settings))
    packers.pack_layers(base("ragged"), tmp_path, packer, settings)
    rows = {f"{MLP}.{name}_proj": 352 for name in ["gate", "up"]}
    rows |= {f"{MLP}.down_proj": HIDDEN, f"{ATTENTION}.o_proj": HIDDEN}
    generator = torch.Generator().manual_seed(0)
    biases = {f"{name}.bias": torch.randn(size, generator=generator) for name, size in rows.items()}
    edit_tensors(tmp_path / "quantized/model.safetensors", lambda tensors: tensors.update(biases))
    check_layer(tmp_path / "quantized", has_bias=True, online=online)


def test_experts_with_act_orders_of_their_own_get_one_form(base, tmp_path):
    CASES["gptq-act-order"].write(base("qwen3_moe-ragged"), tmp_path)
    jobs = [pair(160, mlp=f"{MLP}.experts.{expert}") for expert in [0, 5]]
    first, second = (
        [(down.code_columns, down.group_size) for down in check_pair(tmp_path / "quantized", job)]
        for job in jobs
    )
    assert first == second


def test_shares_of_a_stacked_expert(base, tmp_path):
    generator = torch.Generator().manual_seed(0)
    stacks = {
        "gate_up": torch.randn(3, 2 * 160, HIDDEN, generator=generator),
        "down": torch.randn(3, HIDDEN, 160, generator=generator),
    }
    folder = packers.save(base("whole"), tmp_path / "stacked", stacks)
    job = pair(160)
    for name in stacks:
        job[name]["stacked"] = [name, 1, 3]
    check_pair(folder, job)
    for weight, stack in zip(read(folder, [job]), stacks.values(), strict=True):
        assert torch.equal(weight.values, stack[1])


def test_a_cut_keeps_the_largest_groups_that_it_can(case):
    parts = read(case("gptq")[0], [o_proj(s) for s in [(128, 128), (64, 192), (8, 96), (8, 128)]])
    forms = [(part.group_size, part.code_columns) for part in parts]
    assert forms == [(128, 128), (64, 192), (96, 96), (16, 144)]


@pytest.mark.parametrize(("name", "online"), [("gptq-act-order", None), ("ct-mxfp8", "ptpc_fp8")])
def test_dummy_shares_differ_and_keep_the_variance_of_the_whole(case, name, online):
    folder, _ = case(name)
    jobs = [o_proj(share, has_bias=True) for share in [None, (0, 64), (64, 64), (64, 64)]]
    whole, first, second, again = read(folder, jobs, load_format="dummy", online=online)
    assert first.seed != second.seed
    assert second == again
    assert (second.shape, second.bound) == ([HIDDEN, 64], whole.bound)
    assert (len(first.bias), second.bias) == (HIDDEN, [])


def test_the_fingerprint_follows_the_tensors(case):
    folder, _ = case("gptq")
    original = fingerprint(folder)
    assert fingerprint(case("gptq")[0]) == original
    file = folder / "model.safetensors"
    changed = {"model.norm.weight": 2 * load_file(file)["model.norm.weight"]}
    edit_tensors(file, lambda tensors: tensors.update(changed))
    assert fingerprint(folder) != original
