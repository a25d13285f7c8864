"""Writes safetensors folders of random weights quickly."""

import json
import math
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from speed.drafter import EAGLE_TAPS, Drafter
from speed.model import Model, write_config
from speed.precision import FP8_BLOCKS, GROUP_SIZE
from speed.shape import BFLOAT16_BYTES, Shape

Tensors = dict[str, tuple[int, ...]]

PATTERN_BYTES = 1 << 22
SCALES = "_scale_inv"
LORA_RANK = 16


def layer_of(shape: Shape, attention_input: int) -> Tensors:
    return {
        "input_layernorm": (shape.hidden,),
        "post_attention_layernorm": (shape.hidden,),
        "self_attn.q_proj": (shape.query_width, attention_input),
        "self_attn.k_proj": (shape.kv_width, attention_input),
        "self_attn.v_proj": (shape.kv_width, attention_input),
        "self_attn.o_proj": (shape.hidden, shape.query_width),
        "mlp.gate_proj": (shape.intermediate, shape.hidden),
        "mlp.up_proj": (shape.intermediate, shape.hidden),
        "mlp.down_proj": (shape.hidden, shape.intermediate),
    }


def weights_of(model: Model) -> Tensors:
    """Of a layer."""
    shape = model.shape
    layer = layer_of(shape, shape.hidden)
    if model.family.startswith("qwen3"):
        layer |= {f"self_attn.{name}_norm": (shape.head_dim,) for name in "qk"}
    if model.experts:
        layer["mlp.gate"] = (model.experts.count, shape.hidden)
        for name in ("gate_proj", "up_proj", "down_proj"):
            size = layer.pop(f"mlp.{name}")
            layer |= {f"mlp.experts.{index}.{name}": size for index in range(model.experts.count)}
    tensors = {f"{name}.weight": size for name, size in layer.items()}
    if model.precision == FP8_BLOCKS:
        tensors |= {
            f"{name}.weight{SCALES}": tuple(math.ceil(length / GROUP_SIZE) for length in size)
            for name, size in layer.items()
            if name.endswith("_proj")
        }
    return tensors


def shards_of(model: Model) -> list[Tensors]:
    """A Llama or a Qwen3, in bfloat16 or block FP8."""
    shape, layer = model.shape, weights_of(model)
    table = (shape.vocab, shape.hidden)
    return [
        {"model.embed_tokens.weight": table},
        {"model.norm.weight": (shape.hidden,), "lm_head.weight": table},
        *(
            {f"model.layers.{index}.{name}": size for name, size in layer.items()}
            for index in range(shape.layers)
        ),
    ]


def dtype_of(name: str, tensors: Tensors) -> str:
    return "F8_E4M3" if name + SCALES in tensors else "BF16"


def tensor_bytes(name: str, tensors: Tensors) -> int:
    return (BFLOAT16_BYTES if dtype_of(name, tensors) == "BF16" else 1) * math.prod(tensors[name])


def checkpoint_bytes(model: Model) -> int:
    return sum(tensor_bytes(name, shard) for shard in shards_of(model) for name in shard)


def small_random_values(has_fp8: bool = False) -> memoryview:
    pattern = bytearray(random.Random(0).randbytes(PATTERN_BYTES))
    # The high byte gets an exponent near 2^-7. It keeps its sign, unless it may be a scale's.
    sign = 0 if has_fp8 else 0x80
    pattern[1::2] = pattern[1::2].translate(bytes(byte & sign | 0x3C for byte in range(256)))
    if has_fp8:
        # No NaN.
        pattern = pattern.translate(bytes(byte & 0xBF for byte in range(256)))
    return memoryview(pattern)


def write_shard(path: Path, tensors: Tensors, pattern: memoryview) -> None:
    header, end = {}, 0
    for name, size in tensors.items():
        start, end = end, end + tensor_bytes(name, tensors)
        dtype = dtype_of(name, tensors)
        header[name] = {"dtype": dtype, "shape": size, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for offset in range(0, end, len(pattern)):
            file.write(pattern[: end - offset])


def write_checkpoint(model: Model, folder: Path) -> None:
    write_config(model, folder)
    shards = {f"model-{index}.safetensors": shard for index, shard in enumerate(shards_of(model))}
    files = {name: file for file, shard in shards.items() for name in shard}
    index = {"metadata": {"total_size": checkpoint_bytes(model)}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    pattern = small_random_values(model.precision.has_fp8_gemms)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: write_shard(folder / file, shards[file], pattern), shards))


def write_adapter(shape: Shape, folder: Path) -> None:
    """As PEFT would, for all projections of a Llama."""
    sizes = {name: size for name, size in layer_of(shape, shape.hidden).items() if len(size) == 2}
    tensors: Tensors = {}
    for index in range(shape.layers):
        for name, (rows, columns) in sizes.items():
            module = f"base_model.model.model.layers.{index}.{name}"
            tensors[f"{module}.lora_A.weight"] = (LORA_RANK, columns)
            tensors[f"{module}.lora_B.weight"] = (rows, LORA_RANK)
    targets = [name.partition(".")[2] for name in sizes]
    config = {
        "peft_type": "LORA",
        "r": LORA_RANK,
        "lora_alpha": LORA_RANK,
        "target_modules": targets,
    }
    folder.mkdir(exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(config))
    write_shard(folder / "adapter_model.safetensors", tensors, small_random_values())


def write_eagle_weights(drafter: Drafter, folder: Path) -> None:
    width = drafter.target.hidden
    layer = layer_of(drafter.target, 2 * width) | {"hidden_norm": (width,)}
    tensors = {f"midlayer.{name}.weight": size for name, size in layer.items()}
    tensors["fc.weight"] = (width, EAGLE_TAPS * width)
    tensors["norm.weight"] = (width,)
    tensors["lm_head.weight"] = (drafter.eagle_vocab, width)
    write_shard(folder / "model.safetensors", tensors, small_random_values())
