"""Sailfin as a user has it, away from the checkout."""

import os
import subprocess
import sys
import venv

from support.programs import BUILD, real_model_folder
from support.server import DEVICE, Server

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


def run(*command, **settings):
    """The output of a command that must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, **settings)
    assert done.returncode == 0, (
        f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    )
    return done.stdout


def cmake_install(prefix):
    run("cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


def pip_install(folder, *arguments, env=None):
    """Into a new environment that has nothing else, not even pip."""
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    run(*pip, "install", "--no-compile", *arguments, env={**os.environ, **(env or {})})
    return folder


def assert_command_answers(environment):
    server = Server(real_model_folder(), "--device", DEVICE, "--max-model-len", 256)
    server.command[0] = str(environment / "bin" / "sailfin")
    with server:
        reply = server.post("/v1/chat/completions", messages=QUESTION, temperature=0, max_tokens=12)
    assert "Paris" in reply["choices"][0]["message"]["content"]


def assert_package_answers(environment):
    script = f"""
from sailfin import LLM, SamplingParams
llm = LLM({str(real_model_folder())!r}, device={DEVICE!r}, max_model_len=256)
print(llm.chat({QUESTION!r}, SamplingParams(temperature=0, max_tokens=12))[0].outputs[0].text)
"""
    assert "Paris" in run(environment / "bin" / "python", "-I", "-c", script, cwd=environment)
