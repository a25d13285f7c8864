"""The class that runs a model."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any

from sailfin._batch import run_batch
from sailfin._model import Model
from sailfin._pooling import pool, read_input
from sailfin._progress import start_progress
from sailfin._request import Request, is_token
from sailfin.engine.arg_utils import EngineArgs
from sailfin.inputs import Conversation, PromptType, TextPrompt, TokensPrompt
from sailfin.lora.request import LoRARequest
from sailfin.outputs import (
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from sailfin.pooling_params import PoolingParams
from sailfin.sampling_params import SamplingParams
from sailfin.tokenizer import Tokenizer

__all__ = ["LLM"]


class LLM:
    """A model from a folder or the Hugging Face hub. Several threads may use it at once.

    The keyword arguments are the engine's flags, as in `max_model_len=4096` for
    `--max-model-len 4096`. None leaves a flag out.

    Bad arguments raise ValueError or TypeError, and a model that cannot load or run RuntimeError.
    """

    def __init__(self, model: str | os.PathLike[str], **kwargs: object) -> None:
        if isinstance(kwargs.get("hf_token"), bool):
            kwargs["hf_token"] = str(kwargs["hf_token"])
        self._model = Model({"model": model, **kwargs})
        self._request_ids = itertools.count()

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> "LLM":
        return cls(**vars(engine_args))

    def generate(
        self,
        # Given a choice of two kinds of sequence, mypy could not infer the type of a mixed list.
        prompts: str | TextPrompt | TokensPrompt | Sequence[PromptType | int],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Continues all the prompts as one batch, and returns the results in their order."""
        each = _each_prompt(prompts)
        params = self.get_default_sampling_params() if sampling_params is None else sampling_params
        requests = [
            Request(prompt, its_params, tokenization_kwargs or {}, its_priority, its_lora)
            for prompt, its_params, its_priority, its_lora in zip(
                each,
                _one_for_each("sampling_params", params, len(each)),
                _one_for_each("priority", 0 if priority is None else priority, len(each)),
                _one_for_each("lora_request", lora_request, len(each)),
                strict=True,
            )
        ]
        return self._complete(requests, use_tqdm) if requests else []

    def chat(
        self,
        messages: Sequence[Mapping[str, Any] | Conversation],
        sampling_params: SamplingParams | Sequence[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: LoRARequest | Sequence[LoRARequest | None] | None = None,
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """Answers one conversation or many. Tool calls and reasoning stay in the text."""
        prompts = self._model.render(
            _each_conversation(messages),
            tools,
            chat_template_kwargs,
            chat_template=chat_template,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
        )
        tokenization = _for_chat(tokenization_kwargs)
        return self.generate(
            prompts,
            sampling_params,
            use_tqdm=use_tqdm,
            lora_request=lora_request,
            tokenization_kwargs=tokenization,
        )

    def stream(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> Generator[CompletionOutput, None, None]:
        """Yields the reply to one prompt in pieces. Closing the generator cancels the request."""
        params = self.get_default_sampling_params() if sampling_params is None else sampling_params
        request = Request(prompt, params, tokenization_kwargs or {}, lora=lora_request)
        if params.prompt_logprobs is not None:
            raise ValueError("a stream has no place for prompt_logprobs; use generate")
        with closing(run_batch(self._model, [request], streams=True)) as batch:
            for outputs, _ in batch:
                yield from map(request.completion, outputs)

    def stream_chat(
        self,
        messages: Conversation,
        sampling_params: SamplingParams | None = None,
        *,
        lora_request: LoRARequest | None = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> Generator[CompletionOutput, None, None]:
        """As `stream`, for one conversation."""
        (prompt,) = self._model.render(
            [messages],
            tools,
            chat_template_kwargs,
            chat_template=chat_template,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
        )
        tokenization = _for_chat(tokenization_kwargs)
        return self.stream(
            prompt, sampling_params, lora_request=lora_request, tokenization_kwargs=tokenization
        )

    def embed(
        self,
        prompts: str | TextPrompt | TokensPrompt | Sequence[PromptType | int],
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        pooling_params: PoolingParams | Sequence[PoolingParams] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[EmbeddingRequestOutput]:
        """Gives an embedding for each of the prompts, in their order."""
        inputs = [read_input(prompt) for prompt in _each_prompt(prompts)]
        params = _one_for_each("pooling_params", pooling_params or PoolingParams(), len(inputs))
        results = pool(self._model, {"input": inputs}, params, tokenization_kwargs or {}, use_tqdm)
        return [
            EmbeddingRequestOutput(str(next(self._request_ids)), EmbeddingOutput(values), tokens)
            for values, tokens in results
        ]

    def score(
        self,
        queries: PromptType | Sequence[PromptType],
        documents: PromptType | Sequence[PromptType],
        /,
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        pooling_params: PoolingParams | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
    ) -> list[ScoringRequestOutput]:
        """Scores each document against one query for all, or against its own.

        A model that embeds gives their cosines.
        """
        seconds = [read_input(document) for document in _each_prompt(documents)]
        firsts = [read_input(query) for query in _each_prompt(queries)]
        firsts = firsts * len(seconds) if len(firsts) == 1 else firsts
        columns = {"queries": _one_for_each("queries", firsts, len(seconds)), "documents": seconds}
        params = [pooling_params or PoolingParams()] * len(seconds)
        results = pool(self._model, columns, params, tokenization_kwargs or {}, use_tqdm)
        return [
            ScoringRequestOutput(str(next(self._request_ids)), ScoringOutput(score), tokens)
            for (score,), tokens in results
        ]

    def get_default_sampling_params(self) -> SamplingParams:
        """What the model's generation_config.json advises. It applies when none are given."""
        return SamplingParams(**self._model.sampling_defaults)

    def get_tokenizer(self) -> Tokenizer:
        return Tokenizer(self._model)

    def reset_prefix_cache(self) -> bool:
        """Later requests find nothing that earlier ones have cached. It always succeeds."""
        self._model.call("reset_prefix_cache")
        return True

    def close(self) -> None:
        """Frees the model's memory. Calls that are under way raise RuntimeError."""
        self._model.close()

    def __enter__(self) -> "LLM":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _complete(
        self, requests: Sequence[Request], use_tqdm: bool | Callable[..., Any]
    ) -> list[RequestOutput]:
        ids = [str(next(self._request_ids)) for _ in requests]
        choices: dict[int, list[dict[str, Any]]] = {}
        results: dict[int, RequestOutput] = {}
        with (
            closing(start_progress(use_tqdm, len(requests))) as progress,
            closing(run_batch(self._model, requests, streams=False)) as batch,
        ):
            for outputs, tokens in batch:
                for output in outputs:
                    index = output["request"]
                    choices.setdefault(index, []).append(output)
                    if len(choices[index]) == requests[index].choices:
                        results[index] = requests[index].result(ids[index], choices.pop(index))
                progress.show(len(results), tokens)
        return [results[index] for index in range(len(requests))]


def _each_prompt(prompts: object) -> list[object]:
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        return [prompts]
    each = list(prompts)
    return [each] if each and is_token(each[0]) else each


def _each_conversation(messages: Sequence[Any]) -> Sequence[Conversation]:
    is_list = isinstance(messages, list | tuple)
    are_many = is_list and all(isinstance(each, list | tuple) for each in messages)
    return messages if are_many else [messages]


def _one_for_each(name: str, given: object, count: int) -> Sequence[Any]:
    if not isinstance(given, Sequence):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"{name} has {len(given)} entries for {count} prompts; give one for each")
    return given


def _for_chat(tokenization: Mapping[str, Any] | None) -> dict[str, Any]:
    """The template writes the special tokens that it wants."""
    return {"add_special_tokens": False, **(tokenization or {})}
