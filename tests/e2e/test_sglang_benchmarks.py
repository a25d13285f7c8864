"""SGLang's published benchmark lines, and its load generator, with small counts."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from checkpoint.hub.mock_hub import MockHub
from support.packages import package_file
from support.server import DEVICE, Server, sailfin

SHAREGPT = "anon8231489123/ShareGPT_Vicuna_unfiltered"
SHAREGPT_FILE = "ShareGPT_V3_unfiltered_cleaned_split.json"
CHATS = [("What is a sailfin?", "A fish with a tall fin."), ("Is snow white?", "So it is.")]
SHAREGPT_TEXT = json.dumps([{"conversations": [{"value": q}, {"value": a}]} for q, a in CHATS])
# These follow each line: the last value of a flag wins.
SMALL = f"--device {DEVICE} --num-gpu-blocks-override 128"
THROUGHPUT = (
    "bench throughput --model {} --disable-radix --num-prompt 3000 --attention-backend triton"
)


def run(line, folder, env=None):
    result = sailfin(*line.split(), "--result-filename", "out", cwd=folder, env=env)
    assert result.returncode == 0, result.stderr
    return result, json.loads((folder / "out").read_text().splitlines()[-1])


@pytest.fixture(scope="module")
def published_server(model):
    line = f"--model-path {model} --disable-radix-cache --trust-remote-code --tp 1"
    with Server(*f"{line} --attention-backend triton {SMALL}".split()) as server:
        yield server


def test_one_batch(model, tmp_path):
    line = f"bench one-batch --batch-size 2 --input 8 --output 4 --model {model}"
    result, record = run(f"{line} --attention-backend triton {SMALL}", tmp_path)
    assert (record["batch_size"], record["input_len"], record["output_len"]) == (2, 8, 4)
    assert result.stderr.count("--attention-backend changes nothing") == 1


def test_throughput_downloads_sharegpt_once(model, tokenizer, tmp_path):
    line = f"{THROUGHPUT.format(model)} {SMALL} --num-prompt 2 --skip-warmup"
    with closing(MockHub(repo=f"datasets/{SHAREGPT}")) as hub:
        hub.publish({SHAREGPT_FILE: SHAREGPT_TEXT.encode()})
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        for _ in range(2):
            hub.seen.clear()
            _, record = run(line, tmp_path, env)
            assert record["dataset_name"] == "sharegpt"
            assert sorted(record["output_lens"]) == sorted(
                len(tokenizer.encode(a)) for _, a in CHATS
            )
        assert hub.seen == []
    cached = hf_hub_download(
        SHAREGPT, SHAREGPT_FILE, repo_type="dataset", cache_dir=tmp_path, local_files_only=True
    )
    assert Path(cached).read_text() == SHAREGPT_TEXT


@pytest.mark.parametrize("offline", ["0", "1"])
def test_throughput_without_sharegpt_says_so_and_generates_lengths(model, tmp_path, offline):
    line = f"{THROUGHPUT.format(model)} {SMALL} --num-prompt 1 --skip-warmup"
    line += " --load-format dummy --hf-overrides.num_hidden_layers 1"
    with closing(MockHub()) as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": offline}
        result, record = run(line, tmp_path, env)
        assert bool(hub.seen) == (offline == "0")
    assert "ShareGPT cannot be downloaded" in result.stderr
    assert (record["dataset_name"], record["input_lens"]) == ("chat", [225])


def test_serve_and_its_load(published_server, tmp_path):
    line = "bench serve --backend sglang --dataset-name random --random-input 20 --random-output 5"
    line += f" --random-range-ratio 1 --num-prompts 4 --port {published_server.http.base_url.port}"
    _, record = run(line, tmp_path)
    assert (record["input_lens"], record["output_lens"]) == ([20] * 4, [5] * 4)


def test_sglangs_own_load_generator_gets_every_token(published_server, tmp_path):
    script = package_file("sglang==0.4.6.post5", "sglang/bench_serving.py")
    (tmp_path / "chats.json").write_text(SHAREGPT_TEXT)
    line = f"--backend sglang --base-url {published_server.url} --dataset-path chats.json"
    line += " --num-prompts 2 --sharegpt-output-len 8 --output-file out --output-details"
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"}
    subprocess.run([sys.executable, script, *line.split()], cwd=tmp_path, env=env, check=True)
    record = json.loads((tmp_path / "out").read_text())
    assert record["completed"] == 2 and record["errors"] == ["", ""]
    assert record["output_lens"] == [8, 8] and all(record["generated_texts"])
    assert all(record["itls"])
