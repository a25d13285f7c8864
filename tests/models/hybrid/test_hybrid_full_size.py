"""The released shapes in block FP8, with random weights, against transformers in float32.

No GPU holds that reference, so each layer's weights are drawn again whenever it runs.
"""

import json
import shutil
import zlib

import pytest
import torch
import transformers
from safetensors.torch import save_file

from support.checkpoints import edit_config, experts, heads, scaled
from support.hybrid import M_ROPE
from support.packers import FP8, LARGEST_FP8
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

pytestmark = pytest.mark.skipif(
    DEVICE != "cuda", reason="needs a GPU of 48 GiB; set SAILFIN_TEST_DEVICE=cuda"
)

VOCAB_SIZE = 248320
BLOCK = 128
# Only routers and gates have fewer, and they stay in 16 bits.
LEAST_QUANTIZED_ROWS = 512
# With larger branches, so deep a random model turns any rounding into noise.
BRANCH_GAIN = 0.25
SIZES = {
    "27B": {
        "model_type": "qwen3_5_text",
        **heads(24, 4, 256),
        "num_hidden_layers": 64,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "linear_num_value_heads": 48,
    },
    "35B-A3B": {
        "model_type": "qwen3_5_moe_text",
        **heads(16, 2, 256),
        **experts(256, 8),
        "num_hidden_layers": 40,
        "hidden_size": 2048,
        "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512,
    },
}


def is_quantized(shape):
    return len(shape) > 1 and LEAST_QUANTIZED_ROWS <= shape[-2] < VOCAB_SIZE


def drawn(name, shape):
    generator = torch.Generator(DEVICE).manual_seed(zlib.crc32(name.encode()))
    noise = torch.randn(shape, generator=generator, device=DEVICE)
    if "embed_tokens" in name:
        return noise.bfloat16()
    values = scaled(name, noise)
    if name.endswith("norm.weight") and "linear_attn" not in name:
        values -= 1
    if any(output in name for output in ("o_proj", "out_proj", "down_proj")):
        values *= BRANCH_GAIN
    return values.bfloat16()


def in_blocks(values, rows):
    """The codes as [..., block, row, block, column], and each block's scale."""
    blocks = values.float().unflatten(-1, (-1, BLOCK)).unflatten(-3, (-1, rows))
    scales = blocks.abs().amax((-3, -1), keepdim=True).clamp(min=1e-12) / LARGEST_FP8
    return (blocks / scales).to(FP8), scales


def rounded(values, rows):
    codes, scales = in_blocks(values, rows)
    return (codes.float() * scales).view(values.shape)


def stored(name, values):
    if not is_quantized(values.shape):
        return {name: values.cpu()}
    codes, scales = in_blocks(values, BLOCK)
    codes, scales = codes.view(values.shape).cpu(), scales.squeeze((-3, -1)).cpu()
    if values.dim() == 2:
        return {name: codes, f"{name}_scale_inv": scales}
    prefix, _, stack = name.rpartition(".")
    parts = ["gate_proj", "up_proj"] if stack == "gate_up_proj" else [stack]
    return {
        f"{prefix}.{expert}.{part}.{kind}": piece.clone()
        for kind, tensor in (("weight", codes), ("weight_scale_inv", scales))
        for expert, whole in enumerate(tensor)
        for part, piece in zip(parts, whole.chunk(len(parts)), strict=True)
    }


def empty_model(config):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")


def write(config, folder):
    model = empty_model(config)
    files = {}
    for index, (name, parameter) in enumerate(model.named_parameters()):
        tensors = stored(name, drawn(name, parameter.shape))
        save_file(tensors, folder / f"{index}.safetensors")
        files |= dict.fromkeys(tensors, f"{index}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    config.save_pretrained(folder)
    settings = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
    edit_config(folder, {"architectures": [type(model).__name__], "quantization_config": settings})


def lazy_model(config, dtype):
    model = empty_model(config)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).to(DEVICE)
    prefixes = {module: name for name, module in model.named_modules()}

    def fill(module, *_):
        weights = {}
        for name, parameter in module.named_parameters():
            values = drawn(f"{prefixes[module]}.{name}", parameter.shape)
            weights[name] = (rounded(values, BLOCK) if is_quantized(values.shape) else values).to(
                dtype
            )
        module.load_state_dict(weights, assign=True)

    def free(module, *_):
        module.to_empty(device="meta")

    for module in (model.model.embed_tokens, model.model.norm, model.lm_head):
        fill(module)
    for layer in model.model.layers:
        layer.register_forward_pre_hook(fill)
        layer.register_forward_hook(free)
    return model


class LazyReference(Reference):
    def __init__(self, config):
        self.dtype = "bfloat16"
        self.models = {
            name: lazy_model(config, getattr(torch, name)) for name in ("float32", self.dtype)
        }


class RoundedInputs(torch.overrides.TorchFunctionMode):
    """What the checkpoint asks for: FP8 inputs, with a scale for each token's 128 columns."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear and is_quantized(args[1].shape):
            args = rounded(args[0], 1).to(args[0].dtype), *args[1:]
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("size", SIZES)
def test_logprobs_are_as_close_as_the_checkpoints_arithmetic_allows(size, tmp_path, request):
    config = transformers.AutoConfig.for_model(**SIZES[size], **M_ROPE, vocab_size=VOCAB_SIZE)
    request.addfinalizer(lambda: shutil.rmtree(tmp_path))
    write(config, tmp_path)
    torch.cuda.empty_cache()
    limits = "--max-num-batched-tokens", 512, "--max-num-seqs", 4, "--max-model-len", 2048
    with Server(tmp_path, "--device", DEVICE, *limits, "--kv-cache-memory-bytes", 2**31) as server:
        sequences, _ = complete(server, random_prompts(1, [1100], VOCAB_SIZE), 200)
    reference = LazyReference(config)
    reference.check(sequences, narrow_mode=RoundedInputs())

    for model in reference.models.values():
        model.config.num_hidden_layers = len(model.model.layers) * 7 // 8
    with pytest.raises(AssertionError, match="mean error"):
        reference.check(sequences, narrow_mode=RoundedInputs())
