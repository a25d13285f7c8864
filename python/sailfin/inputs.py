"""The forms of a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

__all__ = ["Conversation", "PromptType", "TextPrompt", "TokensPrompt"]


class _Optional(TypedDict, total=False):
    cache_salt: str
    multi_modal_data: Mapping[str, Any]


class TextPrompt(_Optional):
    prompt: str


class _Labelled(_Optional, total=False):
    prompt: str


class TokensPrompt(_Labelled):
    """A `prompt` beside the ids is only passed on to the result."""

    prompt_token_ids: list[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
Conversation: TypeAlias = Sequence[Mapping[str, Any]]
