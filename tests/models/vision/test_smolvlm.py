"""SmolVLM-256M-Instruct, with its real weights."""

import json
import os
from pathlib import Path

import pytest
import transformers
from huggingface_hub import snapshot_download

from support.pictures import sign, user
from support.server import DEVICE, Server
from support.vision import DTYPE, VisionReference, see

MODEL = os.environ.get("SAILFIN_TEST_VISION_MODEL", "HuggingFaceTB/SmolVLM-256M-Instruct")
# Three tiles, in place of thirteen.
SMALLER = {"size": {"longest_edge": 1024}}


@pytest.fixture(scope="module")
def folder():
    if Path(MODEL).is_dir():
        return MODEL
    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])


def test_it_describes_a_picture_as_in_transformers(folder):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor = transformers.Idefics3ImageProcessorPil.from_pretrained(
        folder, **SMALLER
    )
    messages = [user(sign("STOP", "red", (640, 300)), "Which word is under the circle?")]
    flags = ["--dtype", DTYPE, "--mm-processor-kwargs", json.dumps(SMALLER)]
    with Server(folder, "--device", DEVICE, "--max-model-len", 1024, *flags) as server:
        (seen,) = see(server, processor, messages, new_tokens=12, scored_end=10, temperature=0)
    assert "stop" in processor.decode(seen.tokens[seen.prompt_length :]).lower()
    VisionReference(folder).check([seen])
