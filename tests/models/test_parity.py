"""Every family against transformers, along each path that a token can take through the engine."""

import functools
import shutil
from dataclasses import dataclass

import pytest

from support.checkpoints import MAX_LENGTH, RECIPES, VOCAB_SIZE, edit_tensors, write_checkpoint
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

DTYPES = ["bfloat16", "float16"] + (["float32"] if DEVICE == "cpu" else [])
STEP_TOKENS = 128
CACHE_TOKENS = 768
BLOCK_SIZES = {"llama3": 32, "qwen3": 64}


@dataclass
class Served:
    server: Server
    reference: Reference


def serve(folder, dtype, *flags, block_size=16):
    """The limits are so tight that the requests alone choose the path, with no restart."""
    return Server(
        folder,
        *("--device", DEVICE, "--dtype", dtype, "--max-model-len", MAX_LENGTH),
        *("--max-num-seqs", 16, "--max-num-batched-tokens", STEP_TOKENS),
        *("--block-size", block_size, "--num-gpu-blocks-override", CACHE_TOKENS // block_size),
        *flags,
    )


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(
        lambda name: write_checkpoint(RECIPES[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture(
    scope="module", params=[(name, dtype) for name in RECIPES for dtype in DTYPES], ids="-".join
)
def served(request, checkpoint):
    name, dtype = request.param
    with serve(checkpoint(name), dtype, block_size=BLOCK_SIZES.get(name, 16)) as server:
        assert server.info()["dtype"] == dtype
        yield Served(server, Reference(checkpoint(name), dtype))


def complete_one_by_one(server):
    sequences = []
    for prompt in random_prompts(1, [1, 17, 64, STEP_TOKENS], VOCAB_SIZE):
        scored, usage = complete(server, [prompt], 32)
        assert usage["prompt_tokens_details"]["cached_tokens"] == 0
        sequences += scored
    return sequences


def test_whole_prompts_one_at_a_time(served):
    served.reference.check(complete_one_by_one(served.server))


def test_chunked_prompts_beside_decoding_ones(served):
    assert served.server.info()["max_num_batched_tokens"] == STEP_TOKENS
    batch = random_prompts(2, [9, STEP_TOKENS + 1, 3 * STEP_TOKENS + 5], VOCAB_SIZE)
    longest = random_prompts(3, [MAX_LENGTH - 32], VOCAB_SIZE)
    sequences = complete(served.server, batch, 32)[0] + complete(served.server, longest, 32)[0]
    served.reference.check(sequences)


def test_prefix_hits(served):
    (first,), _ = complete(served.server, random_prompts(4, [200], VOCAB_SIZE), 70)
    # The same prompt, its whole reply, and branches that leave it within a page or at its end.
    prompts = [first.tokens[:200], first.tokens]
    for shared, tail in enumerate(random_prompts(5, range(1, 150, 7), VOCAB_SIZE)):
        prompts.append(first.tokens[: 64 + 8 * shared] + tail)

    sequences = []
    for prompt in prompts:
        # No echo, as a prompt that is scored cannot come from the cache.
        scored, usage = complete(served.server, [prompt], 5, echo=False)
        assert usage["prompt_tokens_details"]["cached_tokens"] >= 64
        sequences += scored
    served.reference.check(sequences)


def test_preemption(served):
    before = served.server.info()["preemptions"]
    # So many that they outgrow the cache even where a window gives pages back.
    prompts = random_prompts(6, range(2, 34, 2), VOCAB_SIZE)
    sequences, _ = complete(served.server, prompts, 130)
    assert served.server.info()["preemptions"] > before
    served.reference.check(sequences)


def assert_fails_the_check(server, folder):
    """In bfloat16, whose limit is the loosest."""
    with pytest.raises(AssertionError, match="mean error"):
        Reference(folder, "bfloat16").check(complete_one_by_one(server))


def test_a_wrong_rope_base_fails_the_check(checkpoint):
    folder = checkpoint("mistral")
    with serve(folder, "bfloat16", "--hf-overrides", '{"rope_theta": 2e5}') as server:
        assert_fails_the_check(server, folder)


def test_swapped_gate_and_up_fail_the_check(checkpoint, tmp_path):
    def swap(tensors):
        gate, up = (f"model.layers.1.mlp.{name}_proj.weight" for name in ("gate", "up"))
        tensors[gate], tensors[up] = tensors[up], tensors[gate]

    swapped = shutil.copytree(checkpoint("mistral"), tmp_path / "swapped")
    edit_tensors(swapped / "model.safetensors", swap)
    with serve(swapped, "bfloat16") as server:
        assert_fails_the_check(server, checkpoint("mistral"))


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_wrong_position_fails_the_check(checkpoint, dtype):
    folder = checkpoint("mistral")
    with serve(folder, dtype) as server:
        (scored,), _ = complete(server, random_prompts(7, [MAX_LENGTH - 32], VOCAB_SIZE), 32)
    reference = Reference(folder, dtype)
    reference.check([scored])

    # Too little to move the mean past its limit, which is checked first.
    error = {"bfloat16": 2, "float16": 0.25, "float32": 0.01}[dtype]
    row = scored.logprobs[40]
    row.update({token: logprob - error for token, logprob in row.items()})
    with pytest.raises(AssertionError, match=r"position 41 of sequence 0 .* largest error"):
        reference.check([scored])
