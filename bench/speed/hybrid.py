"""Qwen3.5-27B in block FP8: three layers in four are Gated DeltaNet."""

from dataclasses import dataclass
from typing import Any

from speed.floors import Cost, Sequences, attention_cost, gemm_cost, layer_gemm_costs
from speed.model import Model
from speed.precision import FP8_BLOCKS, Precision
from speed.shape import Shape

FULL_SIZE = Shape(
    layers=64,
    hidden=5120,
    intermediate=17408,
    vocab=248320,
    query_heads=24,
    kv_heads=4,
    head_dim=256,
)
LAYERS_PER_ATTENTION = 4
FLOAT32_BYTES = 4
# For each value of a state: S^T k, the update and S^T q.
STATE_FLOPS = 6


@dataclass(frozen=True)
class Hybrid(Model):
    """The heads of its linear layers follow from those of `shape`, as in the 27B."""

    precision: Precision = FP8_BLOCKS

    @property
    def name(self) -> str:
        return f"qwen3_5-{self.drafter.name}" if self.drafter else "qwen3_5"

    def config(self) -> dict[str, Any]:
        config = super().config()
        del config["rope_scaling"]
        gates = [
            f"model.layers.{layer}.linear_attn.in_proj_{gate}"
            for layer in range(self.shape.layers)
            for gate in "ab"
        ]
        return config | {
            "architectures": ["Qwen3_5ForCausalLM"],
            "model_type": "qwen3_5_text",
            "max_position_embeddings": 262144,
            "rope_theta": 1e7,
            "rms_norm_eps": 1e-6,
            "partial_rotary_factor": 0.25,
            "full_attention_interval": LAYERS_PER_ATTENTION,
            "linear_num_key_heads": self._key_heads,
            "linear_num_value_heads": self._value_heads,
            "linear_key_head_dim": self._linear_dim,
            "linear_value_head_dim": self._linear_dim,
            # As released. Without it, vLLM keeps its states in 16 bits.
            "mamba_ssm_dtype": "float32",
            "mtp_num_hidden_layers": 1,
            "quantization_config": config["quantization_config"]
            | {"modules_to_not_convert": ["lm_head", "mtp.fc", *gates]},
        }

    def step_costs(self, group: Sequences, sampled_rows: int = 1) -> list[Cost]:
        """A state is read, but counts as not written: a step can put that off."""
        shape, rows = self.shape, group.count * group.rows
        values = self._value_heads * self._linear_dim
        state = values * self._linear_dim
        linear = [
            self._gemm(2 * (self._key_heads * self._linear_dim + values), shape.hidden, rows),
            gemm_cost(2 * self._value_heads, shape.hidden, rows),
            Cost(FLOAT32_BYTES * state * group.count, STATE_FLOPS * state * rows),
            self._gemm(shape.hidden, values, rows),
            *layer_gemm_costs(shape, rows, self.precision)[2:],
        ]
        full_layers = shape.layers // LAYERS_PER_ATTENTION
        return [
            *(cost.times(full_layers) for cost in self._full_layer_costs(group)),
            *(cost.times(shape.layers - full_layers) for cost in linear),
            gemm_cost(shape.vocab, shape.hidden, group.count * sampled_rows),
        ]

    def token_costs(self, count: int, context: int) -> list[Cost]:
        """A step with the MTP head as it is stored, over the tokens that it gives."""
        assert self.drafter
        shape, drafts = self.shape, self.drafter.drafts
        one_draft = [
            gemm_cost(shape.hidden, 2 * shape.hidden, count),
            *self._full_layer_costs(Sequences(count, context)),
            gemm_cost(shape.vocab, shape.hidden, count),
        ]
        costs = self.step_costs(Sequences(count, context, drafts + 1), drafts + 1)
        costs += [cost.times(drafts) for cost in one_draft]
        return [cost.times(1 / self.drafter.pinned_length) for cost in costs]

    @property
    def _key_heads(self) -> int:
        return min(4 * self.shape.kv_heads, self._value_heads)

    @property
    def _value_heads(self) -> int:
        return 2 * self.shape.query_heads

    @property
    def _linear_dim(self) -> int:
        return self.shape.head_dim // 2

    def _gemm(self, height: int, width: int, rows: int) -> Cost:
        return gemm_cost(height, width, rows, self.precision)

    def _full_layer_costs(self, group: Sequences) -> list[Cost]:
        shape, rows = self.shape, group.count * group.rows
        return [
            *layer_gemm_costs(shape, rows, self.precision),
            # The gates of attention's output.
            self._gemm(shape.query_width, shape.hidden, rows),
            attention_cost(shape, [group]),
        ]
