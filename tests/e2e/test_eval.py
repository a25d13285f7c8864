"""`sailfin eval perplexity` on the real model, against transformers."""

import shutil

import pytest
import torch
import transformers
from compressed_tensors.quantization import preset_name_to_scheme

from support.packers import compress
from support.programs import ROOT, real_model_folder
from support.server import DEVICE, sailfin

WINDOW = 160
# On a CPU, the whole model takes the references a minute.
LAYERS = 3 if DEVICE == "cpu" else 30
DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"


def evaluate(*arguments):
    return sailfin("eval", "perplexity", *arguments, "--device", DEVICE, "--dtype", DTYPE)


@torch.inference_mode()
def logprobs(folder, windows):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    return torch.cat([model(window[None]).logits[0, :-1].log_softmax(-1) for window in windows])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    real = real_model_folder()
    model = transformers.AutoModelForCausalLM.from_pretrained(real, num_hidden_layers=LAYERS)
    model.save_pretrained(folder)
    for file in real.glob("token*"):
        shutil.copy(file, folder)
    return folder


@pytest.mark.parametrize("preset", ["W4A16", "FP8_DYNAMIC"])
def test_scores_a_quantized_model_against_its_original(original, tmp_path, preset):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if scheme.weights.group_size:
        scheme.weights.group_size = 64  # 128 does not divide the model's width.
    scheme.input_activations = None  # A GPU would round them, and transformers here does not.
    compress(original, tmp_path, {"all": scheme}, ["lm_head"])
    for file in original.glob("token*"):
        shutil.copy(file, tmp_path / "quantized")
    text = tmp_path / "text"
    text.write_text(" ".join((ROOT / "LICENSE").read_text().split()[:180]))

    done = evaluate(tmp_path / "quantized", text, "--against", original, "--max-model-len", WINDOW)
    assert done.returncode == 0, done.stderr
    lines = (line.rstrip("%").split(":") for line in done.stdout.splitlines())
    report = {name: float(value) for name, value in lines}

    tokens = transformers.AutoTokenizer.from_pretrained(original)(text.read_text()).input_ids
    windows = torch.tensor(tokens).split(WINDOW)
    assert len(windows) == 2
    targets = torch.cat([window[1:] for window in windows])
    own, other = logprobs(tmp_path / "dequantized", windows), logprobs(original, windows)
    loss = torch.nn.functional.nll_loss
    tolerance = 0.001 if DEVICE == "cpu" else 0.01
    assert report.pop("Tokens scored") == len(targets)
    # A near tie may go either way.
    agreement = 100 * (own.argmax(-1) == other.argmax(-1)).float().mean().item()
    assert report.pop("Same top token") == pytest.approx(agreement, abs=500 * tolerance)
    divergence = (other.exp() * (other - own)).sum(-1).mean().item()
    assert report.pop("KL divergence") == pytest.approx(divergence, abs=tolerance)
    expected = {
        "Perplexity": loss(own, targets).exp().item(),
        "Reference perplexity": loss(other, targets).exp().item(),
    }
    assert report == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    ("content", "flags", "reason"),
    [
        (None, (), "story.txt"),
        ("", (), "has no token to score"),
        ("Two words", ("--max-model-len", 1), "at least 2"),
        ("Two words", ("--max-model-len", "1m"), "the model is made for"),
    ],
)
def test_bad_input_is_refused(tmp_path, content, flags, reason):
    text = tmp_path / "story.txt"
    if content is not None:
        text.write_text(content)
    done = evaluate(real_model_folder(), text, *flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert reason in done.stderr.splitlines()[-1]
