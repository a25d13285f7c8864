"""Runs a script of bench/ on the CPU: the real engine with a tiny model, and a fake op_bench."""

import json
import os
import shutil
import subprocess
import sys

from support.programs import ROOT, program

FAKES = ROOT / "tests" / "bench"
TINY = "layers=1,hidden=32,intermediate=32,vocab=256,query_heads=2,kv_heads=1,head_dim=16"
# The wide head makes a step slow enough to reach the client alone.
SLOW = f"--shape {TINY},vocab=1000000"

# Serves what vLLM is asked to, with Sailfin.
FAKE_VLLM = """
import os, sys
foreign = {"--skip-tokenizer-init", "--disable-log-stats", "--disable-uvicorn-access-log"}
flags = [word for word in sys.argv[2:] if word not in foreign]
flags = [word for word in flags if not word.startswith("--worker-cls=")]
own = ["--device", "cpu", "--speculative-config", "none"]
os.execv(os.environ["SAILFIN"], ["sailfin", "serve", *own, *flags])
"""


class Script:
    def __init__(self, folder, name="rows.py"):
        self.path = ROOT / "bench" / name
        self.folder = folder
        self.json = folder / "rows.json"
        (folder / "bin").mkdir()
        (folder / "bin/sailfin").symlink_to(program("sailfin"))
        (folder / "lib").symlink_to(program("sailfin").parents[1] / "lib")
        for tool in ("op_bench", "link_bench"):
            source = (FAKES / f"fake_{tool}.py").read_text()
            (folder / "bin" / tool).write_text(f"#!{sys.executable}\n{source}")
            (folder / "bin" / tool).chmod(0o755)
        self.install_vllm(FAKE_VLLM)
        shutil.copy(FAKES / "fake_vllm_ops.py", folder / "vllm/_custom_ops.py")
        (folder / "vllm/scalar_type.py").write_text("class scalar_types: uint4b8 = 0")

    def install_vllm(self, source):
        package = self.folder / "vllm/entrypoints/cli"
        package.mkdir(parents=True, exist_ok=True)
        (self.folder / "vllm/__init__.py").touch()
        (package / "main.py").write_text(source)

    def start(self, words, fault=""):
        command = [sys.executable, self.path, "--device", "cpu", "--shape", TINY]
        command += ["--programs", self.folder, "--json", self.json, *words.split()]
        variables = {"FAULT": fault, "PYTHONPATH": self.folder, "SAILFIN": program("sailfin")}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env={**os.environ, **variables}, **pipes)

    def run(self, words, statuses, fault=""):
        with self.start(words, fault) as process:
            output = process.communicate()[0]
        assert process.returncode in statuses and "Traceback" not in output, output
        return output

    def results(self):
        return json.loads(self.json.read_text())["results"]
