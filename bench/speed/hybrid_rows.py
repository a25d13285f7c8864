"""Rows G1 to G4: Qwen3.5-27B in block FP8, served."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from speed.case import Case, Timing
from speed.drafter import Drafter
from speed.floors import Cost, Sequences
from speed.hybrid import FULL_SIZE, Hybrid
from speed.load_rows import checked, scaled
from speed.model import Model
from speed.processes import Command
from speed.results import MILLISECONDS, OURS, TIME_LIMIT, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape
from speed.speculation_rows import note_of
from speed.step_rows import last_starters_step, lengths

# What the model's authors advise.
SAMPLING: Command = ["--temperature", 0.6, "--top-p", 0.95, "--top-k", 20]
CONTEXT = 2048
PROMPT_TOKENS = 8192
PREFILLS = 5
CLIENTS = 64
TOKENS_PER_SECOND = 12500


def served_case(
    row: str,
    work: str,
    targets: list[Target],
    model: Model,
    load: Command,
    output_tokens: int,
    seconds_of: Callable[[Any], float],
    costs: list[Cost],
    unit: Unit = MILLISECONDS,
    sampling: Command = SAMPLING,
) -> Case:
    def serve(rig: Rig, engine: str) -> Any:
        flags = [*load, *sampling, "--save-detailed"]
        return checked(rig.serve_bench(engine, flags, model), output_tokens)

    def ours(rig: Rig) -> Timing:
        record = serve(rig, OURS)
        return Timing(seconds_of(record), costs, note=note_of(record) if model.drafter else "")

    peers = {VLLM: lambda rig: seconds_of(serve(rig, VLLM))}
    needs_fp8_rate = any(cost.is_fp8 for cost in costs)
    return Case(row, work, unit, targets, ours, peers, needs_fp8_rate=needs_fp8_rate)


def decode_case(
    row: str, model: Model, clients: int, context: int, target: Target, sampling: Command = SAMPLING
) -> Case:
    work = f"{clients} client{'s' * (clients > 1)}, a token at context {context:,}"
    if model.drafter:
        assert isinstance(model, Hybrid)
        work = f"MTP pinned at {model.drafter.pinned_length:g} tokens a step, {work}"
        reply, costs = 512, model.token_costs(clients, context)
    else:
        reply, costs = 64, model.step_costs(Sequences(clients, context))
    load = [*lengths(context - reply // 2, reply), "--num-prompts", clients, "--num-warmups", 0]
    tokens = clients * reply
    return served_case(
        row, work, [target], model, load, tokens, last_starters_step, costs, sampling=sampling
    )


def prefill_case(row: str, model: Model, target: Target, sampling: Command = SAMPLING) -> Case:
    load = [*lengths(PROMPT_TOKENS, 1), "--num-prompts", PREFILLS, "--max-concurrency", 1]
    return served_case(
        row,
        f"Prefill of {PROMPT_TOKENS:,} tokens",
        [target],
        model,
        [*load, "--num-warmups", 1],
        PREFILLS,
        lambda record: float(record["median_ttft_ms"]) / 1e3,
        model.step_costs(Sequences(1, PROMPT_TOKENS, PROMPT_TOKENS)),
        sampling=sampling,
    )


def load_case(model: Hybrid, count: int, reply: int = 1024) -> Case:
    tokens = count * (PROMPT_TOKENS + reply)
    load = [*lengths(PROMPT_TOKENS, reply), "--num-prompts", count, "--max-concurrency", CLIENTS]
    return served_case(
        "G4",
        f"{CLIENTS} clients, {count} requests of {PROMPT_TOKENS}/{reply}, tokens in and out",
        [Target(tokens / TOKENS_PER_SECOND, TIME_LIMIT), Target(1.1, VLLM)],
        model,
        [*load, "--num-warmups", 0],
        count * reply,
        lambda record: float(record["duration"]),
        [],
        Unit("tokens/s", tokens, is_rate=True),
    )


def with_mtp_head(model: Hybrid) -> Hybrid:
    return replace(model, drafter=Drafter(model.shape, "mtp", 3, 3.39))


def cases(shape: Shape, scale: float) -> list[Case]:
    """Any shape but the default replaces the model's own."""
    model = Hybrid(FULL_SIZE if shape == Shape() else shape)
    with_head = with_mtp_head(model)
    return [
        *(decode_case("G1", model, 1, context, Target(0.8)) for context in (CONTEXT, 65536)),
        decode_case("G2", with_head, 1, CONTEXT, Target(1.5, VLLM)),
        decode_case("G2", with_head, 8, CONTEXT, Target(1.35, VLLM)),
        prefill_case("G3", model, Target(0.75)),
        load_case(model, scaled(2 * CLIENTS, scale)),
    ]
