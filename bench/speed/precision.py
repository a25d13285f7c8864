"""How a model keeps its layers' weights and its KV cache. The embeddings and head have 16 bits."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from speed.shape import BFLOAT16_BYTES

GROUP_SIZE = 128
ROW_SCALE_BYTES = 4
NVFP4_GROUP_SIZE = 16
MXFP4_GROUP_SIZE = 32

QUANTIZATION_CONFIGS: dict[str, dict[str, Any]] = {
    "w4": {
        "quant_method": "gptq",
        "bits": 4,
        "group_size": GROUP_SIZE,
        "desc_act": False,
        "sym": True,
        # Without a list, vLLM looks for weight files, and so quantizes no dummy layer.
        "modules_in_block_to_quantize": [
            ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            ["self_attn.o_proj"],
            ["mlp.gate_proj", "mlp.up_proj"],
            ["mlp.down_proj"],
        ],
    },
    "awq": {
        "quant_method": "awq",
        "bits": 4,
        "group_size": GROUP_SIZE,
        "zero_point": True,
        "version": "gemm",
    },
    "fp8": {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {
            "group_0": {
                "targets": ["Linear"],
                "weights": {"type": "float", "num_bits": 8, "strategy": "channel"},
                "input_activations": {
                    "type": "float",
                    "num_bits": 8,
                    "strategy": "token",
                    "dynamic": True,
                },
            }
        },
    },
    "fp8_block": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "weight_block_size": [GROUP_SIZE, GROUP_SIZE],
    },
    "fp8_static": {
        "quant_method": "fp8",
        "activation_scheme": "static",
        "ignored_layers": ["lm_head"],
    },
}


@dataclass(frozen=True)
class Precision:
    """The names are op_bench's, but for awq, which is its w4_zeros."""

    weights: Literal[
        "bf16", "w4", "w4_channel", "awq", "nvfp4", "mxfp4", "fp8", "fp8_block", "fp8_static"
    ] = "bf16"
    cache: Literal["bf16", "fp8"] = "bf16"

    @property
    def has_fp8_gemms(self) -> bool:
        return self.weights.startswith("fp8")

    @property
    def cache_value_bytes(self) -> int:
        return 1 if self.cache == "fp8" else BFLOAT16_BYTES

    def weight_bytes(self, rows: int, columns: int) -> float:
        """With its scales."""
        row_bytes = {
            "bf16": BFLOAT16_BYTES * columns,
            "w4": columns / 2 + BFLOAT16_BYTES * math.ceil(columns / GROUP_SIZE),
            "w4_channel": columns / 2 + BFLOAT16_BYTES,
            "awq": columns / 2 + (BFLOAT16_BYTES + 0.5) * math.ceil(columns / GROUP_SIZE),
            "nvfp4": columns / 2 + columns / NVFP4_GROUP_SIZE,
            "mxfp4": columns / 2 + columns / MXFP4_GROUP_SIZE,
            "fp8": columns + ROW_SCALE_BYTES,
            "fp8_block": columns * (1 + ROW_SCALE_BYTES / GROUP_SIZE**2),
            "fp8_static": columns,
        }
        return rows * row_bytes[self.weights]


BF16 = Precision()
W4A16 = Precision("w4")
W4A16_BY_CHANNEL = Precision("w4_channel")
AWQ = Precision("awq")
NVFP4 = Precision("nvfp4")
MXFP4 = Precision("mxfp4")
FP8 = Precision("fp8")
FP8_BLOCKS = Precision("fp8_block")
FP8_STATIC = Precision("fp8_static")
FP8_CACHE = Precision(cache="fp8")
FP8_WITH_CACHE = Precision("fp8", "fp8")
