"""Where the built programs are, and which real model the tests use."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SAILFIN_BUILD_DIR", ROOT / "build")).resolve()
REAL_MODEL = os.environ.get("SAILFIN_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
VISION_MODEL = os.environ.get("SAILFIN_TEST_VISION_MODEL", "HuggingFaceTB/SmolVLM-256M-Instruct")
LARGER_MODEL = os.environ.get("SAILFIN_TEST_LARGER_MODEL", "HuggingFaceTB/SmolLM2-1.7B-Instruct")


def program(name):
    path = BUILD / "bin" / name
    assert path.exists(), f"{path} is missing: run `make test`, or set SAILFIN_BUILD_DIR"
    return path


def real_model_folder(name=REAL_MODEL):
    """A real model's files, downloaded by huggingface_hub unless it is a folder."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    wanted = ["model.safetensors", "config.json", "generation_config.json", "token*", "special*"]
    wanted += ["*processor_config.json", "chat_template.json"]
    return Path(snapshot_download(name, allow_patterns=wanted))
