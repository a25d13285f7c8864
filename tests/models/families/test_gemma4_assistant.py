"""Gemma 4's own drafter. A wrong one would spoil no reply, and only cost speed."""

import functools
import json

import pytest
import torch
import transformers

from support.checkpoints import VOCAB_SIZE, read_config, scaled
from support.draft_probe import draft, has_accepted, load, share_of_limit
from support.drafters import FAVOURED, counter
from support.families import FAMILIES, FULL, SLIDING, adjust_gemma4_layers
from support.loading import refusal
from support.parallel import Layout, case, serve
from support.parity import complete, random_prompts
from support.server import DEVICE

EXACT = () if DEVICE == "cpu" else ("--deterministic",)


@pytest.fixture(scope="module")
def assistant(family, tmp_path_factory):
    """Gives the folder of one for that target."""

    @functools.cache
    @torch.no_grad()
    def write(target):
        text = FAMILIES[target].settings | {
            "vocab_size": VOCAB_SIZE,
            "hidden_size": 72,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
            "layer_types": [SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": False,
            "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
        }
        config = transformers.Gemma4AssistantConfig(
            text_config=text, backbone_hidden_size=read_config(family(target))["hidden_size"]
        )
        model = transformers.Gemma4AssistantForCausalLM(config)
        generator = torch.Generator().manual_seed(1)
        for name, parameter in model.named_parameters():
            parameter.data = scaled(name, torch.randn(parameter.shape, generator=generator))
        adjust_gemma4_layers(model.model, generator)
        # One of FAVOURED is then the best for most states.
        head = model.lm_head.weight
        direction = head[FAVOURED[0]].clone()
        head /= 32
        head[FAVOURED] = torch.stack([direction, -direction])
        folder = tmp_path_factory.mktemp("assistant")
        model.bfloat16().save_pretrained(folder)
        return folder

    return write


def logits_after(target, assistant, context, tokens):
    """As transformers' generate() drafts, for the last of `tokens`, which follow `context`."""
    output = target.model(torch.tensor([context]), use_cache=False, return_shared_kv_states=True)
    states = dict(output.shared_kv_states)
    states[SLIDING] = tuple(x[:, :, -target.config.sliding_window :] for x in states[SLIDING])
    hidden = output.last_hidden_state[:, -1:]
    for token in tokens:
        output = assistant(
            inputs_embeds=torch.cat(
                [target.model.embed_tokens(torch.tensor([[token]])), hidden], -1
            ),
            position_ids=torch.tensor([[len(context)]]),
            shared_kv_states=states,
        )
        hidden = output.last_hidden_state
    return output.logits[0, 0].float()


@pytest.mark.parametrize("name", ["gemma4", "gemma4_e2b"])
def test_it_matches_transformers(family, assistant, name):
    text, passes = draft(family(name), assistant(name))
    assert max(len(each["newest"]) for each in passes) > 3
    assert has_accepted(passes)
    passes = passes[:6] + passes[6::12]

    def oracle(dtype):
        models = load(family(name), dtype), load(assistant(name), dtype)
        asked = [(text[: each["position"]], each["newest"][:-1]) for each in passes]
        return torch.stack([logits_after(*models, *question) for question in asked])

    assert share_of_limit(passes, oracle) < 1


@pytest.mark.parametrize(
    ("name", "layout"),
    [case("gemma4", Layout(tp=2, runs_ahead=True)), case("gemma4_e2b", Layout(dp=2))],
)
def test_it_changes_no_bit_and_drafts_as_on_one_rank(family, assistant, name, layout):
    def run(layout, config):
        flags = *EXACT, "--kv-cache-dtype", "fp8", "--speculative-config", config
        with serve(family(name), layout, *flags) as server:
            prompts = random_prompts(1, [140, 3, 40], VOCAB_SIZE)
            few_tokens = {"allowed_token_ids": FAVOURED, "temperature": 1000}
            replies, _ = complete(server, prompts, 60, echo=False, **few_tokens)
            return replies, 0 if config == "none" else counter(server, "accepted_tokens")

    config = {"method": "mtp", "model": str(assistant(name)), "num_speculative_tokens": 3}
    config = json.dumps(config | {"enable_adaptive_verification": False, "quantization": "none"})
    replies, accepted = run(layout, config)
    assert replies == run(layout, "none")[0]
    assert accepted > 30
    if DEVICE == "cpu":
        assert accepted == run(Layout(runs_ahead=layout.runs_ahead), config)[1]


def test_another_models_assistant_is_refused(family, assistant):
    config = json.dumps({"model": str(assistant("gemma4"))})
    for target in "gemma4_e2b", "gemma3":
        assert "finds no such cache" in refusal(family(target), "--speculative-config", config)
