"""Weights that change while they load."""

import fcntl
import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest
from safetensors.torch import load_file, save_file

from python.scripts import finish, started
from support.loading import FLAGS
from support.programs import program

FIRST, SECOND = "first.safetensors", "second.safetensors"


@pytest.fixture
def folder(checkpoint):
    folder = checkpoint("mistral")
    tensors = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = dict.fromkeys(tensors, FIRST) | {"model.norm.weight": SECOND}
    for shard in (FIRST, SECOND):
        save_file({name: tensors[name] for name in shards if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    return folder


@contextmanager
def second_shard_held(folder):
    """A lease makes the loader wait to open that shard. Gives a function that waits for it to."""
    with open(folder / SECOND, "rb") as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # Unlike SIGIO, it is ignored.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)

        def wait_for_loader():
            deadline = time.monotonic() + 30
            while fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_WRLCK:
                assert time.monotonic() < deadline
                time.sleep(0.01)

        yield wait_for_loader


def rewrite(path):
    path.write_bytes(path.read_bytes())


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda path: os.truncate(path, 0), "was truncated while it was loading"),
        # The rest of the last page reads as zeros, without a signal.
        (lambda path: os.truncate(path, path.stat().st_size - 2), "was truncated"),
        (rewrite, "was written to while it was loading"),
    ],
)
def test_the_start_names_the_file(folder, change, complaint):
    command = [program("sailfin"), "serve", folder, "--port=0", *FLAGS]
    with second_shard_held(folder) as wait_for_loader:
        server = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        wait_for_loader()
        change(folder / FIRST)
    try:
        _, log = server.communicate(timeout=30)
    finally:
        server.kill()
    assert server.returncode == 1 and f"{folder / FIRST} {complaint}" in log


def test_python_gets_an_exception_and_keeps_its_own_handler(folder):
    script = """
        signal.signal(signal.SIGBUS, lambda *_: print("own"))
        try:
            LLM(MODEL, device="cpu")
        except Exception as error:
            print(error)
        signal.raise_signal(signal.SIGBUS)
        """
    with ExitStack() as stack:
        with second_shard_held(folder) as wait_for_loader:
            process = stack.enter_context(started(script, folder))
            wait_for_loader()
            os.truncate(folder / FIRST, 100_000)
        words = finish(process)
    assert words[:3] == [str(folder / FIRST), "was", "truncated"] and words[-1] == "own"
