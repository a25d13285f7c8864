"""Qwen3.5-35B-A3B: the hybrid's layers, with routed experts and a shared one."""

from dataclasses import dataclass, replace
from typing import Any

from speed.floors import Cost, Sequences, gemm_cost, layer_gemm_costs, moe_layer_costs
from speed.hybrid import LAYERS_PER_ATTENTION, Hybrid
from speed.precision import BF16, FP8_BLOCKS, FP8_STATIC, NVFP4, NVFP4_GROUP_SIZE
from speed.shape import Experts, Shape

FULL_SIZE = Shape(
    layers=40, hidden=2048, intermediate=512, vocab=248320, query_heads=16, kv_heads=2, head_dim=256
)
EXPERTS = Experts(256, 8)


@dataclass(frozen=True)
class HybridMoe(Hybrid):
    """In block FP8, or in NVIDIA's mixture: NVFP4 in the experts and the head, and else FP8."""

    experts: Experts = EXPERTS

    def config(self) -> dict[str, Any]:
        is_mixed = self.precision == NVFP4
        config = Hybrid.config(replace(self, precision=FP8_BLOCKS))
        config["quantization_config"]["modules_to_not_convert"] += [
            f"model.layers.{layer}.mlp.{gate}"
            for layer in range(self.shape.layers)
            for gate in ("gate", "shared_expert_gate")
        ]
        return config | {
            "architectures": ["Qwen3_5MoeForCausalLM"],
            "model_type": "qwen3_5_moe_text",
            "shared_expert_intermediate_size": self.shape.intermediate,
            **({"quantization_config": self._mixture()} if is_mixed else {}),
        }

    def step_costs(self, group: Sequences, sampled_rows: int = 1) -> list[Cost]:
        shape, rows, is_mixed = self.shape, group.count * group.rows, self.precision == NVFP4
        without_mlp = replace(
            self,
            shape=replace(shape, intermediate=0),
            precision=FP8_STATIC if is_mixed else self.precision,
        )
        *mixers, _ = Hybrid.step_costs(without_mlp, group)
        chosen = self.experts.expected_chosen(rows)
        mlp = [
            *layer_gemm_costs(shape, rows, self.precision)[2:],
            *moe_layer_costs(shape, self.experts, rows, self.precision, chosen),
        ]
        head_rows = group.count * sampled_rows
        head = gemm_cost(shape.vocab, shape.hidden, head_rows, NVFP4 if is_mixed else BF16)
        return [*mixers, *(cost.times(shape.layers) for cost in mlp), head]

    @property
    def _key_heads(self) -> int:
        return self.shape.query_heads

    def _mixture(self) -> dict[str, Any]:
        four_bits = {"quant_algo": "W4A16_NVFP4", "group_size": NVFP4_GROUP_SIZE}
        mlp = ["experts", *(f"shared_expert.{name}_proj" for name in ("gate", "up", "down"))]
        attention = [f"self_attn.{name}_proj" for name in "qkvo"]
        delta_net = [f"linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_z", "out_proj")]
        modules: dict[str, Any] = {"lm_head": four_bits}
        for layer in range(self.shape.layers):
            mixer = delta_net if (layer + 1) % LAYERS_PER_ATTENTION else attention
            modules |= {f"model.layers.{layer}.{name}": {"quant_algo": "FP8"} for name in mixer}
            modules |= {f"model.layers.{layer}.mlp.{name}": four_bits for name in mlp}
        return {
            "quant_method": "modelopt",
            "quant_algo": "MIXED_PRECISION",
            "ignore": ["mtp*"],
            "quantized_layers": modules,
        }
