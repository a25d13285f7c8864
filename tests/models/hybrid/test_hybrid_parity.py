"""Against transformers, along each path that a recurrent state can take through the engine."""

from dataclasses import dataclass

import pytest
import torch
from transformers.models.qwen3_5 import modeling_qwen3_5

from support.checkpoints import VOCAB_SIZE
from support.drafters import FAVOURED
from support.hybrid import DTYPE, HYBRIDS, PAGE, RUN_AHEAD, STEP_TOKENS, serve, turn
from support.parallel import cached_tokens
from support.parity import Reference, complete, random_prompts
from support.server import Server


@dataclass
class Served:
    server: Server
    reference: Reference


@pytest.fixture(
    scope="module",
    params=sorted({*((name, DTYPE) for name in HYBRIDS), ("qwen3_5", "float16")}),
    ids="-".join,
)
def served(request, hybrid):
    name, dtype = request.param
    with serve(hybrid(name), dtype=dtype, env=RUN_AHEAD if name == "qwen3_5" else {}) as server:
        yield Served(server, Reference(hybrid(name), dtype))


def test_whole_and_chunked_prompts_beside_decoding_ones(served):
    prompts = random_prompts(1, [1, 2, 17, STEP_TOKENS + 1, 3 * STEP_TOKENS + 5], VOCAB_SIZE)
    served.reference.check(complete(served.server, prompts, 24)[0])


def test_hits_end_at_a_prompt_at_a_reply_and_where_requests_part(served):
    prompt, *tails = random_prompts(2, [500, 9, 150, 200], VOCAB_SIZE)
    first, cached = turn(served.server, prompt, 300)
    assert cached == 0
    again, cached = turn(served.server, prompt[:-20] + tails[0], 4)
    assert 500 - 32 - PAGE < cached <= 500 - 32
    follow_up, cached = turn(served.server, first.tokens + tails[0], 4)
    assert 800 - 128 <= cached < 800

    parting, cached = turn(served.server, prompt[:300] + tails[1], 4)
    assert cached == 0
    third, cached = turn(served.server, prompt[:300] + tails[2], 4)
    assert cached == 300 // PAGE * PAGE
    served.reference.check([first, again, follow_up, parting, third])


def test_copies_of_a_prompt_compute_it_once(served):
    prompts = random_prompts(3, [200], VOCAB_SIZE) * 4
    sequences, usage = complete(served.server, prompts, 6, echo=False)
    assert cached_tokens(usage) == 3 * 160
    served.reference.check(sequences)


def test_choices_share_a_prompt_but_no_state(served):
    # A prompt scores one position, and a mean error needs several.
    prompts = random_prompts(5, [150] * 8, VOCAB_SIZE)
    sequences, _ = complete(served.server, prompts, 12, echo=False, n=3)
    assert len({tuple(sequence.tokens) for sequence in sequences}) == 3 * len(prompts)
    served.reference.check(sequences)


def test_requests_with_masks(served):
    prompts = random_prompts(6, [3, STEP_TOKENS + 40], VOCAB_SIZE)
    served.reference.check(complete(served.server, prompts, 12, allowed_token_ids=FAVOURED)[0])


def forgetting(function, cut):
    """As transformers' delta rule, but it starts from zeros again at that position."""

    def run(*tensors, g, beta, **settings):
        pieces = zip(*(x.tensor_split([cut], 1) for x in (*tensors, g, beta)), strict=True)
        outputs = [function(*qkv, g=g, beta=beta, **settings)[0] for *qkv, g, beta in pieces]
        return torch.cat(outputs, 1), None

    return run


def without_tail(function, cut):
    """The same for its convolution."""

    def run(inputs, *more, **settings):
        pieces = inputs.tensor_split([cut], 2)
        return torch.cat([function(piece, *more, **settings) for piece in pieces], 2)

    return run


@pytest.mark.parametrize(
    ("name", "fault"),
    [("torch_chunk_gated_delta_rule", forgetting), ("causal_conv1d_fn", without_tail)],
)
def test_a_dropped_state_or_tail_fails_the_check(hybrid, monkeypatch, name, fault):
    """In bfloat16, whose limit is the loosest."""
    folder = hybrid("qwen3_5")
    with serve(folder, dtype="bfloat16") as server:
        sequences, _ = complete(server, random_prompts(4, [STEP_TOKENS + 20], VOCAB_SIZE), 20)
    reference = Reference(folder, "bfloat16")
    reference.check(sequences)
    monkeypatch.setattr(modeling_qwen3_5, name, fault(getattr(modeling_qwen3_5, name), STEP_TOKENS))
    with pytest.raises(AssertionError, match=r"(mean|largest) error"):
        reference.check(sequences)
