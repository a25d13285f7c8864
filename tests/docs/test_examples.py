"""Every block of code in the docs runs, or is a quotation of our sources, or is in NOT_RUN."""

import functools
import os
import re
import shlex
import shutil
import sys

import pytest

from support.installation import run
from support.pages import PAGES, blocks_of, sailfin_commands
from support.programs import BUILD, ROOT, program, real_model_folder
from support.server import DEVICE, TINY, Server, sailfin

# By page and by a piece of the block. The parser still checks the flags of each `sailfin` command.
NOT_RUN = {
    ("README.md", "make serve"): "builds, and runs these tests",
    ("README.md", "pip install"): "tests/package does it",
    ("docs/adding-a-model.md", "make test-python"): "runs other tests",
    ("docs/agents.md", "codex"): "needs Codex; test_agents.py runs it with the page's settings",
    ("docs/agents.md", "from agents import"): "needs the SDK; test_agents.py runs it",
    ("docs/agents.md", "from pydantic_ai import"): "needs the SDK; test_agents.py runs it",
    (
        "docs/agents.md",
        "import anthropic",
    ): "needs a model that calls tools; test_agents.py has one",
    ("docs/api.md", "--ssl-certfile"): "needs a certificate; test_api_tls.py makes one",
    ("docs/benchmarks.md", "bench one-batch"): "takes minutes on a CPU",
    ("docs/benchmarks.md", "bench throughput"): "takes hours on a CPU",
    ("docs/benchmarks.md", "--live-conversations"): "takes 30 minutes; tests/cli/bench replays",
    ("docs/benchmarks.md", "bench/rows.py"): "needs a GPU",
    ("docs/benchmarks.md", "bench/sweep.py"): "needs a GPU",
    ("docs/benchmarks.md", "link_bench"): "needs a GPU",
    ("docs/cpp.md", "cmake --install"): "tests/package does it",
    ("docs/embeddings.md", "sailfin serve"): "needs its own server; tests/engine/pooling has one",
    ("docs/flags.md", "bench one-batch"): "takes minutes on a CPU",
    ("docs/images.md", "--image"): "needs a model that sees; tests/models/vision has the command",
    ("docs/install.md", "FILE.whl"): "tests/package does it",
    ("docs/install.md", "pip install ."): "tests/package does it",
    ("docs/kernels.md", "compute-sanitizer"): "needs a GPU",
    ("docs/lora.md", "sailfin serve"): "needs adapters; tests/lora writes some",
    ("docs/lora.md", "import LoRARequest"): "needs an adapter; tests/python writes some",
    ("docs/models.md", "MiniMax-M3-MXFP8"): "needs four GPUs",
    ("docs/models.md", "DeepSeek-V3.1"): "needs eight GPUs",
    ("docs/models.md", "./llama-8b"): "takes minutes on a CPU",
    ("docs/operations.md", "bench/soak.py"): "needs a GPU",
    ("docs/parallelism.md", "--nnodes"): "needs two hosts",
    ("docs/parsers.md", "parser_bench"): "builds",
    ("docs/performance.md", "bench/rows.py --json"): "needs a GPU",
    ("docs/performance.md", "bench/rows.py V1"): "needs a GPU",
    ("docs/performance.md", "bench/rows.py G"): "needs a GPU",
    ("docs/performance.md", "bench/rows.py L"): "needs a GPU",
    ("docs/performance.md", "bench/rows.py W"): "needs a GPU",
    ("docs/performance.md", "bench/rows.py E"): "needs a GPU",
    ("docs/performance.md", "bench/rows.py I"): "needs a GPU",
    ("docs/performance.md", "bench/sweep.py"): "needs a GPU",
    ("docs/performance.md", "bench/cpu_rows.py"): "needs llama.cpp",
    ("docs/speculation.md", "eagle3"): "needs a gated model; tests/engine/draft has tiny heads",
    ("docs/tokenizers.md", "save_pretrained"): "is transformers' code, and rewrites the folder",
}
NOT_CODE = {"", "text", "json", "jsonl", "yaml", "ini", "toml"}
# All that a script can call, so that a new block cannot install or delete anything.
TOOLS = ["cat", "curl", "env", "grep", "head", "sed", "sleep", "tail", "wc"]
SERVER_URL = "http://127.0.0.1:8000"
# The small model stands in for each of these.
MODELS = re.compile(
    r"(?<![\w/-])(MODEL|QUANTIZED|ORIGINAL|\./my-model|(HuggingFaceTB|Qwen|google|openai)/[\w.-]+)"
    r"(?![\w=])"
)
# A server has one random layer, and is stopped once it is ready.
SERVE = shlex.join(map(str, ["serve", *TINY, "--num-gpu-blocks-override", 1024]))
PRELUDE = f"""
set -euo pipefail
sailfin() {{
  [[ $1 == serve ]] || {{ "$PROGRAM" "$@"; return; }}
  exec {{log}}< <(exec "$PROGRAM" {SERVE} "${{@:2}}" --port=0 2>&1)
  sed '/Ready at/q' <&$log
  kill $! && wait $!
}}
"""
BLOCKS = [block for page in PAGES for block in blocks_of(page) if block.language not in NOT_CODE]


