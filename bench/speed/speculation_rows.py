"""Rows V1 to V3, V5 and V6: speculative decoding."""

import functools
import json
from pathlib import Path
from typing import Any

from speed.case import Case, Timing
from speed.drafter import Drafter
from speed.load_rows import checked, scaled
from speed.model import Model
from speed.processes import Command
from speed.results import MILLISECONDS, OURS, TIME_LIMIT, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape
from speed.step_rows import last_starters_step, lengths

PLAIN = "no speculation"
TITLES = {"ngram": "Lookup", "eagle3": "EAGLE-3", "dflash": "DFlash2"}
# What each model's authors advise.
LLAMA_SAMPLING: Command = ["--temperature", 0.6, "--top-p", 0.9]
SMOLLM_SAMPLING: Command = ["--temperature", 0.2, "--top-p", 0.9]
CONTEXT = 2048
REPLY_TOKENS = 512
INPUT_LEN, OUTPUT_LEN = 1000, 200
SHORTEST_SHARE = 0.8
REQUESTS_PER_CLIENT = 4

EDITED_FILE = Path(__file__).with_name("server.py")
EDITS = [
    "Rename POLL_SECONDS to PAUSE_SECONDS",
    "Rename the method _completes to _answers",
    "Change max_tokens from 1 to 2",
]
ESSAYS = [
    "Write a long story about a lighthouse keeper who finds a letter.",
    "Explain at length why the seasons change, for a curious child.",
    "Write an essay on what cities gain and lose when they ban cars.",
]


def title_of(drafter: Drafter, clients: int) -> str:
    pinned = f"pinned at {drafter.pinned_length:g} tokens a step"
    return f"{TITLES[drafter.method]} {pinned}, {clients} client{'s' * (clients > 1)}"


def note_of(record: Any) -> str:
    tokens = record.get("tokens_per_step")
    return f"The server counted {tokens:.2f} tokens a step" if tokens else "No drafts were counted"


def decode_case(row: str, drafter: Drafter, clients: int, targets: list[Target]) -> Case:
    def serve(rig: Rig, engine: str) -> Any:
        load = [*lengths(CONTEXT - REPLY_TOKENS // 2, REPLY_TOKENS), *LLAMA_SAMPLING]
        load += ["--num-prompts", clients, "--num-warmups", clients, "--save-detailed"]
        record = rig.serve_bench(engine, load, Model(drafter.target, drafter=drafter))
        return checked(record, clients * REPLY_TOKENS)

    def ours(rig: Rig) -> Timing:
        record = serve(rig, OURS)
        costs = drafter.token_costs(clients, CONTEXT)
        return Timing(last_starters_step(record), costs, note=note_of(record))

    work = f"{title_of(drafter, clients)}, a token at context {CONTEXT:,}"
    peers = {VLLM: lambda rig: last_starters_step(serve(rig, VLLM))}
    return Case(row, work, MILLISECONDS, targets, ours, peers)


# Several drafters are judged against one run without any.
@functools.cache
def serve_load(
    rig: Rig, engine: str, model: Model, clients: int, count: int, flags: tuple[str, ...] = ()
) -> Any:
    load = [*lengths(INPUT_LEN, OUTPUT_LEN), "--random-range-ratio", SHORTEST_SHARE]
    load += ["--num-prompts", count, "--max-concurrency", clients, *LLAMA_SAMPLING, *flags]
    record = rig.serve_bench(engine, [*load, "--num-warmups", min(clients, count)], model)
    return checked(record, int(count * OUTPUT_LEN * SHORTEST_SHARE))


def load_case(row: str, drafter: Drafter, clients: int, target: Target, scale: float) -> Case:
    """Against vLLM with the same drafter, or against Sailfin with none."""
    count = scaled(REQUESTS_PER_CLIENT * clients, scale)
    model = Model(drafter.target, drafter=drafter)
    serve = functools.partial(serve_load, clients=clients, count=count)

    def ours(rig: Rig) -> Timing:
        record = serve(rig, OURS, model)
        return Timing(record["duration"], note=note_of(record))

    work = f"{title_of(drafter, clients)}, {count} requests of {INPUT_LEN}/{OUTPUT_LEN}"
    unit = Unit("requests/s", count, is_rate=True)
    if target.against == VLLM:
        peers = {VLLM: lambda rig: serve(rig, VLLM, model)["duration"]}
        return Case(row, work, unit, [target], ours, peers)
    baselines = {PLAIN: lambda rig: serve(rig, OURS, rig.model)["duration"]}
    return Case(row, work, unit, [target], ours, baselines=baselines, defers_baselines=True)


def real_text_case(work: str, prompts: list[str], speedup: float) -> Case:
    def serve(rig: Rig, flags: Command) -> Any:
        path = rig.scratch / "prompts.json"
        turns = [{"conversations": [{"value": prompt}, {"value": ""}]} for prompt in prompts]
        path.write_text(json.dumps(turns))
        load: list[Any] = ["--backend", "openai-chat", "--dataset-name", "sharegpt"]
        load += ["--dataset-path", path, "--sharegpt-output-len", REPLY_TOKENS]
        load += ["--num-prompts", len(prompts), "--max-concurrency", 1, *SMOLLM_SAMPLING]
        load += ["--vocab-size", 256]  # The warm-up's random ids must be in any vocabulary.
        # A reply that ran past its end would loop. With a seed, both sides write the same text.
        return rig.real_bench(flags, [*load, "--disable-ignore-eos", "--extra-body", '{"seed": 0}'])

    def token_seconds(record: Any) -> float:
        return float(record["mean_tpot_ms"]) / 1e3

    def ours(rig: Rig) -> Timing:
        record = serve(rig, [])
        return Timing(token_seconds(record), note=note_of(record))

    baselines = {PLAIN: lambda rig: token_seconds(serve(rig, ["--speculative-config", "none"]))}
    work = f"Real weights and no flags, a token of {work}"
    targets = [Target(speedup, PLAIN)]
    return Case("V6", work, MILLISECONDS, targets, ours, baselines=baselines, defers_baselines=True)


def edit_prompts() -> list[str]:
    text = EDITED_FILE.read_text()
    return [f"```python\n{text}```\n\n{edit}, and print the whole file again." for edit in EDITS]


def cases(shape: Shape, scale: float) -> list[Case]:
    eagle = Drafter(shape, "eagle3", 4, 3.0)
    dflash = Drafter(shape, "dflash", 7, 4.5)
    failing = [Drafter(shape, "ngram", 4, 1.05), Drafter(shape, "eagle3", 4, 1.05)]
    return [
        decode_case("V1", eagle, 1, [Target(1.5e-3, TIME_LIMIT), Target(1.3, VLLM)]),
        load_case("V2", eagle, 8, Target(1.35, VLLM), scale),
        load_case("V2", eagle, 32, Target(1.1, VLLM), scale),
        decode_case("V3", dflash, 1, [Target(0.82), Target(1.4, VLLM)]),
        decode_case("V3", dflash, 8, [Target(0.72), Target(1.4, VLLM)]),
        *(
            load_case("V5", drafter, clients, Target(0.97, PLAIN), scale)
            for drafter in failing
            for clients in (1, 64, 256)
        ),
        real_text_case("small edits to a file", edit_prompts(), 2),
        real_text_case("free prose", ESSAYS, 0.98),
    ]
