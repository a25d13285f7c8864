"""The real model, quantized by compressed-tensors, with the perplexity that the library gives it.

    PYTHONPATH=tests python -m support.real_quantized FOLDER

prepares a folder for SAILFIN_TEST_QUANTIZED, for a machine with no network or without the library.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
import transformers
from compressed_tensors.quantization import preset_name_to_scheme

from support.packers import compress
from support.programs import real_model_folder

PRESETS = ["W4A16", "FP8_DYNAMIC"]
WINDOW = 512
# Two programs that round inputs to FP8 round many of them differently. Over this many words,
# the noise that this leaves in a perplexity is a few tenths of a percent.
WORDS_FOR_A_GPU = 6000


def prose(words: int) -> str:
    """English that comes with Python."""
    chapters = ["objects", "execmodel", "exceptions", "calls", "types"]
    return " ".join(" ".join(topics[name] for name in chapters).split()[:words])


def quantize(preset: str, folder: Path) -> None:
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if scheme.weights.group_size:
        scheme.weights.group_size = 64  # 128 does not divide the model's width.
    original = real_model_folder()
    with tempfile.TemporaryDirectory() as scratch:
        compress(original, Path(scratch), {"all": scheme}, ["lm_head"])
        shutil.move(Path(scratch) / "quantized", folder)
    for file in original.glob("token*"):
        shutil.copy(file, folder)


@torch.no_grad()
def perplexity(model: torch.nn.Module, windows: list[torch.Tensor]) -> float:
    losses = [model(ids[None], labels=ids[None]).loss * (len(ids) - 1) for ids in windows]
    return (sum(losses) / sum(len(ids) - 1 for ids in windows)).exp().item()


def prepare(preset: str, folder: Path, words: int) -> None:
    """Writes the checkpoint, text.txt, and the library's figures in library.json."""
    quantize(preset, folder)
    text = prose(words)
    (folder / "text.txt").write_text(text, "utf-8")
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    windows = [ids for ids in torch.tensor(tokens).split(WINDOW) if len(ids) > 1]

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    as_saved = with_exact_inputs = perplexity(model, windows)
    schemes = [getattr(layer, "quantization_scheme", None) for layer in model.modules()]
    if rounding := [scheme for scheme in schemes if scheme and scheme.input_activations]:
        for scheme in rounding:
            scheme.input_activations = None
        with_exact_inputs = perplexity(model, windows)
        assert with_exact_inputs != as_saved, "the library did not round the inputs"
    figures = {
        "windows": [ids.tolist() for ids in windows],
        "perplexity": as_saved,
        "perplexity_with_exact_inputs": with_exact_inputs,
    }
    (folder / "library.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True)
    for name in PRESETS:
        prepare(name, Path(sys.argv[1]) / name, WORDS_FOR_A_GPU)