def squeezed(text):
    return " ".join(text.split())


@functools.cache
def compiled_or_tested_code():
    patterns = ["examples/cpp/*", "src/models/families/*", "tests/support/checkpoints.py"]
    return squeezed("".join(path.read_text() for each in patterns for path in ROOT.glob(each)))


def is_listed(block):
    return any(page == block.page and piece in block.text for page, piece in NOT_RUN)


TO_RUN = [
    block
    for block in BLOCKS
    if not is_listed(block) and squeezed(block.text) not in compiled_or_tested_code()
]


@pytest.fixture(scope="module")
def server():
    # The context is what ends a long reply.
    limits = ["--max-model-len", 128, "--num-gpu-blocks-override", 256]
    with Server(real_model_folder(), "--device", DEVICE, *limits) as running:
        yield running


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    for name in TOOLS:
        (tools / name).symlink_to(shutil.which(name))
    return os.environ | {
        "PATH": str(tools),
        "PROGRAM": str(program("sailfin")),
        "PYTHONPATH": str(ROOT / "python"),
        "SAILFIN_BUILD_DIR": str(BUILD),
    }


@pytest.mark.parametrize("page", sorted({block.page for block in TO_RUN}))
def test_examples_run(page, server, environment, tmp_path):
    """A page's blocks share a folder, and those in Python are one script."""
    model = str(real_model_folder())
    scripts = {"sh": [], "python": []}
    for block in TO_RUN:
        if block.page != page:
            continue
        assert block.language in scripts, f"this is neither in our sources nor listed: {block}"
        assert set(re.findall(r"https?://[\w.:-]+", block.text)) <= {SERVER_URL}, block
        text = MODELS.sub(model, block.text)
        scripts[block.language].append(text.replace(SERVER_URL, server.url))

    (tmp_path / "text.txt").write_text("A sailfin is a fish with a tall fin on its back. " * 4)
    # With this, curl fails on an error status.
    (tmp_path / ".curlrc").write_text("fail-with-body\n")
    settings = {"cwd": tmp_path, "env": environment | {"CURL_HOME": str(tmp_path)}, "input": ""}
    for script in scripts["sh"]:
        run(shutil.which("bash"), "-c", PRELUDE + script, **settings)
    if scripts["python"]:
        run(sys.executable, "-c", "\n".join(scripts["python"]), **settings)


def flags_are_right(arguments):
    """The parser reports unknown words last of all, so one that we add keeps the command from
    running, and is the only complaint if all else is in order."""
    return "argument was not expected: --zzzzzz (" in sailfin(*arguments, "--zzzzzz").stderr


def test_the_flags_of_blocks_that_are_not_run():
    scripts = [block.text for block in BLOCKS if is_listed(block) and block.language == "sh"]
    commands = [words for script in scripts for words in sailfin_commands(script)]
    assert len(commands) >= 8
    assert [
        words for words in commands if words != ["--version"] and not flags_are_right(words)
    ] == []


@pytest.mark.parametrize("flags", ["--no-such-flag", "--max-model-len many", "--port"])
def test_a_wrong_flag_is_caught(flags):
    (words,) = sailfin_commands(f"true  # it's a comment\nA=1 sailfin serve \\\n M {flags} | cat")
    assert words[:2] == ["serve", "M"] and not flags_are_right(words)


@pytest.mark.parametrize(("page", "piece"), NOT_RUN)
def test_each_listed_piece_means_one_block(page, piece):
    assert len([block for block in BLOCKS if block.page == page and piece in block.text]) == 1
