"""The program's flags, errors and signals."""

import json
import re
import runpy
import shutil
import signal
import socket
from pathlib import Path

import pytest

from support.programs import ROOT, program
from support.server import DEVICE, Server, sailfin

TINY = ["--device", DEVICE, "--load_format", "dummy", "--hf_overrides", '{"num_hidden_layers": 1}']
SMALL_CACHE = ["--num-gpu-blocks-override", 128]


def error_line(result):
    assert result.returncode == 1 and result.stdout == ""
    (line,) = result.stderr.splitlines()
    assert line.startswith("sailfin: error: ")
    return line


def test_version_is_the_projects():
    version = re.search(r'kVersion = "(.+)"', (ROOT / "src/core/version.h").read_text())
    result = sailfin("--version")
    assert (result.returncode, result.stdout) == (0, f"sailfin {version[1]}\n")


def test_flags_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "flag_tables.py"))
    page = script["current_page"](program("sailfin"))
    assert page == script["PAGE"].read_text(), "run scripts/flag_tables.py"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "command is required"),
        ("bench", "sailfin bench --help"),
        ("swim", "swim"),
        ("serve", "model is required"),
        ("serve a b", "b"),
        ("serve a b", "not expected: b"),
        ("serve a --no-such-flag", "--no-such-flag"),
        ("serve a --port", "--port"),
        ("serve a --port 65536", "65536"),
        ("serve a --port many", "many"),
        ("serve a --max-model-len 1.5K", "1.5K"),
        ("serve a --max-num-seqs 0", "--max-num-seqs"),
        ("serve --port 0 ./no_such_folder/", "no_such_folder"),
        ("bench one-batch a --batch-size 1 0", "--batch-size"),
        ("bench one-batch a --result-filename /", "--result-filename"),
        ("bench throughput a --backend runtime", "--backend"),
        ("serve a --max-num 4", "--max-num-batched-tokens or --max-num-seqs"),
        ("serve a --max-modle-len 4", "did you mean --max-model-len?"),
        ("serve a --swap-space 4 --pp-size 2", "--pipeline-parallel-size is not supported as '2'"),
        ("serve a --enable-tower-connector-lora", "only to the language model"),
        ("serve a --port 0 --speculative-config.method medusa", 'method is "medusa"'),
        ("serve a --speculative-accept-threshold-acc 0.7", "no lossy acceptance"),
        ("serve a --tokenizer b", "--tokenizer must be the model"),
        ("serve a --tp 4 --ep-size 2", "--ep-size"),
        ("serve a --attention-backend", "--attention-backend needs a value"),
        ("serve a --config none.yaml", "none.yaml"),
        ("serve a --port 0 --generation-config ./folder", "--generation-config"),
    ],
)
def test_bad_arguments_get_one_clear_line(arguments, cause, tmp_path):
    assert cause in error_line(sailfin(*arguments.split(), cwd=tmp_path))


def test_busy_port_is_reported_before_the_model_is_looked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = error_line(sailfin("serve", "./no_such_folder/", "--port", port))
    assert f"127.0.0.1:{port}" in line and "in use" in line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_the_server_with_0_though_clients_are_connected(model, stop):
    flags = ["--max_model_len=2K", "--max-num-seqs", 9, "--max_num_seqs", 3]
    flags += ["--shutdown-timeout", 0 if stop == signal.SIGTERM else 300]
    with Server("--model", model, *TINY, *SMALL_CACHE, *flags) as server:
        info = server.info()
        assert (info["max_model_len"], info["max_num_seqs"]) == (2048, 3)
        assert server.url.startswith("http://127.0.0.1:")
        request = {"prompt": [7], "n": 64, "max_tokens": 2000, "ignore_eos": True, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=request) as response:
            server.process.send_signal(stop)
            *_, error, done, _ = response.read().decode().split("\n\n")
        assert (json.loads(error[len("data: ") :])["error"]["code"], done) == (503, "data: [DONE]")
        assert server.process.wait(30) == 0


@pytest.mark.parametrize("name", ["VLLM_USE_MODELSCOPE", "SGLANG_USE_MODELSCOPE"])
def test_variable_that_asks_for_a_missing_feature_stops_the_start(name):
    assert name in error_line(sailfin("serve", "./no_such_folder/", "--port", 0, env={name: "1"}))


def test_sglangs_script_starts_with_a_line_for_each_needless_flag(model):
    spelled, dtype = ("float", "float32") if DEVICE == "cpu" else ("half", "float16")
    script = f"""--model-path {model} --tokenizer-path {model}/ --page-size 1 --dtype {spelled}
        --mem-fraction-static 0.8 --max-total-tokens 1024 --context-length 512 --pp-size 1
        --cuda-graph-bs 1 2 4 --enable-metrics --tool-call-parser qwen25 --load_dummy
        --reasoning-parser qwen3-thinking --kv_cache_dtype bf16 --device {DEVICE}"""
    with Server(*script.split(), "--json-model-override-args.num_hidden_layers", 1) as server:
        info = server.info()
        assert (info["kv_cache_tokens"], info["max_model_len"], info["dtype"]) == (1024, 512, dtype)
        needless = re.findall(r"(\S+) changes nothing", server.log)
        assert sorted(needless) == ["--cuda-graph-bs", "--enable-metrics"]


@pytest.mark.parametrize(
    ("flags", "is_greedy"),
    [
        ("", True),
        ("--generation-config vllm", False),
        ("--sampling-defaults openai --override-generation-config.temperature 0", True),
    ],
)
def test_defaults_of_sampling_come_from_where_the_flags_say(model, tmp_path, flags, is_greedy):
    shutil.copy(Path(model) / "config.json", tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"top_k": 1}))
    with Server(tmp_path, *TINY, *SMALL_CACHE, *flags.split()) as server:
        reply = server.post("/v1/completions", prompt=[7], n=4, seed=1, return_token_ids=True)
    assert (len({tuple(choice["token_ids"]) for choice in reply["choices"]}) == 1) == is_greedy


def test_atoms_internal_port_is_left_alone_beside_its_server_port(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        internal = taken.getsockname()[1]
        with Server(model, *TINY, *SMALL_CACHE, "--server-port", 0, "--port", internal) as server:
            assert server.http.base_url.port != internal


def test_download_dir_is_the_cache(tmp_path):
    arguments = ["serve", "owner/name", "--port", 0, "--download-dir", tmp_path]
    assert str(tmp_path) in error_line(sailfin(*arguments, env={"HF_HUB_OFFLINE": "1"}))
