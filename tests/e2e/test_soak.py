"""bench/soak.py, for a few seconds."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.checkpoints import RECIPES, write_checkpoint
from support.programs import ROOT, program
from support.server import DEVICE


@pytest.mark.parametrize("drafter", ["default", "the model itself"])
def test_a_short_soak(tmp_path, monkeypatch, drafter):
    # The freed memory that ASan holds back would look like growth.
    monkeypatch.setenv("ASAN_OPTIONS", f"{os.environ.get('ASAN_OPTIONS', '')}:quarantine_size_mb=1")
    folder = write_checkpoint(RECIPES["qwen2"], tmp_path)
    command = [sys.executable, ROOT / "bench/soak.py", program("sailfin"), folder]
    flags = f"--seconds 4 --streams 200 --cases 24 --idle-seconds 2 --device {DEVICE}"
    flags += " --num-gpu-blocks-override 96"
    if DEVICE == "cuda":  # Or it answers faster than streams pile up.
        flags += " --max-num-seqs 4 --block-size 16 --num-gpu-blocks-override 34"
        flags += " --hicache-ratio 5"
    if drafter != "default":
        config = {"model": str(folder), "enable_adaptive_verification": False}
        command += ["--speculative-config", json.dumps(config)]
    result = subprocess.run([*command, *flags.split()], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "ok   Wrong answers and errors: 0\n" in result.stdout
    assert "ok   Host tier: " in result.stdout
    accepted, drafted = map(int, re.search(r"(\d+) accepted of (\d+)", result.stdout).groups())
    assert drafter == "default" or 0 < accepted < drafted
