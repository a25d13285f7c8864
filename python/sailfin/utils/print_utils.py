"""Is here because vLLM's scripts for embeddings import it."""

from collections.abc import Sequence

__all__ = ["print_embeddings"]

SHOWN_VALUES = 4


def print_embeddings(embeds: Sequence[float], prefix: str = "Embeddings") -> None:
    shown = [*map(str, embeds[:SHOWN_VALUES]), *(["..."] if len(embeds) > SHOWN_VALUES else [])]
    print(f"{prefix}: [{', '.join(shown)}] (size={len(embeds)})")
