"""bench/hand_over.py, on the CPU with a tiny model."""

import json
import sys

from support.installation import run
from support.programs import ROOT, program

# A prompt of 256 tokens has 30 MiB, which is worth three streams.
SHAPE = {"layers": 8, "hidden": 32, "intermediate": 32, "vocab": 256, "kv_heads": 32}


def test_every_byte_moves_in_several_streams_between_tp_sizes():
    output = run(
        *(sys.executable, ROOT / "bench" / "hand_over.py", program("sailfin"), "--device", "cpu"),
        *("--shape", json.dumps(SHAPE), "--tokens", 256, "--repeats", 1, "--decode-tp", 2),
    )
    rows = [line.strip("| ").split(" | ") for line in output.splitlines()[2:]]
    assert [row[:3] for row in rows] == [["UCX", "256", "0.03"], ["TCP", "256", "0.03"]]
