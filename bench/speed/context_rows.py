"""Rows L1, L3 and L4: prefixes that are cached, shared by running requests, or on the host."""

import json
import statistics
from typing import Any

from speed.case import COPY, Case, Timing
from speed.floors import Sequences, attention_cost, step_costs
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
RELOADS = 4
# What L4's GPU cache holds beside one prompt, and its host tier as a multiple of that cache.
SPARE_TOKENS = 1024
HOST_MULTIPLE = 2.25
RAGGED: Command = ["--random-range-ratio", SHORTEST_SHARE, *LLAMA_SAMPLING]


def context_share(shape: Shape) -> float:
    return min(shape.hidden / FULL_CONTEXT_WIDTH, 1)


def fitted(tokens: int, shape: Shape) -> int:
    return scaled(tokens, context_share(shape))


def cache_bytes(shape: Shape, tokens: int) -> int:
    """If every layer has attention."""
    return round(shape.layers * attention_cost(shape, [Sequences(1, tokens)]).bytes)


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


def reload_case(shape: Shape, tokens: int) -> Case:
    """Two prompts take turns in a cache that holds one, so no policy can keep either there."""
    device_bytes = cache_bytes(shape, tokens + SPARE_TOKENS)
    cache = PrefixCache(
        device_bytes, round(HOST_MULTIPLE * device_bytes), tokens + SPARE_TOKENS // 2
    )
    model = Model(shape, prefix_cache=cache)
    # The spare pages may have kept some of a prompt.
    size = cache_bytes(shape, max(tokens - SPARE_TOKENS, 1))

    def timing(rig: Rig, engine: str) -> Timing:
        def ask(seed: int) -> Any:
            load = [*lengths(8, 1), "--random-prefix-len", tokens, "--num-prompts", 1]
            return rig.serve_bench(engine, [*load, "--num-warmups", 0, "--seed", seed], model)

        def first_token(seed: int) -> float:
            return float(checked_hits(ask(seed), tokens)["mean_ttft_ms"]) / 1e3

        ask(0)
        ask(1)
        times = [first_token(index % 2) for index in range(RELOADS)]
        resident = MILLISECONDS.show(first_token((RELOADS - 1) % 2))
        shown = ", ".join(map(MILLISECONDS.show, times))
        note = f"First tokens after {shown}; after {resident} with the prompt on the device"
        return Timing(statistics.median(times), note=note)

    return Case(
        "L4",
        f"{tokens:,} tokens from the host, to the first token",
        Unit("GB/s", size / 1e9, is_rate=True),
        [Target(0.75, COPY)],
        lambda rig: timing(rig, OURS),
        {
            COPY: lambda rig: rig.torch("copy", size=size),
            VLLM: lambda rig: timing(rig, VLLM).seconds,
        },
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
        reload_case(shape, fitted(100000, shape)),
    ]
