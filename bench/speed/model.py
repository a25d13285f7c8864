"""A model that both engines can load with dummy weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from speed.drafter import Drafter
from speed.precision import BF16, QUANTIZATION_CONFIGS, Precision
from speed.processes import Command
from speed.shape import Experts, Shape

QWEN2_1_5B = Shape(
    layers=28, hidden=1536, intermediate=8960, vocab=151936, query_heads=12, kv_heads=2
)
# Where Qwen2-1.5B's config differs from a Llama's.
QWEN2_SETTINGS = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "torch_dtype": "float16",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": True,
    "max_position_embeddings": 32768,
    "rope_theta": 1000000.0,
    "use_sliding_window": False,
}

MIXTRAL_8X7B = Shape(vocab=32000)
MIXTRAL_SETTINGS = {
    "architectures": ["MixtralForCausalLM"],
    "model_type": "mixtral",
    "max_position_embeddings": 32768,
    "rope_theta": 1000000.0,
    "sliding_window": None,
}

QWEN3_30B_A3B = Shape(layers=48, hidden=2048, intermediate=768, vocab=151936, kv_heads=4)
QWEN3_MOE_SETTINGS = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000.0,
    "use_sliding_window": False,
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
}

FAMILY_SETTINGS = {
    "qwen2": QWEN2_SETTINGS,
    "mixtral": MIXTRAL_SETTINGS,
    "qwen3_moe": QWEN3_MOE_SETTINGS,
}


class Servable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def flags(self) -> Command:
        """What its config cannot say."""

    def config(self) -> dict[str, Any]: ...


def write_config(model: Servable | Drafter, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(model.config()))
    return folder


@dataclass(frozen=True)
class PrefixCache:
    """A server's. Without `device_bytes` it takes the memory that the weights leave."""

    device_bytes: int | None = None
    host_bytes: int = 0
    # A server refuses to start unless its cache holds one sequence of this length.
    max_model_len: int | None = None
    # vLLM wants room for the recurrent states of this many.
    max_num_seqs: int | None = None


@dataclass(frozen=True)
class Model:
    shape: Shape
    precision: Precision = BF16
    family: Literal["llama", "qwen2", "mixtral", "qwen3_moe"] = "llama"
    experts: Experts | None = None
    drafter: Drafter | None = None
    prefix_cache: PrefixCache | None = None

    @property
    def name(self) -> str:
        name = f"{self.family}-{self.precision.weights}-{self.precision.cache}"
        return f"{name}-{self.drafter.name}" if self.drafter else name

    @property
    def flags(self) -> Command:
        return ["--kv-cache-dtype", "fp8"] if self.precision.cache == "fp8" else []

    def config(self) -> dict[str, Any]:
        config = self.shape.config()
        if self.family != "llama":
            del config["rope_scaling"]
            config |= FAMILY_SETTINGS[self.family]
        if self.experts:
            config["num_experts_per_tok"] = self.experts.top_k
            if self.family == "mixtral":
                config["num_local_experts"] = self.experts.count
            else:
                config["num_experts"] = self.experts.count
                config["moe_intermediate_size"] = self.shape.intermediate
        if self.precision.weights in QUANTIZATION_CONFIGS:
            config["quantization_config"] = self._quantization_config()
        return config

    def _quantization_config(self) -> dict[str, Any]:
        config = QUANTIZATION_CONFIGS[self.precision.weights]
        if self.family != "mixtral" or "ignored_layers" not in config:
            return config
        routers = [
            f"model.layers.{index}.block_sparse_moe.gate" for index in range(self.shape.layers)
        ]
        return {**config, "ignored_layers": config["ignored_layers"] + routers}
