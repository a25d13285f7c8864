"""Turns a prompt into the body of a completion, and the library's outputs into results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from sailfin._images import urls_in
from sailfin.logprobs import Logprob
from sailfin.lora.request import LoRARequest
from sailfin.outputs import CompletionOutput, RequestOutput
from sailfin.sampling_params import SamplingParams, StructuredOutputsParams

PROMPT_KEYS = ("prompt", "prompt_token_ids", "cache_salt", "multi_modal_data")
TOKENIZATION_KEYS = ("add_special_tokens", "truncate_prompt_tokens", "truncation_side")


class Request:
    def __init__(
        self,
        prompt: object,
        params: SamplingParams,
        tokenization: Mapping[str, object],
        priority: int = 0,
        lora: LoRARequest | None = None,
    ) -> None:
        parts = parts_of(prompt)
        check_keys("a prompt", parts, PROMPT_KEYS)
        check_keys("tokenization_kwargs", tokenization, TOKENIZATION_KEYS)
        self.text: str | None = parts.get("prompt")
        self.tokens: list[int] = []
        self.lora = lora
        self.body: dict[str, Any] = {
            **_fields_of(params),
            **tokenization,
            "prompt": content_of(parts),
            "cache_salt": parts.get("cache_salt"),
            "priority": priority,
            "images": urls_in(parts.get("multi_modal_data")),
        }
        self.choices: int = self.body["n"] or 1
        self._sums: dict[int, float] = {}

    def completion(self, output: Mapping[str, Any]) -> CompletionOutput:
        choice = output["choice"]
        logprobs = None
        if self.body["logprobs"] is not None:
            logprobs = self._logprobs_of(
                output["logprobs"], ranks=not self.body["logprob_token_ids"]
            )
            pairs = zip(logprobs, output["tokens"], strict=True)
            gain = sum(position[token].logprob for position, token in pairs)
            self._sums[choice] = self._sums.get(choice, 0.0) + gain
        return CompletionOutput(
            index=choice,
            text=output["text"] if self.body["detokenize"] else "",
            token_ids=output["tokens"],
            cumulative_logprob=self._sums.get(choice),
            logprobs=logprobs,
            finish_reason=output.get("finish_reason"),
            stop_reason=output.get("stop_reason"),
        )

    def result(self, request_id: str, outputs: Sequence[Mapping[str, Any]]) -> RequestOutput:
        """From the one output of each choice."""
        outputs = sorted(outputs, key=lambda output: output["choice"])
        scores = [None, *self._logprobs_of(outputs[0]["prompt_logprobs"])]
        return RequestOutput(
            request_id=request_id,
            prompt=self.text,
            prompt_token_ids=self.tokens,
            prompt_logprobs=None if self.body["prompt_logprobs"] is None else scores,
            outputs=[self.completion(output) for output in outputs],
            finished=True,
            num_cached_tokens=outputs[0]["cached_tokens"],
            lora_request=self.lora,
        )

    def _logprobs_of(
        self, positions: Sequence[Sequence[Any]], ranks: bool = True
    ) -> list[dict[int, Logprob]]:
        """The chosen token comes first, and gains a rank if it comes again among the likeliest."""
        has_text = self.body["detokenize"]
        return [
            {
                token: Logprob(
                    logprob=-math.inf if logprob is None else logprob,
                    rank=rank if ranks and rank else None,
                    decoded_token=text if has_text and text else None,
                )
                for rank, (token, logprob, text) in enumerate(entries)
            }
            for entries in positions
        ]


def parts_of(prompt: object) -> Mapping[str, Any]:
    if isinstance(prompt, Mapping):
        return prompt
    return {"prompt" if isinstance(prompt, str) else "prompt_token_ids": prompt}


def content_of(parts: Mapping[str, Any]) -> str | list[int]:
    if "prompt_token_ids" not in parts:
        text = parts.get("prompt")
        if not isinstance(text, str):
            raise TypeError("a prompt's dict needs a string as prompt, or prompt_token_ids")
        return text
    given = parts["prompt_token_ids"]
    tokens = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(tokens, list | tuple | range) or not all(map(is_token, tokens)):
        raise TypeError(f"a prompt must be a string or a list of token ids, not {given!r:.80}")
    return list(tokens)


def is_token(value: object) -> bool:
    return hasattr(value, "__index__") and not getattr(value, "ndim", 0)


def check_keys(name: str, given: Mapping[str, object], known: Sequence[str]) -> None:
    for key in given:
        if key not in known:
            raise ValueError(f"{name} cannot have {key}, only {', '.join(known)}")


def _fields_of(params: SamplingParams) -> dict[str, Any]:
    if not isinstance(params, SamplingParams):
        raise TypeError(f"sampling_params must be sailfin.SamplingParams, not {type(params)}")
    body = {field.name: getattr(params, field.name) for field in fields(params)}
    if params.stop and not params.detokenize:
        raise ValueError("stop needs detokenize to be True; use stop_token_ids")
    for name, value in body.items():
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{name} must be a finite number, not {value}")
    for name in ("logprobs", "prompt_logprobs"):
        if body[name] is True:
            body[name] = 1
    if params.logprob_token_ids and params.logprobs is None:
        body["logprobs"] = 0
    if isinstance(params.logit_bias, Mapping):
        body["logit_bias"] = {str(token): bias for token, bias in params.logit_bias.items()}
    if (constraint := params.structured_outputs) is not None:
        if not isinstance(constraint, StructuredOutputsParams):
            raise TypeError("structured_outputs must be sailfin.StructuredOutputsParams")
        kinds = body["structured_outputs"] = asdict(constraint)
        if all(value is None or value is False for value in kinds.values()):
            raise ValueError(f"structured_outputs needs one of {', '.join(kinds)}")
    return body
