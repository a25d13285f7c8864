"""Starts the server on small checkpoints. Reading them is the same for every device."""

import subprocess

from support.checkpoints import VOCAB_SIZE
from support.parity import Reference, complete, random_prompts
from support.programs import program
from support.server import Server, sailfin

FLAGS = ["--device", "cpu", "--dtype", "float32", "--max-num-seqs", "2"]


def serve(folder, *flags):
    return Server(folder, *FLAGS, *flags)


def assert_served_as(folder, reference_folder, *flags):
    """The server's model of `folder` must be transformers' model of `reference_folder`."""
    with serve(folder, "--max-model-len", 128, "--num-gpu-blocks-override", 8, *flags) as server:
        sequences, _ = complete(server, random_prompts(0, [100], VOCAB_SIZE), 4)
    Reference(reference_folder, "float32").check(sequences)
    return server


def refusal(folder, *flags):
    """The one message with which the server declines to start."""
    command = [program("sailfin"), "serve", folder, "--port=0", *FLAGS, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1, result.stderr
    *before, message = result.stderr.splitlines()
    assert not any("error" in line.lower().replace(str(folder), "") for line in before)
    return message


def inspection(folder, *flags, status=0):
    """What `inspect` prints for the flags of `serve` and `refusal`."""
    result = sailfin("inspect", folder, *FLAGS, *flags)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


def assert_inspect_says(message, folder, *flags):
    """`message` is from `refusal`."""
    assert f"no: {message.partition('error: ')[2]}\n" in inspection(folder, *flags, status=2)
