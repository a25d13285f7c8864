"""vLLM's module of this name prints embeddings."""

raise ImportError("Sailfin has no embeddings or other pooling models, so it has no print_utils")
