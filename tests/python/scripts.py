"""Runs a user's script in a Python of its own, which has no other package."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

from support.programs import BUILD, ROOT
from support.server import DEVICE

PACKAGE_ROOT = ROOT / "python"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(PACKAGE_ROOT), "SAILFIN_BUILD_DIR": str(BUILD)}
TIMEOUT = 60
# As support.server.TINY.
TINY_KEYWORDS = {
    "device": DEVICE,
    "load_format": "dummy",
    "hf_overrides": {"num_hidden_layers": 1},
    "num_gpu_blocks_override": 256,
    "block_size": 16,
}
PREAMBLE = f"""
import os, signal, sys, threading, time
from sailfin import LLM, SamplingParams
signal.signal(signal.SIGINT, signal.default_int_handler)
MODEL, TINY = sys.argv[1], {TINY_KEYWORDS!r}
ENDLESS = SamplingParams(max_tokens=4000, ignore_eos=True)
SHORT = SamplingParams(max_tokens=3, ignore_eos=True)
"""


@contextmanager
def started(source, model, env=None):
    with subprocess.Popen(
        [sys.executable, "-S", "-u", "-c", PREAMBLE + textwrap.dedent(source), str(model)],
        env={**ENVIRONMENT, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    """The words that it has yet to print."""
    output, errors = process.communicate(timeout=TIMEOUT)
    assert process.returncode == status, errors
    return output.split()


def run(source, model, env=None):
    with started(source, model, env) as process:
        return finish(process)
