"""Rows L1 and L3: long cached prefixes, and prefixes that running requests share."""

import json
import statistics
from typing import Any

from speed.case import Case, Timing
from speed.floors import Sequences, step_costs
from speed.load_rows import checked, scaled
from speed.model import Model, PrefixCache
from speed.processes import BenchError, Command
from speed.results import MILLISECONDS, OURS, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape
from speed.speculation_rows import LLAMA_SAMPLING, SHORTEST_SHARE
from speed.step_rows import lengths

# A model narrower than this gets shorter contexts, which a CPU can compute.
FULL_CONTEXT_WIDTH = 1024
# A cache keeps whole pages, so the end of a prefix can miss.
LEAST_HIT_SHARE = 0.9
TIMED_TURNS = 20
CLIENTS, REQUESTS_PER_CLIENT = 128, 2
OWN_TOKENS, REPLY_TOKENS = 100, 128
PROMPTS, CHOICES = 8, 16
RAGGED: Command = ["--random-range-ratio", SHORTEST_SHARE, *LLAMA_SAMPLING]


def fitted(tokens: int, shape: Shape) -> int:
    return scaled(tokens, min(shape.hidden / FULL_CONTEXT_WIDTH, 1))


def checked_hits(record: Any, tokens: int) -> Any:
    """A prefix that was computed again would time other work."""
    found = record["total_cached_tokens"]
    if found < LEAST_HIT_SHARE * tokens:
        raise BenchError(f"the requests found {found} tokens in the cache, not {tokens}")
    return record


def first_token_case(model: Model, cached: int, new: int) -> Case:
    def median_first_token(rig: Rig, engine: str) -> float:
        # With one seed, all these cases extend one prefix. The first request caches it.
        load = [*lengths(new, 1), "--random-prefix-len", cached, "--num-prompts", 1 + TIMED_TURNS]
        load += ["--max-concurrency", 1, "--num-warmups", 0, "--save-detailed", *LLAMA_SAMPLING]
        record = checked_hits(rig.serve_bench(engine, load, model), TIMED_TURNS * cached)
        return float(statistics.median(record["ttfts"][1:]))

    costs = step_costs(model.shape, [Sequences(1, cached + new, new)])
    return Case(
        "L1",
        f"First token for {new} new ids after {cached:,} cached",
        MILLISECONDS,
        [Target(0.55)],
        lambda rig: Timing(median_first_token(rig, OURS), costs),
        {VLLM: lambda rig: median_first_token(rig, VLLM)},
    )


def shared_prefix_case(model: Model, shared: int, count: int) -> Case:
    def duration(rig: Rig, engine: str) -> float:
        load: list[Any] = ["--random-prefix-len", shared, "--num-prompts", count, "--seed", 1]
        load += ["--max-concurrency", CLIENTS, "--num-warmups", 0, *RAGGED]
        # The same seed and count give the same prefix, which this caches.
        rig.serve_bench(engine, [*load, *lengths(1, 2)], model)
        record = rig.serve_bench(engine, [*load, *lengths(OWN_TOKENS, REPLY_TOKENS)], model)
        checked(record, count * int(REPLY_TOKENS * SHORTEST_SHARE))
        return float(checked_hits(record, count * shared)["duration"])

    return Case(
        "L3",
        f"{CLIENTS} clients share {shared:,} tokens, {count} requests of "
        f"{OWN_TOKENS}/{REPLY_TOKENS}",
        Unit("requests/s", count, is_rate=True),
        [Target(2.5, VLLM)],
        lambda rig: Timing(duration(rig, OURS)),
        {VLLM: lambda rig: duration(rig, VLLM)},
    )


def choices_case(model: Model, prompt: int) -> Case:
    def duration(rig: Rig, engine: str) -> float:
        load = [*lengths(prompt, REPLY_TOKENS), "--num-prompts", PROMPTS, "--seed", 2, *RAGGED]
        load += ["--extra-body", json.dumps({"n": CHOICES}), "--no-stream", "--num-warmups", 1]
        least_tokens = PROMPTS * CHOICES * int(REPLY_TOKENS * SHORTEST_SHARE)
        return float(checked(rig.serve_bench(engine, load, model), least_tokens)["duration"])

    return Case(
        "L3",
        f"{PROMPTS} requests of {prompt:,}/{REPLY_TOKENS} with n {CHOICES}",
        Unit("choices/s", PROMPTS * CHOICES, is_rate=True),
        [Target(2.5, VLLM)],
        lambda rig: Timing(duration(rig, OURS)),
        {VLLM: lambda rig: duration(rig, VLLM)},
    )


def cases(shape: Shape, scale: float) -> list[Case]:
    model = Model(shape, prefix_cache=PrefixCache())
    return [
        *(
            first_token_case(model, fitted(cached, shape), new)
            for cached in (32768, 120000)
            for new in (8, 200)
        ),
        shared_prefix_case(
            model, fitted(16384, shape), scaled(REQUESTS_PER_CLIENT * CLIENTS, scale)
        ),
        choices_case(model, fitted(8192, shape)),
    ]
