"""SmolVLM-256M-Instruct, with its real weights."""

import json

import transformers

from support.pictures import sign, user
from support.programs import VISION_MODEL, real_model_folder
from support.server import DEVICE, Server
from support.vision import DTYPE, VisionReference, see

# Three tiles, in place of thirteen.
SMALLER = {"size": {"longest_edge": 1024}}


def test_it_describes_a_picture_as_in_transformers():
    folder = real_model_folder(VISION_MODEL)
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
