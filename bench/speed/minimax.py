"""MiniMax-M3 in MXFP8 with fewer layers, as ATOM's launch line serves it."""

import json
from dataclasses import dataclass, replace
from typing import Any

from speed.floors import Cost, Sequences, attention_cost, gemm_cost
from speed.precision import FP8_WITH_CACHE
from speed.processes import Command
from speed.shape import BFLOAT16_BYTES, Experts, Shape

FULL_SIZE = Shape(
    layers=8, hidden=6144, intermediate=3072, vocab=200064, query_heads=64, kv_heads=4
)
RELEASED_LAYERS = 60
EXPERTS = Experts(128, 4)
DENSE_LAYERS = 3
# How many times as wide a dense layer's MLP is as an expert.
DENSE_WIDTH = 4
BLOCKS, BLOCK_SIZE = 16, 128
LAYERS_PER_INDEXER = 4

UNQUANTIZED = ["lm_head", "model.embed_tokens"]
ONLINE_QUANTIZATION = {
    "global_quant_config": "ptpc_fp8",
    "exclude_layer": [*UNQUANTIZED, "*.gate.*", "*.block_sparse_moe.experts*"],
}
INDEX_SHARING = {"use_index_cache": True, "index_topk_freq": LAYERS_PER_INDEXER}


@dataclass(frozen=True)
class MiniMax:
    """`shape.intermediate` is that of one expert."""

    shape: Shape = FULL_SIZE

    @property
    def name(self) -> str:
        return f"minimax-{self.shape.layers}"

    @property
    def flags(self) -> Command:
        return [
            *("--block-size", BLOCK_SIZE, "--max-model-len", 32768, "--max-num-seqs", 256),
            *("--no-enable-prefix-caching", "--kv-cache-dtype", "fp8"),
            *("--hf-overrides", json.dumps(INDEX_SHARING)),
            *("--online-quant-config", json.dumps(ONLINE_QUANTIZATION)),
        ]

    def with_layers(self, layers: int) -> "MiniMax":
        return MiniMax(replace(self.shape, layers=layers))

    def config(self) -> dict[str, Any]:
        shape = self.shape
        is_sparse = [int(layer >= DENSE_LAYERS) for layer in range(shape.layers)]
        routers = [
            f"language_model.model.layers.{layer}.block_sparse_moe.gate"
            for layer in range(DENSE_LAYERS, shape.layers)
        ]
        text = {
            "hidden_size": shape.hidden,
            "intermediate_size": shape.intermediate,
            "shared_intermediate_size": shape.intermediate,
            "dense_intermediate_size": DENSE_WIDTH * shape.intermediate,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.query_heads,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_dim,
            "vocab_size": shape.vocab,
            "max_position_embeddings": 1048576,
            "rms_norm_eps": 1e-6,
            "use_gemma_norm": True,
            "use_qk_norm": True,
            "rope_theta": 5000000,
            "rotary_dim": shape.head_dim // 2,
            "partial_rotary_factor": 0.5,
            "hidden_act": "swigluoai",
            "swiglu_alpha": 1.702,
            "swiglu_limit": 7.0,
            "tie_word_embeddings": False,
            "num_local_experts": EXPERTS.count,
            "num_experts_per_tok": EXPERTS.top_k,
            "n_shared_experts": 1,
            "scoring_func": "sigmoid",
            "use_routing_bias": True,
            "routed_scaling_factor": 2.0,
            "moe_layer_freq": is_sparse,
            "sparse_attention_config": {
                "use_sparse_attention": True,
                "sparse_index_dim": shape.head_dim,
                "sparse_num_index_heads": shape.kv_heads,
                "sparse_topk_blocks": BLOCKS,
                "sparse_block_size": BLOCK_SIZE,
                "sparse_score_type": "max",
                "sparse_init_block": 0,
                "sparse_local_block": 1,
                "sparse_attention_freq": is_sparse,
                "sparse_disable_index_value": is_sparse,
            },
        }
        return {
            "architectures": ["MiniMaxM3SparseForConditionalGeneration"],
            "model_type": "minimax_m3_vl",
            "torch_dtype": "bfloat16",
            "text_config": text,
            "quantization_config": {
                "quant_method": "mxfp8",
                "activation_scheme": "dynamic",
                "weight_block_size": [1, 32],
                "ignored_layers": [*UNQUANTIZED, *routers],
            },
        }

    def prefill_costs(self, prompts: int, length: int) -> list[Cost]:
        """MXFP8 is priced as FP8. The last layer ends at its attention for all but sampled rows."""
        costs = [gemm_cost(self.shape.vocab, self.shape.hidden, prompts)]
        for layer in range(self.shape.layers):
            rows = prompts if layer == self.shape.layers - 1 else prompts * length
            costs += self._attention_costs(layer, prompts, length)
            costs += self._later_costs(layer, rows)
        return costs

    def _attention_costs(self, layer: int, prompts: int, length: int) -> list[Cost]:
        shape = self.shape
        dense = attention_cost(shape, [Sequences(prompts, length, length)], FP8_WITH_CACHE)
        height = shape.query_width + 2 * shape.kv_width
        costs = [dense]
        if layer >= DENSE_LAYERS:
            most = (BLOCKS - 1) * BLOCK_SIZE
            keys = sum(min(at + 1, most + at % BLOCK_SIZE + 1) for at in range(length))
            costs = [replace(dense, flops=4 * shape.query_width * prompts * keys)]
        if layer >= DENSE_LAYERS and (layer - DENSE_LAYERS) % LAYERS_PER_INDEXER == 0:
            height += shape.kv_width + shape.head_dim
            index_bytes = BFLOAT16_BYTES * shape.head_dim * prompts * length
            costs.append(Cost(index_bytes, dense.flops * shape.kv_width / shape.query_width / 2))
        return [gemm_cost(height, shape.hidden, prompts * length, FP8_WITH_CACHE), *costs]

    def _later_costs(self, layer: int, rows: int) -> list[Cost]:
        hidden, width = self.shape.hidden, self.shape.intermediate
        output = gemm_cost(hidden, self.shape.query_width, rows, FP8_WITH_CACHE)
        if layer < DENSE_LAYERS:
            return [output, gemm_cost(3 * DENSE_WIDTH * width, hidden, rows, FP8_WITH_CACHE)]
        routed = gemm_cost(3 * width, hidden, rows * EXPERTS.top_k, FP8_WITH_CACHE)
        return [
            output,
            gemm_cost(EXPERTS.count, hidden, rows),
            gemm_cost(3 * width, hidden, rows, FP8_WITH_CACHE),
            replace(routed, bytes=routed.bytes * EXPERTS.expected_chosen(rows)),
        ]
