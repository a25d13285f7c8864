"""The model that the rows run."""

from dataclasses import dataclass
from typing import Any

BFLOAT16_BYTES = 2


@dataclass(frozen=True)
class Experts:
    """They take the place of a Shape's MLP, and each is as large as that."""

    count: int
    top_k: int

    def expected_chosen(self, tokens: int) -> float:
        """How many get a token, if routing is uniform."""
        return self.count * (1 - (1 - self.top_k / self.count) ** tokens)


@dataclass(frozen=True)
class Shape:
    """A Llama in bfloat16. The defaults are Llama-3.1-8B's, and the names are op_bench's."""

    layers: int = 32
    hidden: int = 4096
    intermediate: int = 14336
    vocab: int = 128256
    query_heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128

    @property
    def query_width(self) -> int:
        return self.query_heads * self.head_dim

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_dim

    def layer_matrices(self) -> dict[str, tuple[int, int]]:
        """The rows and columns of a layer's four GEMMs."""
        return {
            "qkv": (self.query_width + 2 * self.kv_width, self.hidden),
            "o": (self.hidden, self.query_width),
            "gate_up": (2 * self.intermediate, self.hidden),
            "down": (self.hidden, self.intermediate),
        }

    def config(self) -> dict[str, Any]:
        return {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "torch_dtype": "bfloat16",
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "vocab_size": self.vocab,
            "num_attention_heads": self.query_heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_dim,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": False,
            "bos_token_id": 0,
            "eos_token_id": 1,
            "max_position_embeddings": 131072,
            "rope_theta": 500000.0,
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 8192,
            },
        }
