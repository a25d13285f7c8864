"""Drafters with random weights, whose acceptance is pinned."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from speed.floors import Cost, Sequences, attention_cost, gemm_cost, layer_gemm_costs, step_costs
from speed.shape import Shape

EAGLE_TAPS = 3
EAGLE_VOCAB = 32000
DFLASH_LAYERS = 5
DFLASH2_SETTINGS = {
    "conv_kernel_size": 2,
    "conv_group_size": 16,
    "selector_rank": 256,
    "selector_top_k": 16,
}


@dataclass(frozen=True)
class Drafter:
    target: Shape
    method: Literal["ngram", "mtp", "eagle3", "dflash"]
    drafts: int
    # Tokens a step, the target's own included.
    pinned_length: float

    @property
    def name(self) -> str:
        return f"{self.method}-{self.drafts}-{self.pinned_length:g}"

    @property
    def has_weights(self) -> bool:
        """In a folder of its own."""
        return self.method not in ("ngram", "mtp")

    def speculative_config(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "num_speculative_tokens": self.drafts,
            "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": self.pinned_length,
        }

    def config(self) -> dict[str, Any]:
        if self.method == "eagle3":
            return replace(self.target, layers=1).config() | {
                "architectures": ["LlamaForCausalLMEagle3"],
                "draft_vocab_size": self.eagle_vocab,
            }
        # The taps are spread evenly from the second layer to the third from the end.
        span = max(self.target.layers - 4, 0) / (DFLASH_LAYERS - 1)
        return replace(self.target, layers=DFLASH_LAYERS).config() | {
            "architectures": ["DFlash2DraftModel"],
            "model_type": "qwen3",
            "num_target_layers": self.target.layers,
            "dflash_config": {
                "block_size": self.drafts + 1,
                "mask_token_id": self.target.vocab - 1,
                "target_layer_ids": [round(1 + span * tap) for tap in range(DFLASH_LAYERS)],
                **DFLASH2_SETTINGS,
            },
        }

    def token_costs(self, count: int, context: int) -> list[Cost]:
        """A step of that many sequences, with the drafter as stored, over the tokens it gives."""
        shape = self.target
        block = Sequences(count, context, self.drafts + 1)
        *layers, _ = step_costs(shape, [block])
        costs = [*layers, gemm_cost(shape.vocab, shape.hidden, count * block.rows)]
        if self.method == "eagle3":
            costs += self._eagle_costs(block)
        elif self.method == "dflash":
            costs += self._dflash_costs(block)
        return [cost.times(1 / self.pinned_length) for cost in costs]

    @property
    def eagle_vocab(self) -> int:
        return min(EAGLE_VOCAB, self.target.vocab)

    def _eagle_costs(self, block: Sequences) -> list[Cost]:
        shape, count = self.target, block.count
        one_draft = [
            *layer_gemm_costs(shape, count),
            # Its QKV also reads the embedding.
            gemm_cost(*shape.layer_matrices()["qkv"], count),
            attention_cost(shape, [replace(block, rows=1)]),
            gemm_cost(self.eagle_vocab, shape.hidden, count),
        ]
        taps = gemm_cost(shape.hidden, EAGLE_TAPS * shape.hidden, count)
        return [taps, *(cost.times(self.drafts) for cost in one_draft)]

    def _dflash_costs(self, block: Sequences) -> list[Cost]:
        shape, rows = self.target, block.count * block.rows
        # Two convolutions, each with a kernel for two sides.
        kernels = 4 * DFLASH2_SETTINGS["conv_kernel_size"]
        groups = shape.hidden // DFLASH2_SETTINGS["conv_group_size"]
        layer = [
            *layer_gemm_costs(shape, rows),
            gemm_cost(kernels * groups, shape.hidden, rows),
            attention_cost(shape, [block]),
        ]
        return [
            gemm_cost(shape.hidden, DFLASH_LAYERS * shape.hidden, block.count),
            *(cost.times(DFLASH_LAYERS) for cost in layer),
            gemm_cost(shape.vocab, shape.hidden, block.count * self.drafts),
        ]
