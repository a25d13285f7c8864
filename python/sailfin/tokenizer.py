"""A model's tokenizer and chat template, with the names that transformers gives them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from sailfin._model import Model
from sailfin._request import is_token
from sailfin.inputs import Conversation

__all__ = ["Tokenizer"]

# Arguments of transformers' apply_chat_template, which would pass for variables of the template.
_UNSUPPORTED = (
    "padding",
    "truncation",
    "max_length",
    "return_tensors",
    "return_dict",
    "return_assistant_tokens_mask",
    "tokenizer_kwargs",
)


class Tokenizer:
    """From `LLM.get_tokenizer`. It works until that LLM is closed."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @property
    def chat_template(self) -> str | None:
        return self._model.tokenizer_config.get("chat_template")

    @property
    def bos_token(self) -> str | None:
        return self._model.tokenizer_config.get("bos_token")

    @property
    def eos_token(self) -> str | None:
        return self._model.tokenizer_config.get("eos_token")

    @property
    def bos_token_id(self) -> int | None:
        return self._id_of(self.bos_token)

    @property
    def eos_token_id(self) -> int | None:
        return self._id_of(self.eos_token)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._model.call("tokenize", text=text, add_special_tokens=add_special_tokens))

    def decode(self, token_ids: int | Sequence[int], skip_special_tokens: bool = False) -> str:
        ids = [token_ids] if is_token(token_ids) else token_ids
        return str(
            self._model.call("detokenize", token_ids=ids, skip_special_tokens=skip_special_tokens)
        )

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[True] = True, **kwargs: Any
    ) -> list[int]: ...

    @overload
    def apply_chat_template(
        self, conversation: Conversation, *, tokenize: Literal[False], **kwargs: Any
    ) -> str: ...

    def apply_chat_template(
        self,
        conversation: Conversation,
        *,
        tokenize: bool = True,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        **kwargs: Any,
    ) -> str | list[int]:
        """Renders one conversation. Further keywords are variables of the template."""
        for name in _UNSUPPORTED:
            if kwargs.get(name):
                raise TypeError(f"apply_chat_template has no {name}; use transformers' tokenizer")
        (prompt,) = self._model.render(
            [conversation],
            tools,
            kwargs,
            chat_template=chat_template,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
        )
        text = prompt["prompt"]
        return self.encode(text, add_special_tokens=False) if tokenize else text

    def _id_of(self, token: str | None) -> int | None:
        ids = self.encode(token, add_special_tokens=False) if token else []
        return ids[0] if len(ids) == 1 else None
