"""Layouts of ranks, an uneven load to put on them, and the check of what they answer."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from support.checkpoints import (
    MAX_LENGTH,
    RECIPES,
    VOCAB_SIZE,
    Recipe,
    experts,
    heads,
    read_config,
)
from support.parity import FLOAT32_TOLERANCE, Reference, Scored, complete, random_prompts
from support.server import DEVICE, Server

DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"
STEP_TOKENS = 64
PAGE = 16
LIMITS = (
    *("--device", DEVICE, "--dtype", DTYPE, "--max-model-len", MAX_LENGTH),
    *("--max-num-seqs", 8, "--max-num-batched-tokens", STEP_TOKENS),
    *("--block-size", PAGE, "--num-gpu-blocks-override", 96),
)
# On a GPU, a tiny model's keys are too few to be worth sharing.
SHARES_ALWAYS = {"SAILFIN_CUDA_TUNING": "shared_mib=0"}
# The lengths of a prompt and of its reply. Some take several steps, and they end one by one.
CROWD = [(1, 24), (3 * STEP_TOKENS + 5, 4), (9, 1), (STEP_TOKENS, 12), (33, 20), (2, 7), (70, 16)]
MODELS = RECIPES | {
    "11_experts": Recipe("mixtral", {**heads(8, 2, 64), **experts(11, 2)}),
    "3_kv_heads": Recipe("mixtral", {**heads(6, 3, 64), **experts(7, 3)}),
}


@dataclass(frozen=True)
class Layout:
    tp: int = 1
    dp: int = 1
    ep: bool = False
    dp_attention: bool = False
    overlap: str | None = None
    runs_ahead: bool = False

    @property
    def ranks(self) -> int:
        return self.tp * self.dp

    @property
    def schedulers(self) -> int:
        return self.ranks if self.dp_attention else self.dp

    @property
    def env(self) -> dict[str, str]:
        return {"SAILFIN_FORCE_RUN_AHEAD": "1"} if self.runs_ahead else {}

    def flags(self, hosts: int = 1) -> list[object]:
        return [
            *("--tensor-parallel-size", self.tp, "--data-parallel-size", self.dp),
            *(["--enable-expert-parallel"] if self.ep else []),
            *(["--enable-dp-attention"] if self.dp_attention else []),
            *(["--enable-tbo", self.overlap] if self.overlap else []),
            *on_one_device(self.ranks // hosts),
        ]

    def local_experts(self, count: int) -> list[int]:
        if not self.ep:
            return [count] * self.ranks
        return [count // self.ranks + (rank < count % self.ranks) for rank in range(self.ranks)]

    def __str__(self) -> str:
        changed = {key: value for key, value in vars(self).items() if value != getattr(Layout, key)}
        return "-".join(
            key if value is True else f"{key}={value}" for key, value in changed.items()
        )


# Each way to divide a model, in its smallest size.
KINDS_OF_LAYOUT = [
    Layout(tp=2, overlap="all", runs_ahead=True),
    Layout(dp=2),
    Layout(tp=2, dp_attention=True),
    Layout(tp=2, ep=True),
    Layout(tp=2, dp_attention=True, ep=True, overlap="prefill"),
    Layout(tp=2, dp=2, ep=True),
]


def on_one_device(ranks: int) -> list[str]:
    return [] if DEVICE == "cpu" else ["--devices", ",".join("0" * ranks)]


def case(name: str, layout: Layout, essential: bool = False) -> object:
    """Parameters of a test, which a GPU skips unless they have 2 or 4 ranks."""
    marks = [pytest.mark.essential] if essential else []
    if DEVICE != "cpu" and layout.ranks not in (2, 4):
        marks.append(pytest.mark.skip(reason="one GPU is shared by 2 or 4 ranks"))
    return pytest.param(name, layout, id=f"{name}-{layout}", marks=marks)


def in_every_layout(name: str, has_experts: bool) -> list[object]:
    return [case(name, layout) for layout in KINDS_OF_LAYOUT if has_experts or not layout.ep]


def serve(
    folder: Path, layout: Layout, *flags: object, env: dict[str, str] | None = None
) -> Server:
    return Server(folder, *LIMITS, *layout.flags(), *flags, env=layout.env | (env or {}))


def cached_tokens(usage: dict[str, dict[str, int]]) -> int:
    return usage["prompt_tokens_details"]["cached_tokens"]


def apply_load(server: Server, shared: int = 100, cached: int = 96) -> list[Scored]:
    """A request while all other ranks idle, one that shares its prefix, and then a crowd."""
    lone, tail, penalized = random_prompts(0, [150, 21, 200], VOCAB_SIZE)
    sequences, _ = complete(server, [lone], 6, echo=False)
    branch, usage = complete(server, [lone[:shared] + tail], 6, echo=False)
    assert cached_tokens(usage) == cached

    prompts = random_prompts(1, [length for length, _ in CROWD], VOCAB_SIZE)
    with ThreadPoolExecutor(len(CROWD) + 1) as clients:
        penalty = {"temperature": 0, "repetition_penalty": 100}
        replies = [clients.submit(complete, server, [penalized], 20, echo=False, **penalty)]
        for index, (prompt, (_, new_tokens)) in enumerate(zip(prompts, CROWD, strict=True)):
            replies.append(clients.submit(complete, server, [prompt], new_tokens, index % 3 > 0))
    crowd = [reply.result()[0][0] for reply in replies]
    assert len(set(crowd[0].tokens) - set(penalized)) == 20, "the penalty let a token repeat"
    return sequences + branch + crowd


@functools.cache
def on_one_rank(folder: Path, *flags: object) -> list[Scored]:
    with Server(folder, *LIMITS, *flags) as server:
        return apply_load(server)


@functools.cache
def reference(folder: Path) -> Reference:
    return Reference(folder, DTYPE)


def assert_as_on_one_rank(sequences: list[Scored], folder: Path, *flags: object) -> None:
    """Only in float32: in 16 bits, the order of a sum soon changes a sampled token."""
    if DTYPE != "float32":
        return
    for served, wanted in zip(sequences, on_one_rank(folder, *flags), strict=True):
        assert replace(served, logprobs=[]) == replace(wanted, logprobs=[])
        for row, wanted_row in zip(served.logprobs, wanted.logprobs, strict=True):
            # The last of the alternatives may tie with one that is left out.
            assert len(row.keys() - wanted_row.keys()) <= 1
            errors = [abs(row[token] - wanted_row[token]) for token in row.keys() & wanted_row]
            assert all(error < FLOAT32_TOLERANCE for error in errors), (row, wanted_row)


def assert_reports_layout(server: Server, folder: Path, layout: Layout) -> None:
    """After `apply_load`."""
    config, info = read_config(folder), server.info()
    config = config.get("text_config", config)
    count = config.get("num_local_experts") or config.get("num_experts") or 0
    assert [rank["local_experts"] for rank in info["ranks"]] == layout.local_experts(count)
    assert (info["tbo_split_steps"] > 0) == (layout.overlap is not None)
    server.wait_for(running=0, waiting=0, kv_cache_usage=0)


def assert_serves(server: Server, folder: Path, layout: Layout) -> None:
    sequences = apply_load(server)
    assert_reports_layout(server, folder, layout)
    assert_as_on_one_rank(sequences, folder)
    reference(folder).check(sequences)
