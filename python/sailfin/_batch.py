"""Runs requests in the library."""

from collections.abc import Generator, Sequence
from typing import Any

from sailfin._model import Model, handles
from sailfin._request import Request


def run_batch(
    model: Model, requests: Sequence[Request], *, streams: bool
) -> Generator[tuple[list[dict[str, Any]], int], None, None]:
    """Yields new outputs, or none after a short wait, and the count of all tokens so far.

    Either all the requests start or none does. Closing the generator cancels them.
    """
    batch = next(handles)
    loras = model.lora_ids([request.lora for request in requests])
    try:
        model.call("open_batch", batch=batch, streams=streams)
        for index, request in enumerate(requests):
            try:
                request.tokens = model.call(
                    "add_request", batch=batch, body=request.body, lora=loras[index]
                )
            except ValueError as error:
                place = f"prompt {index}: " if len(requests) > 1 else ""
                raise ValueError(f"{place}{error}") from None
        # A grammar may have to be compiled, and an adapter read again.
        is_slow = any(request.body["structured_outputs"] or request.lora for request in requests)
        (model.call_on_thread if is_slow else model.call)("start_batch", batch=batch)

        unfinished = sum(request.choices for request in requests)
        while unfinished:
            news = model.call("poll_batch", batch=batch)
            unfinished -= sum("finish_reason" in output for output in news["outputs"])
            yield news["outputs"], news["tokens"]
    finally:
        if not model.is_inherited:
            model.call("close_batch", batch=batch)
