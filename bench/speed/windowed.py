"""Gemma 4 and gpt-oss, in which layers with a sliding window take turns with full ones."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from speed.floors import (
    Cost,
    Sequences,
    attention_cost,
    gemm_cost,
    layer_gemm_costs,
    moe_layer_costs,
)
from speed.model import Model
from speed.precision import BF16, MXFP4, Precision
from speed.processes import Command
from speed.shape import Experts, Shape

GEMMA_31B = Shape(
    layers=60, hidden=5376, intermediate=21504, vocab=262144, kv_heads=16, head_dim=256
)
GEMMA_26B = replace(
    GEMMA_31B, layers=30, hidden=2816, intermediate=2112, query_heads=16, kv_heads=8
)
GPT_OSS_20B = Shape(
    layers=24, hidden=2880, intermediate=2880, vocab=201088, query_heads=64, head_dim=64
)
GPT_OSS_120B = replace(GPT_OSS_20B, layers=36)


def window_cost(shape: Shape, group: Sequences, window: int) -> Cost:
    """As `attention_cost`, where a row sees `window` keys at most."""
    seen = replace(group, context=min(group.context, window + group.rows - 1))
    cut_rows = min(group.rows, max(seen.context - window, 0))
    # The keys that those rows miss form a triangle.
    missed = attention_cost(shape, [Sequences(group.count, cut_rows, cut_rows)])
    whole = attention_cost(shape, [seen])
    return Cost(whole.bytes, whole.flops - missed.flops)


@dataclass(frozen=True)
class Windowed(Model):
    """Every `period`th layer is full, and so is the last."""

    window: ClassVar[int]
    period: ClassVar[int]
    # What the model's authors advise.
    sampling: ClassVar[Command]

    def step_costs(self, group: Sequences) -> list[Cost]:
        shape, full_shape, rows = self.shape, self._full_shape, group.count * group.rows
        full_layers = self._layer_types.count("full_attention")
        sliding = [*layer_gemm_costs(shape, rows)[:2], window_cost(shape, group, self.window)]
        full = [*self._full_gemm_costs(rows), attention_cost(full_shape, [group])]
        return [
            *(cost.times(shape.layers - full_layers) for cost in sliding),
            *(cost.times(full_layers) for cost in full),
            *(cost.times(shape.layers) for cost in self._mlp_costs(rows)),
            gemm_cost(shape.vocab, shape.hidden, group.count),
        ]

    def config(self) -> dict[str, Any]:
        config = self.shape.config()
        del config["rope_scaling"], config["rope_theta"]
        return config | {"layer_types": self._layer_types, "sliding_window": self.window}

    @property
    def _layer_types(self) -> list[str]:
        count = self.shape.layers
        return [
            "sliding_attention" if number % self.period and number < count else "full_attention"
            for number in range(1, count + 1)
        ]

    @property
    def _full_shape(self) -> Shape:
        return self.shape

    def _full_gemm_costs(self, rows: int) -> list[Cost]:
        return layer_gemm_costs(self.shape, rows)[:2]

    def _mlp_costs(self, rows: int) -> list[Cost]:
        raise NotImplementedError

    def _expert_costs(self, shape: Shape, rows: int) -> list[Cost]:
        if not self.experts:
            return []
        chosen = self.experts.expected_chosen(rows)
        return moe_layer_costs(shape, self.experts, rows, self.precision, chosen)


@dataclass(frozen=True)
class Gemma4(Windowed):
    """`shape` has the heads of the sliding layers. Experts run beside the dense MLP."""

    window = 1024
    period = 6
    sampling: ClassVar[Command] = ["--temperature", 1.0, "--top-p", 0.95, "--top-k", 64]

    @property
    def name(self) -> str:
        return "gemma4"

    def config(self) -> dict[str, Any]:
        config = super().config()
        del config["hidden_act"]
        full_rope = {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}
        config |= {
            "architectures": ["Gemma4ForCausalLM"],
            "model_type": "gemma4_text",
            "hidden_activation": "gelu_pytorch_tanh",
            "rms_norm_eps": 1e-6,
            "tie_word_embeddings": True,
            "max_position_embeddings": 262144,
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
                "full_attention": full_rope,
            },
            "global_head_dim": self._full_shape.head_dim,
            "num_global_key_value_heads": self._full_shape.kv_heads,
            "attention_k_eq_v": True,
            "final_logit_softcapping": 30.0,
            "hidden_size_per_layer_input": 0,
        }
        if self.experts:
            config |= {
                "enable_moe_block": True,
                "num_experts": self.experts.count,
                "top_k_experts": self.experts.top_k,
                "moe_intermediate_size": self._expert_shape.intermediate,
            }
        return config

    @property
    def _full_shape(self) -> Shape:
        shape = self.shape
        return replace(shape, kv_heads=max(shape.kv_heads // 4, 1), head_dim=2 * shape.head_dim)

    @property
    def _expert_shape(self) -> Shape:
        return replace(self.shape, intermediate=self.shape.intermediate // 3)

    def _full_gemm_costs(self, rows: int) -> list[Cost]:
        """One projection gives both the keys and the values."""
        shape = self._full_shape
        return [
            gemm_cost(shape.query_width + shape.kv_width, shape.hidden, rows),
            gemm_cost(shape.hidden, shape.query_width, rows),
        ]

    def _mlp_costs(self, rows: int) -> list[Cost]:
        dense = layer_gemm_costs(self.shape, rows, BF16)[2:]
        return [*dense, *self._expert_costs(self._expert_shape, rows)]


@dataclass(frozen=True)
class GptOss(Windowed):
    """`precision` is that of the experts."""

    precision: Precision = MXFP4
    experts: Experts = Experts(32, 4)

    window = 128
    period = 2
    sampling: ClassVar[Command] = ["--temperature", 1.0]

    @property
    def name(self) -> str:
        return "gpt_oss"

    def config(self) -> dict[str, Any]:
        unquantized = ["model.layers.*.self_attn", "model.layers.*.mlp.router"]
        return super().config() | {
            "architectures": ["GptOssForCausalLM"],
            "model_type": "gpt_oss",
            "attention_bias": True,
            "num_local_experts": self.experts.count,
            "num_experts_per_tok": self.experts.top_k,
            "swiglu_limit": 7.0,
            "rope_theta": 150000.0,
            "rope_scaling": {
                "rope_type": "yarn",
                "factor": 32.0,
                "beta_fast": 32.0,
                "beta_slow": 1.0,
                "truncate": False,
                "original_max_position_embeddings": 4096,
            },
            "quantization_config": {
                "quant_method": "mxfp4",
                "modules_to_not_convert": [*unquantized, "model.embed_tokens", "lm_head"],
            },
        }

    def _mlp_costs(self, rows: int) -> list[Cost]:
        return self._expert_costs(self.shape, rows)
