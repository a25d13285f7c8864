"""What heads and draft models compute, against speculators and transformers."""

import pytest
import torch

from support.draft_probe import converted, draft, has_accepted, load, share_of_limit
from support.drafters import head_logits, make_head, save_head

TAPS = [1, 4, 9]


def check_head(target, head, folder):
    text, drafts = draft(target, folder)
    assert max(len(row["newest"]) for row in drafts) > (3 if len(head.layers) == 1 else 2)
    assert has_accepted(drafts)
    for row in drafts:
        best = torch.tensor(row["logits"]).argmax()
        assert row["newest"][-1] == best + head.d2t[best]
    drafts = drafts[:12] + drafts[12::4]

    def oracle(dtype):
        states = load(target, dtype)(torch.tensor([text]), output_hidden_states=True).hidden_states
        own = converted(head, dtype)
        asked = [(text[: row["position"]], row["newest"][:-1]) for row in drafts]
        return torch.stack([head_logits(own, states, *context) for context in asked])

    return share_of_limit(drafts, oracle)


QWEN3_LAYERS = {"model_type": "qwen3", "num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("dialect", "taps", "has_embeddings", "settings"),
    [
        ("original", None, False, {}),
        ("specforge", TAPS, True, {"norm_before_fc": True}),
        ("speculators", TAPS, True, {"norm_before_residual": True, "layers": QWEN3_LAYERS}),
        ("speculators", [0, 3], False, {"fc_norm": True, "norm_output": True}),
    ],
)
def test_eagle3(model, tmp_path, dialect, taps, has_embeddings, settings):
    head = make_head(load(model("llama")), taps or [2, 5, 7], **settings)
    if has_embeddings:
        head.embed_tokens.weight.data = head.embed_tokens.weight.data.flip(0)
    save_head(head, tmp_path, dialect, taps, has_embeddings)
    assert check_head(model("llama"), head, tmp_path) < 1


def test_a_tap_that_is_off_by_one_fails_the_check(model, tmp_path):
    head = make_head(load(model("llama")), TAPS)
    save_head(head, tmp_path, "speculators", [1, 5, 9])
    assert check_head(model("llama"), head, tmp_path) > 1


def test_a_draft_model(model):
    text, drafts = draft(model("windows"), model("small"))
    assert max(len(row["newest"]) for row in drafts) > 3

    def oracle(dtype):
        small = load(model("small"), dtype)
        asked = [text[: row["position"]] + row["newest"][:-1] for row in drafts]
        return torch.stack([small(torch.tensor([tokens])).logits[0, -1] for tokens in asked])

    assert share_of_limit(drafts, oracle) < 1
