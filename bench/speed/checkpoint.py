"""Writes safetensors folders of random weights quickly."""

import json
import math
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from speed.drafter import EAGLE_TAPS, Drafter
from speed.model import Model, write_config
from speed.shape import BFLOAT16_BYTES, Shape

Tensors = dict[str, tuple[int, ...]]

PATTERN_BYTES = 1 << 22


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


def shards_of(shape: Shape) -> list[Tensors]:
    table = (shape.vocab, shape.hidden)
    layer = layer_of(shape, shape.hidden)
    return [
        {"model.embed_tokens.weight": table},
        {"model.norm.weight": (shape.hidden,), "lm_head.weight": table},
        *(
            {f"model.layers.{index}.{name}.weight": size for name, size in layer.items()}
            for index in range(shape.layers)
        ),
    ]


def tensor_bytes(size: tuple[int, ...]) -> int:
    return BFLOAT16_BYTES * math.prod(size)


def checkpoint_bytes(shape: Shape) -> int:
    return sum(tensor_bytes(size) for shard in shards_of(shape) for size in shard.values())


def small_random_values() -> memoryview:
    pattern = bytearray(random.Random(0).randbytes(PATTERN_BYTES))
    # The high byte keeps its sign, and gets an exponent near 2^-7.
    pattern[1::2] = pattern[1::2].translate(bytes(byte & 0x80 | 0x3C for byte in range(256)))
    return memoryview(pattern)


def write_shard(path: Path, tensors: Tensors, pattern: memoryview) -> None:
    header, end = {}, 0
    for name, size in tensors.items():
        start, end = end, end + tensor_bytes(size)
        header[name] = {"dtype": "BF16", "shape": size, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for offset in range(0, end, len(pattern)):
            file.write(pattern[: end - offset])


def write_checkpoint(shape: Shape, folder: Path) -> None:
    write_config(Model(shape), folder)
    shards = {f"model-{index}.safetensors": shard for index, shard in enumerate(shards_of(shape))}
    files = {name: file for file, shard in shards.items() for name in shard}
    index = {"metadata": {"total_size": checkpoint_bytes(shape)}, "weight_map": files}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    pattern = small_random_values()
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda file: write_shard(folder / file, shards[file], pattern), shards))


def write_eagle_weights(drafter: Drafter, folder: Path) -> None:
    width = drafter.target.hidden
    layer = layer_of(drafter.target, 2 * width) | {"hidden_norm": (width,)}
    tensors = {f"midlayer.{name}.weight": size for name, size in layer.items()}
    tensors["fc.weight"] = (width, EAGLE_TAPS * width)
    tensors["norm.weight"] = (width,)
    tensors["lm_head.weight"] = (drafter.eagle_vocab, width)
    write_shard(folder / "model.safetensors", tensors, small_random_values())
