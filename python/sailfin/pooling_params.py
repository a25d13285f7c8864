"""How embeddings and scores are made."""

from dataclasses import dataclass

__all__ = ["PoolingParams"]


@dataclass(kw_only=True)
class PoolingParams:
    """The fields of the same names in the HTTP API. None takes the model's default."""

    dimensions: int | None = None
    use_activation: bool | None = None
    prompt_name: str | None = None
    instruction: str | None = None
