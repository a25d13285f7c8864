"""Row L5: coding agents on Qwen3.5-27B, whose histories only the host tier can hold."""

from dataclasses import replace
from typing import Any

from speed.case import Case, Timing
from speed.context_rows import cache_bytes, context_share
from speed.hybrid import FULL_SIZE, LAYERS_PER_ATTENTION, Hybrid
from speed.hybrid_rows import SAMPLING, with_mtp_head
from speed.load_rows import scaled
from speed.model import PrefixCache
from speed.results import OURS, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape

GIB = 2**30
DEVICE_GIB, HOST_GIB = 24, 80
CONVERSATIONS = 8
# With it, their histories start at 67 GiB of the 27B's cache, and grow from there.
SEED = 0
LENGTHS = {"start": 30000, "restart": 256000, "input": 860, "output": 444}
GAP_SCALE = 0.1
SECONDS = 60
# Beyond the restart length: for drafts, and for a cache's whole pages.
SPARE_TOKENS = 256


def token_bytes(shape: Shape) -> float:
    """The MTP head has attention too."""
    return cache_bytes(replace(shape, layers=shape.layers // LAYERS_PER_ATTENTION + 1), 1)


def agent_case(shape: Shape, scale: float) -> Case:
    """A smaller scale shrinks every length and time alike, and so leaves about as many turns."""
    share = scale * context_share(shape)
    lengths = {name: scaled(tokens, share) for name, tokens in LENGTHS.items()}
    # Another shape's caches hold as many tokens as the 27B's would.
    unit = GIB * share * token_bytes(shape) / token_bytes(FULL_SIZE)
    cache = PrefixCache(
        round(DEVICE_GIB * unit),
        round(HOST_GIB * unit),
        max_model_len=lengths["restart"] + SPARE_TOKENS,
        max_num_seqs=CONVERSATIONS,
    )
    model = replace(with_mtp_head(Hybrid(shape)), prefix_cache=cache)

    def timing(rig: Rig, engine: str) -> Timing:
        load: list[Any] = ["--dataset-name", "agent", "--live-conversations", CONVERSATIONS]
        load += [f"--agent-{name}-len={tokens}" for name, tokens in lengths.items()]
        load += ["--gap-scale", GAP_SCALE * share, "--benchmark-duration", SECONDS * share]
        record = rig.serve_bench(engine, [*load, "--seed", SEED, *SAMPLING], model)
        note = (
            f"{record['history_tokens'] * token_bytes(shape) / GIB:.3g} GiB of history, "
            f"{record['completed']} turns, {record.get('cache_hit_percent', 0):.1f}% hits of "
            f"{record['ideal_cache_hit_percent']:.1f}%, "
            f"p90 of {record['p90_user_throughput']:.1f} tokens/s for a user and "
            f"{record['p90_ttft_ms']:,.0f} ms to the first token"
        )
        return Timing(1 / record["total_token_throughput"], note=note)

    return Case(
        "L5",
        f"{CONVERSATIONS} agents up to {lengths['restart']:,} tokens, MTP pinned, caches of "
        f"{DEVICE_GIB * unit / GIB:.3g} and {HOST_GIB * unit / GIB:.3g} GiB, tokens in and out",
        Unit("tokens/s", 1, is_rate=True),
        [Target(1.4, VLLM)],
        lambda rig: timing(rig, OURS),
        {VLLM: lambda rig: timing(rig, VLLM).seconds},
    )


def cases(shape: Shape, scale: float) -> list[Case]:
    """Any shape but the default replaces the model's own."""
    return [agent_case(FULL_SIZE if shape == Shape() else shape, scale)]
