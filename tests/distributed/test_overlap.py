"""Which steps are split. test_layouts.py checks the results under load."""

import pytest

from support.checkpoints import VOCAB_SIZE
from support.parallel import STEP_TOKENS, Layout, case, reference, serve
from support.parity import complete, random_prompts

TP = {"tp": 2}
DP_ATTENTION = {"tp": 2, "dp_attention": True, "ep": True}
modes = pytest.mark.parametrize("mode", [TP, DP_ATTENTION], ids=["tp", "dp_attention"])


def split_steps(server, lengths, new_tokens):
    before = server.info()["tbo_split_steps"]
    complete(server, random_prompts(sum(lengths), lengths, VOCAB_SIZE), new_tokens, echo=False)
    return server.info()["tbo_split_steps"] - before


@modes
def test_by_default_only_full_steps_are_split(model, mode):
    with serve(model("mixtral"), Layout(**mode, overlap="prefill")) as server:
        assert split_steps(server, [STEP_TOKENS - 1], 4) == 0
        assert split_steps(server, [2 * STEP_TOKENS + 1], 4) == 2
        assert split_steps(server, [2] * 6, 8) == 0


@modes
def test_the_threshold_may_be_set(model, mode):
    env = {"ATOM_TBO_PREFILL_MIN_TOKENS": "10"}
    with serve(model("mixtral"), Layout(**mode, overlap="prefill"), env=env) as server:
        assert split_steps(server, [9], 4) == 0
        assert split_steps(server, [10], 4) == 1


@modes
def test_all_splits_decoding_too(model, mode):
    with serve(model("mixtral"), Layout(**mode, overlap="all")) as server:
        assert split_steps(server, [3], 9) == 0
        assert split_steps(server, [2] * 6, 9) >= 8


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("mistral", Layout(**TP, overlap="all")),
        case("mixtral", Layout(**DP_ATTENTION, overlap="all")),
    ],
)
def test_a_half_may_be_a_single_row(model, name, layout):
    """Such a half of a prompt looks like a decoding step."""
    with serve(model(name), layout, env={"ATOM_TBO_PREFILL_MIN_TOKENS": "2"}) as server:
        sequences = []
        for seed, lengths in enumerate([[2], [3], [1, 2], [2, 1, 1], [STEP_TOKENS + 2], [1, 5, 1]]):
            prompts = random_prompts(seed, lengths, VOCAB_SIZE)
            sequences += complete(server, prompts, 8, echo=seed % 2 == 0)[0]
        assert server.info()["tbo_split_steps"] > 0
    reference(model(name)).check(sequences)
