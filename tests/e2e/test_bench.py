"""The three benchmarks on a real engine. Its model is cut to one random layer, for speed."""

import json
import re
import shutil
from pathlib import Path

import pytest

from support.server import DEVICE, Server, sailfin

NARROW = {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
OVERRIDES = json.dumps({"num_hidden_layers": 1, "intermediate_size": 256, **NARROW})
TINY = ["--device", DEVICE, "--load-format", "dummy", "--hf-overrides", OVERRIDES]
SMALL_CACHE = ["--num-gpu-blocks-override", 128]


def bench(command, folder, *arguments, status=0):
    result = sailfin("bench", command, "--result-filename", "out", *arguments, cwd=folder)
    assert result.returncode == status, result.stderr
    return result, [json.loads(line) for line in (folder / "out").read_text().splitlines()]


def test_one_batch_records_every_case_under_sglangs_keys(model, tmp_path):
    cases = ["--batch", 1, 3, "--input", 20, "--output", 5, 1, "--run_name", "--my_run"]
    result, records = bench("one-batch", tmp_path, "--model-path", model, *TINY, *cases)
    shapes = [(record["batch_size"], record["output_len"]) for record in records]
    assert shapes == [(1, 5), (1, 1), (3, 5), (3, 1)]
    assert result.stdout.count("prefill") == 4 and result.stdout.count("median decode") == 2

    record = records[2]
    prefill, decode, total = (record[f"{k}_latency"] for k in ("prefill", "median_decode", "total"))
    assert prefill > 0 and 0 < 2 * decode < total
    assert record == {
        "run_name": "--my_run",
        "batch_size": 3,
        "input_len": 20,
        "output_len": 5,
        "prefill_latency": prefill,
        "prefill_throughput": pytest.approx(3 * 20 / prefill),
        "median_decode_latency": decode,
        "median_decode_throughput": pytest.approx(3 / decode),
        "host_wait_latency": pytest.approx(0, abs=total),
        "total_latency": total,
        "overall_throughput": pytest.approx(3 * 25 / total),
    }


def test_one_batch_decodes_as_a_whole_after_a_prefill_of_more_steps_than_that(model, tmp_path):
    case = ["--batch-size", 8, "--input-len", 40, "--output-len", 2, "--chunked-prefill-size", 16]
    _, (record,) = bench("one-batch", tmp_path, model, *TINY, *SMALL_CACHE, *case)
    assert record["median_decode_latency"] > 0
    assert record["overall_throughput"] * record["total_latency"] > 8 * 42 + 8


def test_one_batch_refuses_only_the_case_that_the_cache_cannot_hold(model, tmp_path):
    cases = ["--batch-size", 5, 4, "--input-len", 20, "--output-len", 4]
    cache = ["--num-gpu-blocks-override", 8, "--block-size", 16]
    result, records = bench("one-batch", tmp_path, model, *TINY, *cases, *cache, status=1)
    assert re.search(r"batch 5.*KV cache of 160 tokens.*128", result.stderr)
    assert [record["batch_size"] for record in records] == [4]


def test_offline_and_served_runs_do_the_same_work(model, tmp_path):
    load = "--num-prompt 12 --random-input 30 --random-output 9 --random-range-ratio 0.3"
    load += " --random-prefix-len 32 --max-concurrency 1 --seed 5 --save-detailed"
    engine = [model, *TINY, *SMALL_CACHE, "--block-size", 16]
    result, (offline,) = bench("throughput", tmp_path, *engine, *load.split())
    assert "Median ITL (ms):" in result.stdout
    assert offline["successful_requests"] == 12 and offline["total_cached_tokens"] == 11 * 32
    assert [len(gaps) + 1 for gaps in offline["itls"]] == offline["output_lens"]

    with Server(*engine) as server:
        target = ["--base-url", server.url, "--vocab-size", server.info()["vocab_size"]]
        _, (served,) = bench("serve", tmp_path, *target, *load.split())
        for key in ("input_lens", "output_lens", "total_cached_tokens", "generated_texts"):
            assert served[key] == offline[key]

        _, (chat,) = bench("serve", tmp_path, *target, *load.split(), "--backend", "openai-chat")
        assert chat["output_lens"] == offline["output_lens"]
        assert chat["total_input_tokens"] > offline["total_input_tokens"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--top-p", 2], "top_p"),
        (["--extra-request-body", '{"suffix": "a"}'], "suffix is not supported"),
        (["--max-model-len", 64], "1024 tokens in and 128 out"),
    ],
)
def test_throughput_refuses_what_the_server_would(model, tmp_path, flags, cause):
    flags = [*SMALL_CACHE, "--dataset-name", "random", *flags]
    result, records = bench("throughput", tmp_path, model, *TINY, *flags, status=1)
    assert cause in result.stderr.splitlines()[-1] and records == []


def test_512_streams_get_every_token_with_no_tokenizer_on_either_side(model, tmp_path):
    folder = tmp_path / "bare"
    folder.mkdir()
    shutil.copy(Path(model) / "config.json", folder)
    overrides = json.dumps({**json.loads(OVERRIDES), "vocab_size": 512})
    limits = ["--max-num-seqs", 512, "--num-gpu-blocks-override", 2048]
    with Server(folder, *TINY, "--hf-overrides", overrides, *limits) as server:
        load = "--num-prompts 1024 --max-concurrency 512 --input 4 --output-len 50 --vocab-size 512"
        _, (record,) = bench("serve", tmp_path, "--base-url", server.url, *load.split())
    assert record["output_lens"] == [50] * 1024 and record["max_concurrent_requests"] == 512


def test_flags_of_speculation_that_change_nothing_or_the_output_are_logged_once(model, tmp_path):
    config = {"method": "ngram", "draft_tensor_parallel_size": 1, "enforce_eager": None}
    flags = ["-sc", json.dumps(config), "--speculative-eagle-topk", 4, "--speculative-adaptive"]
    flags += ["--spec-decode-acceptance-length", 1.5, "--input-len", 8, "--output-len", 1]
    result, _ = bench("one-batch", tmp_path, model, *TINY, *SMALL_CACHE, *flags)
    for line in [
        "draft_tensor_parallel_size in --speculative-config changes nothing",
        "--speculative-adaptive changes nothing",
        "a tree of drafts as a chain",
        "pinned at 1.5 tokens a step, so the output is not the model's",
    ]:
        assert result.stderr.count(line) == 1, result.stderr
    assert "enforce_eager" not in result.stderr
