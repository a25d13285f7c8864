"""What the MTP head computes. A wrong one would spoil no reply, and only cost speed."""

import pytest
import torch

from support.draft_probe import draft, has_accepted, load, share_of_limit
from support.hybrid import HYBRIDS
from support.mtp import MtpHead


@pytest.mark.parametrize("name", HYBRIDS)
def test_the_head_matches_transformers_layers(with_mtp, name):
    folder = with_mtp(name)
    text, passes = draft(folder, None)
    assert max(len(each["newest"]) for each in passes) > 3
    assert has_accepted(passes)
    passes = passes[:8] + passes[8::8]

    def oracle(dtype, has_normed_input=True):
        target = load(folder, dtype)
        if not has_normed_input:
            target.model.norm = torch.nn.Identity()
        hidden = target.model(torch.tensor([text])).last_hidden_state
        head = MtpHead(target)
        asked = [(text[: each["position"]], each["newest"][:-1]) for each in passes]
        return torch.stack([head.logits(target, hidden, *context) for context in asked])

    assert share_of_limit(passes, oracle) < 1
    assert share_of_limit(passes, lambda dtype: oracle(dtype, has_normed_input=False)) > 1
