"""Drafters with random weights, whose acceptance is pinned."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from speed.floors import Cost, Sequences, attention_cost, gemm_cost, layer_gemm_costs, step_costs
from speed.shape import Shape

EAGLE_TAPS = 3
EAGLE_VOCAB = 32000


@dataclass(frozen=True)
class Drafter:
    target: Shape
    method: Literal["ngram", "eagle3"]
    drafts: int
    # Tokens a step, the target's own included.
    pinned_length: float

    @property
    def name(self) -> str:
        return f"{self.method}-{self.drafts}-{self.pinned_length:g}"

    @property
    def has_weights(self) -> bool:
        return self.method != "ngram"

    def speculative_config(self, folder: Path | None) -> dict[str, Any]:
        return {
            "method": self.method,
            **({"model": str(folder)} if folder else {}),
            "num_speculative_tokens": self.drafts,
            "rejection_sample_method": "synthetic",
            "synthetic_acceptance_length": self.pinned_length,
        }

    def config(self) -> dict[str, Any]:
        return replace(self.target, layers=1).config() | {
            "architectures": ["LlamaForCausalLMEagle3"],
            "draft_vocab_size": self._eagle_vocab,
        }

    def token_costs(self, count: int, context: int) -> list[Cost]:
        """A step of that many sequences, with the drafter in 16 bits, over the tokens it gives."""
        shape = self.target
        block = Sequences(count, context, self.drafts + 1)
        *layers, _ = step_costs(shape, [block])
        costs = [*layers, gemm_cost(shape.vocab, shape.hidden, count * block.rows)]
        if self.method == "eagle3":
            costs += self._eagle_costs(block)
        return [cost.times(1 / self.pinned_length) for cost in costs]

    @property
    def _eagle_vocab(self) -> int:
        return min(EAGLE_VOCAB, self.target.vocab)

    def _eagle_costs(self, block: Sequences) -> list[Cost]:
        shape, count = self.target, block.count
        one_draft = [
            *layer_gemm_costs(shape, count),
            # Its QKV also reads the embedding.
            gemm_cost(*shape.layer_matrices()["qkv"], count),
            attention_cost(shape, [replace(block, rows=1)]),
            gemm_cost(self._eagle_vocab, shape.hidden, count),
        ]
        taps = gemm_cost(shape.hidden, EAGLE_TAPS * shape.hidden, count)
        return [taps, *(cost.times(self.drafts) for cost in one_draft)]
