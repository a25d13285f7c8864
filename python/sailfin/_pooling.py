"""Runs requests for embeddings and scores in the library."""

import array
import base64
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict
from itertools import groupby
from typing import Any

from sailfin._model import Model, handles
from sailfin._progress import start_progress
from sailfin._request import TOKENIZATION_KEYS, check_keys, content_of, parts_of
from sailfin.pooling_params import PoolingParams

# The next piece is tokenized while the model works, and between two, Ctrl-C can get through.
TEXTS_PER_PIECE = 256
PIECES_AT_ONCE = 8


def read_input(prompt: object) -> str | list[int]:
    parts = parts_of(prompt)
    check_keys("a prompt", parts, ("prompt", "prompt_token_ids"))
    return content_of(parts)


def pool(
    model: Model,
    columns: Mapping[str, Sequence[str | list[int]]],
    params: Sequence[PoolingParams],
    tokenization: Mapping[str, object],
    use_tqdm: bool | Callable[..., Any],
) -> list[tuple[list[float], list[int]]]:
    """The values and the token ids for each of `params`, which is one row of the columns."""
    check_keys("tokenization_kwargs", tokenization, TOKENIZATION_KEYS)
    results: list[tuple[list[float], list[int]]] = []
    tokens = 0
    batches: deque[int] = deque()

    def finish_oldest() -> None:
        nonlocal tokens
        while (result := model.call("poll_pooling", batch=batches[0])) is None:
            progress.show(len(results), tokens)
        model.call("close_batch", batch=batches.popleft())
        values = array.array("f", base64.b64decode(result["values"]))
        width = len(values) // len(result["tokens"])
        for index, ids in enumerate(result["tokens"]):
            results.append((values[index * width : (index + 1) * width].tolist(), ids))
            tokens += len(ids)
        progress.show(len(results), tokens)

    try:
        with closing(start_progress(use_tqdm, len(params))) as progress:
            for piece in _pieces(params):
                body = {name: column[piece] for name, column in columns.items()}
                # A query that all share is then read once.
                if (queries := body.get("queries")) and all(one is queries[0] for one in queries):
                    body["queries"] = queries[:1]
                batches.append(next(handles))
                _start(
                    model,
                    batches[-1],
                    piece,
                    {**asdict(params[piece.start]), **tokenization, **body},
                )
                if len(batches) == PIECES_AT_ONCE:
                    finish_oldest()
            while batches:
                finish_oldest()
    finally:
        for batch in () if model.is_inherited else batches:
            model.call("close_batch", batch=batch)
    return results


def _pieces(params: Sequence[PoolingParams]) -> Iterator[slice]:
    """Runs of rows that have the same parameters."""
    first = 0
    for shared, run in groupby(params):
        if not isinstance(shared, PoolingParams):
            raise TypeError(f"pooling_params must be sailfin.PoolingParams, not {type(shared)}")
        end = first + len(list(run))
        for start in range(first, end, TEXTS_PER_PIECE):
            yield slice(start, min(start + TEXTS_PER_PIECE, end))
        first = end


def _start(model: Model, batch: int, piece: slice, body: Mapping[str, object]) -> None:
    try:
        model.call("start_pooling", batch=batch, body=body)
    except ValueError as error:
        place = f"counting from prompt {piece.start}: " if piece.start > 0 else ""
        raise ValueError(f"{place}{error}") from None
