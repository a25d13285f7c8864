"""The real model, quantized by compressed-tensors, against the same checkpoint in that library."""

import json
import math
import os
import re
import statistics
from pathlib import Path

import pytest

from support.server import DEVICE, Server, sailfin

SCHEMES = {"W4A16": "int4 in groups of 64: 120", "FP8_DYNAMIC": "FP8 (dynamic): 120"}
# A CPU never rounds the inputs of FP8 layers. In float32 it needs few words to agree closely.
FIGURE = "perplexity_with_exact_inputs" if DEVICE == "cpu" else "perplexity"
TOLERANCE = 0.001 if DEVICE == "cpu" else 0.01
FLAGS = ["--device", DEVICE, "--dtype", "float32" if DEVICE == "cpu" else "bfloat16"]
WORDS_FOR_A_CPU = 200


@pytest.fixture(scope="module", params=SCHEMES)
def folder(request, tmp_path_factory):
    if prepared := os.environ.get("SAILFIN_TEST_QUANTIZED"):
        return Path(prepared) / request.param
    # Imported late, since a prepared folder needs no library.
    from support.real_quantized import WORDS_FOR_A_GPU, prepare

    target = tmp_path_factory.mktemp("real") / request.param
    prepare(request.param, target, WORDS_FOR_A_CPU if DEVICE == "cpu" else WORDS_FOR_A_GPU)
    return target


@pytest.fixture
def library(folder):
    return json.loads((folder / "library.json").read_text())


def assert_near(perplexity, library):
    print(f"perplexity {perplexity:.4f}, and {library[FIGURE]:.4f} in the library")
    assert perplexity == pytest.approx(library[FIGURE], rel=TOLERANCE)


def test_eval_gives_the_librarys_perplexity(folder, library):
    window = ["--max-model-len", len(library["windows"][0])]
    done = sailfin("eval", "perplexity", folder, folder / "text.txt", *window, *FLAGS)
    assert done.returncode == 0, done.stderr
    scored, perplexity = map(float, re.findall(r": +([\d.]+)", done.stdout))
    assert scored == sum(len(tokens) - 1 for tokens in library["windows"])
    assert_near(perplexity, library)


def test_the_server_gives_that_perplexity_and_makes_sense(folder, library):
    limits = ["--max-model-len", 1024, "--max-num-seqs", 4, "--num-gpu-blocks-override", 256]
    with Server(folder, *FLAGS, *limits) as server:
        scores = server.post(
            "/v1/completions", prompt=library["windows"], max_tokens=1, echo=True, logprobs=0
        )
        counting = server.post(
            "/v1/completions", prompt="1, 2, 3, 4, 5, 6,", max_tokens=10, temperature=0
        )
    assert SCHEMES[folder.name] in server.log
    assert counting["choices"][0]["text"].startswith(" 7, 8, 9,")
    logprobs = [
        logprob
        for choice in scores["choices"]
        for logprob in choice["logprobs"]["token_logprobs"][1:-1]
    ]
    assert_near(math.exp(-statistics.fmean(logprobs)), library)
