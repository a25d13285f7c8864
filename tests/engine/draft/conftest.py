import functools

import pytest
import transformers

from support.checkpoints import Recipe, experts, heads, write_checkpoint
from support.drafters import make_head, save_head

# A target gains only from a drafter that has far fewer layers.
DEEP = {**heads(4, 2, 64), "num_hidden_layers": 10}
WINDOWS = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"] * 5}
MODELS = {
    "llama": Recipe("llama", DEEP),
    "windows": Recipe("ministral", {**DEEP, **WINDOWS}),
    "mixtral": Recipe("mixtral", {**DEEP, **experts(4, 2), "intermediate_size": 72}),
    # Two ranks cannot divide its heads.
    "small": Recipe("llama", {**heads(3, 1, 64), "hidden_size": 72, "num_hidden_layers": 1}),
}


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Gives the folder of one of MODELS, or of a "head" for any of the deep ones."""

    @functools.cache
    def write(name):
        folder = tmp_path_factory.mktemp(name)
        if name != "head":
            return write_checkpoint(MODELS[name], folder)
        target = transformers.AutoModelForCausalLM.from_pretrained(write("llama"))
        return save_head(make_head(target, [2, 5, 7]), folder, "original", None, False)

    return write
