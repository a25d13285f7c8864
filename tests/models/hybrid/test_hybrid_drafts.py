"""A recurrent state takes back rejected drafts, and no snapshot holds one."""

import json

import pytest

from support.checkpoints import VOCAB_SIZE
from support.drafters import FAVOURED, counter
from support.hybrid import DTYPE, RUN_AHEAD, serve, turn
from support.parallel import Layout, case
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE

EXACT = () if DEVICE == "cpu" else ("--deterministic",)
# Each token is the toss of a coin, so many drafts are right and many are wrong.
FEW_TOKENS = {"allowed_token_ids": FAVOURED, "temperature": 1000}


def drafting(method):
    """With every draft verified, though so small a model gains nothing from them."""
    config = {"method": method, "num_speculative_tokens": 3, "enable_adaptive_verification": False}
    return "--speculative-config", json.dumps(config)


@pytest.mark.known_fault
@pytest.mark.parametrize(("method", "env"), [("ngram", {}), ("mtp", RUN_AHEAD)], ids=str)
def test_hits_and_preemption(with_mtp, method, env):
    folder = with_mtp("qwen3_5")
    with serve(folder, *drafting(method), blocks=84, env=env) as server:
        first, _ = turn(server, [*FAVOURED, 5], 170, **FEW_TOKENS)
        follow_up, cached = turn(server, [*first.tokens, 1, 2], 20, **FEW_TOKENS)
        assert cached == 128
        prompts = [first.tokens[:length] for length in range(130, 170, 10)]
        crowd, _ = complete(server, prompts, 200, echo=False, **FEW_TOKENS)
        assert server.info()["preemptions"] > 0
        assert 20 < counter(server, "accepted_tokens") < counter(server, "draft_tokens") - 20
        server.assert_still_serves()
    Reference(folder, DTYPE).check([first, follow_up, *crowd])


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("qwen3_5", Layout(tp=2, overlap="all", runs_ahead=True)),
        case("qwen3_5_moe", Layout(tp=2, dp_attention=True, ep=True)),
        case("qwen3_next", Layout(tp=2, ep=True)),
    ],
)
def test_the_head_changes_no_bit(with_mtp, name, layout):
    def replies(*flags):
        with serve(with_mtp(name), *layout.flags(), *EXACT, *flags, env=layout.env) as server:
            prompts = random_prompts(1, [140, 3, 40], VOCAB_SIZE)
            lone, _ = turn(server, prompts[0], 40, **FEW_TOKENS)
            crowd, _ = complete(server, prompts, 30, echo=False, **FEW_TOKENS)
            if "none" not in flags:
                assert 0 < counter(server, "accepted_tokens") < counter(server, "draft_tokens")
        return lone, crowd

    assert replies(*drafting("mtp")) == replies("--speculative-config", "none")


def test_the_default_is_the_head_unless_the_files_lack_it(hybrid, with_mtp):
    with serve(with_mtp("qwen3_5")) as server:
        assert server.info()["speculative_method"] == "mtp"
    with serve(hybrid("qwen3_next")) as server:
        assert server.info()["speculative_method"] == "ngram"
        assert "lack tensor mtp." in server.log
