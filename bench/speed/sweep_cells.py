"""The cells of the sweep. Each is a Case, whose row is a model and whose work is a column."""

import json
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from speed.case import Case, Timing
from speed.context_rows import fitted
from speed.floors import Cost, Sequences
from speed.load_rows import checked
from speed.model import Model
from speed.processes import BenchError, Command
from speed.results import MILLISECONDS, OURS
from speed.rig import Rig
from speed.shape import Shape
from speed.step_rows import lengths
from speed.sweep_models import models

SHORT, LONG = 128, 8192
BATCHES = {SHORT: (1, 4, 8, 16, 32, 64, 128, 256, 512), LONG: (1, 8)}
PREFILLS = (512, LONG)
# Larger batches' recurrent states would not fit in 80 GB, nor the keys of the largest Gemma.
MOST_BATCHES = {"qwen3.5": 128, "gemma4-31b": 256}
TIMED_STEPS, LEAST_STEPS = 32, 8
# While some decode, a step has at least so many tokens of the others' prompts.
LEAST_PREFILL_TOKENS = 2048

# The host's work shows most where steps are short, so this model alone gets the cells below.
PROBE = "qwen3-1.7b/bf16"
WARM: Command = ["--temperature", 0.7]
SAMPLING: dict[str, Command] = {
    "temperature": WARM,
    "top_p": [*WARM, "--top-p", 0.95],
    "top_k": [*WARM, "--top-p", 0.95, "--top-k", 20],
    "min_p": [*WARM, "--min-p", 0.05],
    "penalties": [*WARM, "--repetition-penalty", 1.05, "--presence-penalty", 1.5],
    "logprobs": [*WARM, "--logprobs", 5],
}
PROBE_BATCHES = (1, 32, 256)
JOB_REPLY = 64
BATCH_WAVES = 3
POLL_SECONDS = 0.001


def whole_batch_step(record: Any) -> float | None:
    """The mean gap between tokens, from the last request's first token to the first one's end."""
    chunks = [
        list(accumulate(gaps, initial=start + first))
        for start, first, gaps in zip(
            record["start_times"], record["ttfts"], record["itls"], strict=True
        )
    ]
    begin, end = max(times[0] for times in chunks), min(times[-1] for times in chunks)
    gaps = [b - a for times in chunks for a, b in pairwise(times) if begin <= a and b <= end]
    return statistics.fmean(gaps) if len(gaps) >= LEAST_STEPS * len(chunks) else None


def decode(model: Model, batch: int, context: int, sampling: Command, rig: Rig) -> Timing:
    lead = math.ceil((batch - 1) * context / LEAST_PREFILL_TOKENS)
    # With short steps, the first request may end before the last has arrived.
    for reply in (lead + TIMED_STEPS, lead + 4 * TIMED_STEPS):
        load = [*lengths(context, reply), "--num-prompts", batch, "--num-warmups", 0, *sampling]
        record = checked(rig.serve_bench(OURS, [*load, "--save-detailed"], model), batch * reply)
        if seconds := whole_batch_step(record):
            return Timing(seconds, model.step_costs(Sequences(batch, context + reply // 2)))
    raise BenchError("the batch hardly decoded as a whole; it may not fit in the KV cache")


def prefill(model: Model, tokens: int, rig: Rig) -> Timing:
    load = [*lengths(tokens, 1), "--num-prompts", 2, "--max-concurrency", 1, "--num-warmups", 0]
    record = rig.serve_bench(OURS, [*load, "--save-detailed"], model)
    return Timing(min(record["ttfts"]), model.step_costs(Sequences(1, tokens, tokens)))


def job_costs(model: Model, batch: int) -> list[Cost]:
    step = model.step_costs(Sequences(batch, SHORT + JOB_REPLY // 2))
    prompts = model.step_costs(Sequences(batch, SHORT, SHORT))
    return [*prompts, *(cost.times(JOB_REPLY - 1) for cost in step)]


def python_job(model: Model, batch: int, rig: Rig) -> Timing:
    seconds = rig.python_seconds(
        model, batch=batch, input_len=SHORT, output_len=JOB_REPLY, vocab=model.shape.vocab
    )
    return Timing(seconds, job_costs(model, batch))


def batch_job(model: Model, batch: int, rig: Rig) -> Timing:
    """Waves of `batch` requests. The first one ends the start-up, and is not timed."""
    source, results = rig.scratch / "batch.jsonl", rig.scratch / "batch-results.jsonl"
    chance = random.Random(0)
    with source.open("w") as file:
        for number in range(BATCH_WAVES * batch):
            prompt = chance.choices(range(model.shape.vocab), k=SHORT)
            body = {"prompt": prompt, "max_tokens": JOB_REPLY, "temperature": 0, "ignore_eos": True}
            line = {"custom_id": str(number), "method": "POST", "url": "/v1/completions"}
            print(json.dumps(line | {"body": body}), file=file)
    results.write_bytes(b"")
    ends: list[float] = []
    flags: Command = ["-i", source, "-o", results, "--max-num-seqs", batch]
    with rig.start_batch(model, flags) as process, results.open("rb") as written:
        while process.is_running and time.perf_counter() - process.started < process.timeout:
            time.sleep(POLL_SECONDS)
            ends += [time.perf_counter()] * written.read().count(b"\n")
        process.finish()
    if len(ends) < BATCH_WAVES * batch or results.read_text().count('"error":null') < len(ends):
        raise process.abandon("did not answer every request")
    return Timing((ends[-1] - ends[batch - 1]) / (BATCH_WAVES - 1), job_costs(model, batch))


def columns(name: str, model: Model) -> Iterator[tuple[str, Callable[[Rig], Timing]]]:
    """Those that share a server come together."""
    most = next(
        (batch for start, batch in MOST_BATCHES.items() if name.startswith(start)), math.inf
    )
    for context, batches in BATCHES.items():
        length = context if context == SHORT else fitted(context, model.shape)
        for batch in batches:
            if batch <= most:
                yield f"{batch}x{context}", partial(decode, model, batch, length, [])
    for tokens in PREFILLS:
        yield f"prefill-{tokens}", partial(prefill, model, fitted(tokens, model.shape))
    if name != PROBE:
        return
    for option, sampling in SAMPLING.items():
        for batch in PROBE_BATCHES:
            yield f"{option}-{batch}", partial(decode, model, batch, SHORT, sampling)
    for batch in PROBE_BATCHES:
        yield f"python-{batch}", partial(python_job, model, batch)
    yield f"run-batch-{PROBE_BATCHES[-1]}", partial(batch_job, model, PROBE_BATCHES[-1])


def cells(shape: Shape) -> list[Case]:
    return [
        Case(name, work, MILLISECONDS, [], ours, needs_fp8_rate=model.precision.has_fp8_gemms)
        for name, model in models(shape).items()
        for work, ours in columns(name, model)
    ]
