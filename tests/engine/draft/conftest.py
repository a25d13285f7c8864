import functools

import pytest
import torch
import transformers

from support.block_drafters import SELECTOR, SpeculatorsDrafter, ZLabDrafter, windows
from support.checkpoints import Recipe, edit_tensors, experts, heads, write_checkpoint
from support.drafters import FAVOURED, make_head, save_head

# A target gains only from a drafter that has far fewer layers.
DEEP = {**heads(4, 2, 64), "num_hidden_layers": 10}
WINDOWS = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"] * 5}
MODELS = {
    "llama": Recipe("llama", DEEP),
    "keen": Recipe("llama", DEEP),
    "windows": Recipe("ministral", {**DEEP, **WINDOWS}),
    "mixtral": Recipe("mixtral", {**DEEP, **experts(4, 2), "intermediate_size": 72}),
    # Two ranks cannot divide its heads.
    "small": Recipe("llama", {**heads(3, 1, 64), "hidden_size": 72, "num_hidden_layers": 1}),
}


def make_keen(tensors):
    """One of FAVOURED is then the best for most states, and so for a random drafter's too."""
    head = tensors["lm_head.weight"]
    direction = head[FAVOURED[0]].clone()
    head /= 32
    head[FAVOURED] = torch.stack([direction, -direction])


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the folder of one of MODELS, or of a drafter for any of the deep ones."""

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        if name in MODELS:
            write_checkpoint(MODELS[name], folder)
            if name == "keen":
                edit_tensors(folder / "model.safetensors", make_keen)
            return folder
        target = transformers.AutoModelForCausalLM.from_pretrained(write("llama"))
        if name == "dflash2":
            return ZLabDrafter(target, windows(20), SELECTOR).save(folder)
        if name == "dspark":
            keys = {"markov_rank": 16, "markov_head_type": "rnn", "draft_vocab_size": 64}
            return SpeculatorsDrafter(target, "DSpark", [2, 9], **keys).save(folder)
        return save_head(make_head(target, [2, 5, 7]), folder, "original", None, False)

    return write
