"""Row L2: the host's work for a turn of a long chat."""

import json
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speed.case import Case, Timing
from speed.context_rows import checked_hits
from speed.load_rows import scaled
from speed.model import Model, PrefixCache
from speed.results import MILLISECONDS, TIME_LIMIT, Target
from speed.rig import Rig
from speed.server import Server
from speed.shape import Shape

HISTORY_BYTES, TURN_BYTES = 400_000, 1000
TIMED_TURNS = 20
# The host's work does not depend on the model. A CPU can prefill this one, and a GPU takes it.
TINY = Shape(layers=1, hidden=64, intermediate=64, vocab=2, query_heads=1, kv_heads=1, head_dim=64)
CACHE_BYTES = 64 << 20
PROSE = Path(__file__).parents[2] / "docs"
CODE = Path(__file__).parents[2] / "src"

READ_FILE = {
    "name": "read_file",
    "description": "Reads a part of a file.",
    "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
}


def pieces(folder: Path, pattern: str, size: int) -> Iterator[tuple[str, str]]:
    for path in sorted(folder.rglob(pattern)):
        text = path.read_text("utf-8")
        for start in range(0, len(text) - size, size):
            yield path.name, text[start : start + size]


def turns() -> Iterator[list[dict[str, Any]]]:
    """An agent reads this project. No text comes twice, so a new turn's is never remembered."""
    remarks = pieces(PROSE, "*.md", TURN_BYTES // 10)
    results = pieces(CODE, "*.cpp", TURN_BYTES - TURN_BYTES // 10)
    for number, ((_, remark), (name, result)) in enumerate(zip(remarks, results, strict=False)):
        function = {"name": READ_FILE["name"], "arguments": json.dumps({"path": name})}
        call = {"id": f"{number:09}", "type": "function", "function": function}
        yield [
            {"role": "assistant", "content": remark, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]


def summed_seconds(server: Server, *names: str) -> list[float]:
    """For each of those histograms, the sum over all requests so far."""
    page = server.ask("/metrics")
    return [
        float(re.findall(rf"^vllm:{name}_seconds_sum\S* (\S+)$", page, re.MULTILINE)[0])
        for name in names
    ]


def seconds_until_scheduled(server: Server) -> float:
    first_token, prefill = summed_seconds(server, "time_to_first_token", "request_prefill_time")
    return first_token - prefill


def turn_case(history_turns: int) -> Case:
    model = Model(TINY, prefix_cache=PrefixCache(CACHE_BYTES), has_tokenizer=True)

    def ours(rig: Rig) -> Timing:
        server = rig.our_server(model)
        messages = [{"role": "user", "content": "Explain this project."}]
        tools = [{"type": "function", "function": READ_FILE}]
        body = {"messages": messages, "tools": tools, "tool_choice": "none", "max_tokens": 1}
        times, tokens = [], 0
        for number, turn in zip(range(-history_turns, TIMED_TURNS), turns(), strict=False):
            messages += turn
            if number < -1:
                continue
            before = seconds_until_scheduled(server)
            usage = json.loads(server.ask("/v1/chat/completions", json.dumps(body)))["usage"]
            times.append(seconds_until_scheduled(server) - before)
            cached = usage["prompt_tokens_details"]["cached_tokens"]
            checked_hits({"total_cached_tokens": cached}, tokens)
            tokens = usage["prompt_tokens"]
        first, *later = times
        note = (
            f"{len(messages)} messages and {tokens:,} tokens; at best "
            f"{MILLISECONDS.show(min(later))}, and {MILLISECONDS.show(first)} when all was new"
        )
        return Timing(statistics.median(later), note=note)

    work = f"Host's time for a chat that repeats {history_turns * TURN_BYTES // 1000} kB, adds 1 kB"
    return Case("L2", work, MILLISECONDS, [Target(5e-3, TIME_LIMIT)], ours)


def cases(scale: float) -> list[Case]:
    return [turn_case(scaled(HISTORY_BYTES // TURN_BYTES, scale))]
