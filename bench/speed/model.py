"""A model that both engines can load with dummy weights."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from speed.drafter import Drafter
from speed.floors import Cost, Sequences, step_costs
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

QWEN3_1_7B = Shape(layers=28, hidden=2048, intermediate=6144, vocab=151936, query_heads=16)
QWEN3_32B = Shape(layers=64, hidden=5120, intermediate=25600, vocab=151936, query_heads=64)
QWEN3_SETTINGS = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 40960,
    "rope_theta": 1000000.0,
    "use_sliding_window": False,
}

QWEN3_30B_A3B = Shape(layers=48, hidden=2048, intermediate=768, vocab=151936, kv_heads=4)
QWEN3_MOE_SETTINGS = {
    **QWEN3_SETTINGS,
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "decoder_sparse_step": 1,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
}

FAMILY_SETTINGS = {
    "qwen2": QWEN2_SETTINGS,
    "mixtral": MIXTRAL_SETTINGS,
    "qwen3": QWEN3_SETTINGS,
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


def add_tokenizer(source: str, folder: Path) -> None:
    """From a folder or the hub. The model's vocabulary grows to hold its ids."""
    patterns = ["tokenizer.json", "tokenizer_config.json", "chat_template.*"]
    if not Path(source).is_dir():
        from huggingface_hub import snapshot_download

        source = snapshot_download(source, allow_patterns=patterns)
    for pattern in patterns:
        for path in Path(source).glob(pattern):
            shutil.copyfile(path, folder / path.name)
    tokenizer = json.loads(Path(source, "tokenizer.json").read_text("utf-8"))
    ids = [*tokenizer["model"]["vocab"].values(), *(t["id"] for t in tokenizer["added_tokens"])]
    config = json.loads((folder / "config.json").read_text())
    config["vocab_size"] = max(config["vocab_size"], max(ids) + 1)
    # The config's own would be some letter here.
    config["eos_token_id"] = max(ids)
    (folder / "config.json").write_text(json.dumps(config))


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
    family: Literal["llama", "qwen2", "mixtral", "qwen3", "qwen3_moe"] = "llama"
    experts: Experts | None = None
    drafter: Drafter | None = None
    prefix_cache: PrefixCache | None = None
    # It gets the tokenizer and the chat template of --tokenizer.
    has_tokenizer: bool = False
    # A server has so many LoRA adapters, of all its projections.
    adapters: int = 0

    @property
    def adapter_names(self) -> list[str]:
        return [f"adapter-{index}" for index in range(self.adapters)]

    @property
    def name(self) -> str:
        name = f"{self.family}-{self.precision.weights}-{self.precision.cache}"
        return f"{name}-{self.drafter.name}" if self.drafter else name

    @property
    def flags(self) -> Command:
        return ["--kv-cache-dtype", "fp8"] if self.precision.cache == "fp8" else []

    @property
    def takes_text(self) -> bool:
        """Whether a peer needs its tokenizer."""
        return False

    def write_files(self, folder: Path) -> None:
        """Those that it has beside its config."""

    def step_costs(self, group: Sequences) -> list[Cost]:
        return step_costs(self.shape, [group], self.precision, self.experts)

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
