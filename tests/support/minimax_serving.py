"""Serves a tiny MiniMax-M3 checkpoint."""

import json

from support.minimax import BLOCK, DTYPE, MAX_LENGTH, prompts_of
from support.parity import complete
from support.server import DEVICE, Server

STEP_TOKENS = 6 * BLOCK + 5
NEW_TOKENS = 8
# Dense throughout, sparse once it decodes, and two that are cut into chunks.
LENGTHS = [3, 3 * BLOCK - 3, 9 * BLOCK + 1, MAX_LENGTH - NEW_TOKENS]


def ranks(count):
    """On a GPU, they all share the first."""
    devices = () if DEVICE == "cpu" else ("--devices", ",".join("0" * count))
    return ("--tensor-parallel-size", count, *devices)


def overrides(**settings):
    return "--hf-overrides", json.dumps(settings)


def serve(folder, *flags, dtype=DTYPE, page=BLOCK, env=None):
    return Server(
        folder,
        *("--device", DEVICE, "--dtype", dtype, "--max-model-len", MAX_LENGTH),
        *("--max-num-seqs", 4, "--max-num-batched-tokens", STEP_TOKENS),
        *("--block-size", page, "--num-gpu-blocks-override", 4 * MAX_LENGTH // page),
        *flags,
        env=env,
    )


def complete_batch(server, echo=True):
    return complete(server, prompts_of(0, LENGTHS), NEW_TOKENS, echo)[0]


def sample(folder, *flags, **options):
    with serve(folder, *flags, **options) as server:
        return complete_batch(server)
