"""LoRA adapters, under the names that vLLM has for them."""
