"""Sequences that have pages in common attend to them together, and get the same replies."""

import functools
import json

import pytest

from support.checkpoints import RECIPES, VOCAB_SIZE, write_checkpoint
from support.hybrid import HYBRIDS
from support.parallel import SHARES_ALWAYS, Layout, case, reference, serve
from support.parity import complete, random_prompts
from support.server import DEVICE

LENGTH = 1024
ROOM = (
    *("--hf-overrides", json.dumps({"max_position_embeddings": LENGTH})),
    *("--max-model-len", LENGTH, "--num-gpu-blocks-override", 600, "--max-num-seqs", 16),
    *("--max-num-batched-tokens", 256, "--speculative-config", "none"),
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    recipes = RECIPES | HYBRIDS
    return functools.cache(
        lambda name: write_checkpoint(recipes[name], tmp_path_factory.mktemp(name))
    )


def replies(server):
    """Choices of two documents after one system prompt, and of a prompt that is cached already."""
    system, first, second = random_prompts(0, [300, 290, 215], VOCAB_SIZE)
    lone, _ = complete(server, [system], 4, echo=False)
    assert server.info()["shared_prefix_steps"] == 0
    prompts = [system + first, system + second, system]
    return lone + complete(server, prompts, 24, echo=False, n=4)[0]


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("llama3", Layout(runs_ahead=True), essential=True),
        case("qwen3_5", Layout(), essential=True),
        case("qwen3", Layout(tp=2, overlap="all"), essential=True),
        case("qwen3_moe", Layout(tp=2, dp_attention=True, ep=True)),
    ],
)
def test_logprobs_match_transformers(model, name, layout):
    with serve(model(name), layout, *ROOM, env=SHARES_ALWAYS) as server:
        sequences = replies(server)
        assert server.info()["shared_prefix_steps"] > 0
    reference(model(name)).check(sequences)


@pytest.mark.parametrize("cache", ["auto", "fp8"])
def test_deterministic_replies_are_the_same_bits_as_without_a_prefix_cache(model, cache):
    flags = *ROOM, "--deterministic", "--kv-cache-dtype", cache
    with serve(model("llama3"), Layout(), *flags, env=SHARES_ALWAYS) as server:
        shared = replies(server)
        assert (server.info()["shared_prefix_steps"] > 0) == (DEVICE == "cpu")
    with serve(model("llama3"), Layout(), *flags, "--no-enable-prefix-caching") as server:
        assert replies(server) == shared
        assert server.info()["shared_prefix_steps"] == 0
