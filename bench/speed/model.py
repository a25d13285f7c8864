"""A model that both engines can load with dummy weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from speed.precision import BF16, QUANTIZATION_CONFIGS, Precision
from speed.shape import Shape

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


@dataclass(frozen=True)
class Model:
    shape: Shape
    precision: Precision = BF16
    family: Literal["llama", "qwen2"] = "llama"

    @property
    def name(self) -> str:
        return f"{self.family}-{self.precision.weights}-{self.precision.cache}"

    @property
    def flags(self) -> list[str]:
        """What its config cannot say."""
        return ["--kv-cache-dtype", "fp8"] if self.precision.cache == "fp8" else []

    def config(self) -> dict[str, Any]:
        config = self.shape.config()
        if self.family == "qwen2":
            del config["rope_scaling"]
            config |= QWEN2_SETTINGS
        if self.precision.weights in QUANTIZATION_CONFIGS:
            config["quantization_config"] = QUANTIZATION_CONFIGS[self.precision.weights]
        return config

    def write_config(self, folder: Path) -> Path:
        folder.mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config()))
        return folder
