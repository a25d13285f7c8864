"""The package's command, version and types, and what the library exports."""

import subprocess
import sys

import sailfin

from python.scripts import ENVIRONMENT
from support.programs import BUILD

USER_SCRIPT = """
from typing import assert_type
from sailfin import LLM, Logprob, SamplingParams

with LLM("model", max_model_len=64) as llm:
    (result,) = llm.generate(["a", {"prompt_token_ids": [1]}], SamplingParams(stop="."))
    assert_type(result.outputs[0].logprobs, list[dict[int, Logprob]] | None)
    messages = [{"role": "user", "content": "Hi"}]
    assert_type(llm.chat([messages])[0].outputs[0].text, str)
    assert_type(next(llm.stream_chat(messages)).token_ids, list[int])
    assert_type(llm.get_tokenizer().apply_chat_template(messages, tokenize=False), str)
    SamplingParams(max_tokens="many")
"""


def python(*arguments, env=ENVIRONMENT, cwd=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True)


def test_the_module_runs_the_program_of_the_same_version(tmp_path):
    assert python("-m", "sailfin", "--version").stdout == f"sailfin {sailfin.__version__}\n"
    assert python("-m", "sailfin", "serve").returncode == 1
    unbuilt = python("-m", "sailfin", env={**ENVIRONMENT, "SAILFIN_BUILD_DIR": str(tmp_path)})
    assert unbuilt.returncode == 1
    assert unbuilt.stderr.startswith("sailfin: error: bin/sailfin is in neither")


def test_mypy_sees_the_types(tmp_path):
    # On PYTHONPATH, a package counts as installed, and needs its py.typed.
    (tmp_path / "user.py").write_text(USER_SCRIPT)
    *errors, _ = python("-m", "mypy", "--strict", "user.py", cwd=tmp_path).stdout.splitlines()
    assert len(errors) == 1 and 'Argument "max_tokens"' in errors[0], errors


def test_the_library_exports_the_engine_and_one_function():
    command = ["nm", "--dynamic", "--defined-only", "--demangle", BUILD / "lib/libsailfin.so"]
    lines = subprocess.check_output(command, text=True).splitlines()
    names = [line.split(maxsplit=2)[2] for line in lines]
    assert [name for name in names if not name.startswith("sailfin::Engine::")] == ["sailfin_call"]
    assert any(name.startswith("sailfin::Engine::stats") for name in names)
