"""The scores of tokens."""

from dataclasses import dataclass

__all__ = ["Logprob"]


@dataclass
class Logprob:
    """The model's own log-probability of a token, before penalties and temperature.

    `rank` counts from 1, and is None for a token that is not among the likeliest asked for.
    """

    logprob: float
    rank: int | None = None
    decoded_token: str | None = None
