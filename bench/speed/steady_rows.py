"""Row L6: steady tokens for those who decode, while a long prompt and then a short one arrive."""

import functools
import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from speed.case import Case, Timing
from speed.context_rows import context_share, fitted
from speed.model import Model, PrefixCache
from speed.processes import BenchError
from speed.results import MILLISECONDS, OURS, TIME_LIMIT, Target
from speed.rig import VLLM, Rig
from speed.shape import Shape
from speed.speculation_rows import LLAMA_SAMPLING

ALONE = "idle server"
LONG_PROMPT, SHORT_PROMPT = 100000, 200
CLIENT_PROMPTS = range(800, 1000, 13)
# Enough to outlast the long prompt's prefill, in steps of 12 ms or more.
CLIENT_REPLY = 512
# The long prompt arrives when a reply of this length has ended, and so all the clients decode.
LEAD_TOKENS = 32
SHORT_DELAY_SECONDS = 1


@dataclass(frozen=True)
class Outcome:
    longest_gap: float
    long_first_token: float
    short_first_token: float


def request(start: float, input_len: int, output_len: int, seconds: float) -> dict[str, Any]:
    return {"type": "s", "t": start, "api_time": seconds, "in": input_len, "out": output_len}


def replay(rig: Rig, engine: str, requests: list[dict[str, Any]], seed: int) -> Any:
    """A request waits for those whose recorded time has ended by its start."""
    path = rig.scratch / "trace.json"
    path.write_text(json.dumps({"block_size": 64, "requests": requests}))
    load: list[Any] = ["--dataset-name", "agentx", "--dataset-path", path, "--seed", seed]
    load += ["--num-prompts", len(requests), "--live-conversations", 1]
    load += ["--trajectory-start-min-ratio", 0, "--trajectory-start-max-ratio", 0]
    model = Model(rig.shape, prefix_cache=PrefixCache())
    return rig.serve_bench(engine, [*load, *LLAMA_SAMPLING, "--save-detailed"], model)


# Three figures come from one run.
@functools.cache
def disturbed_run(rig: Rig, engine: str) -> Outcome:
    shape, clients = rig.shape, len(CLIENT_PROMPTS)
    # A shorter prompt's prefill takes less time for each token, too.
    delay = SHORT_DELAY_SECONDS * context_share(shape) ** 2
    requests = [
        *(request(0, fitted(length, shape), CLIENT_REPLY, 60) for length in CLIENT_PROMPTS),
        request(0, SHORT_PROMPT, LEAD_TOKENS, 1),
        request(1, fitted(LONG_PROMPT, shape), 1, 60),
        request(1 + delay, SHORT_PROMPT, 1, 60),
    ]
    record = replay(rig, engine, requests, seed=3)
    starts, waits = record["start_times"], record["ttfts"]
    arrival, first_token = starts[-2], starts[-2] + waits[-2]
    gaps = []
    for client in range(clients):
        chunks = [*itertools.accumulate([starts[client] + waits[client], *record["itls"][client]])]
        if not (chunks[0] < arrival and first_token <= chunks[-1]):
            raise BenchError("a client did not decode throughout the long prompt's prefill")
        gaps += [end - start for start, end in itertools.pairwise(chunks) if end > arrival]
    return Outcome(max(gaps), waits[-2], waits[-1])


def first_token_alone(rig: Rig) -> float:
    requests = [request(0, fitted(LONG_PROMPT, rig.shape), 1, 60)]
    return float(replay(rig, OURS, requests, seed=4)["ttfts"][0])


def cases(shape: Shape) -> list[Case]:
    def case(figure: str, seconds_of: Callable[[Outcome], float], target: Target) -> Case:
        return Case(
            "L6",
            f"{len(CLIENT_PROMPTS)} clients, then prompts of {fitted(LONG_PROMPT, shape):,} and "
            f"{SHORT_PROMPT}: {figure}",
            MILLISECONDS,
            [target],
            lambda rig: Timing(seconds_of(disturbed_run(rig, OURS))),
            {VLLM: lambda rig: seconds_of(disturbed_run(rig, VLLM))},
            {ALONE: first_token_alone} if target.against == ALONE else {},
        )

    return [
        case("the longest gap", lambda run: run.longest_gap, Target(0.2, TIME_LIMIT)),
        case("the short first token", lambda run: run.short_first_token, Target(0.4, TIME_LIMIT)),
        # At most 8% later.
        case("the long first token", lambda run: run.long_first_token, Target(0.926, ALONE)),
    ]
