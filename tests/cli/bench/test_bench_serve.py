"""`sailfin bench serve` against a mock: what it sends, what it reports, and how it fails."""

import json
import re
import socket
import threading

import numpy as np
import prometheus_client
import pytest

from cli.bench.mock_openai import chunks_of

SMALL = "--random-input-len 4 --random-output-len 3 --num-prompts"


def test_request_is_greedy_streamed_and_of_a_fixed_length(bench, mock):
    bench(SMALL, 1, env={"OPENAI_API_KEY": "not-a-key"})
    (body,) = mock.bodies
    assert mock.paths == ["/v1/completions"]
    assert mock.headers[0]["Authorization"] == "Bearer not-a-key"
    assert mock.headers[0]["Content-Type"] == "application/json"
    assert body == {
        "model": "no/such-model",
        "prompt": body["prompt"],
        "max_tokens": 3,
        "temperature": 0,
        "repetition_penalty": 1,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_flags_reach_the_request(bench, mock):
    flags = (
        f"{SMALL} 1 --base-url http://127.0.0.1:{mock.port}/v1/ --endpoint /v2/completions "
        "--model a --served-model-name b --disable-ignore-eos --temperature 0.5 --top-k 20 "
        "--header authorization=mine x-tag=a=b --extra-request-body"
    )
    bench(flags, '{"seed": 7, "repetition_penalty": null}', env={"OPENAI_API_KEY": "not-a-key"})
    (body,), (headers,) = mock.bodies, mock.headers
    wanted = {"model": "b", "ignore_eos": False, "temperature": 0.5, "top_k": 20, "seed": 7}
    assert wanted.items() <= body.items() and "repetition_penalty" not in body
    assert (headers.get_all("Authorization"), headers["x-tag"]) == (["mine"], "a=b")
    assert mock.paths == ["/v2/completions"]


def test_figures_follow_from_the_recorded_times(bench, mock):
    def two_tokens_a_chunk(body):
        *chunks, usage = chunks_of(body)
        yield 0.1
        for chunk in chunks[::2]:
            yield from (chunk, 0.01)
        yield usage

    mock.reply = two_tokens_a_chunk
    lengths = "--num-prompts 20 --input-len 9 --output-len 8 --random-range-ratio 0"
    result = bench(lengths, "--save-detailed", "--metric-percentiles", "25,99.9")
    record = result.record
    outputs, itls = record["output_lens"], record["itls"]
    assert 1 in outputs and min(record["ttfts"]) >= 0.1
    assert [len(gaps) + 1 for gaps in itls] == [(count + 1) // 2 for count in outputs]
    assert record["generated_texts"] == ["x" * (len(gaps) + 1) for gaps in itls]
    ends = [ttft + sum(gaps) for ttft, gaps in zip(record["ttfts"], itls, strict=True)]
    for name, seconds in {
        "ttft": record["ttfts"],
        "tpot": [sum(gaps) / (n - 1) for gaps, n in zip(itls, outputs, strict=True) if n > 1],
        "itl": np.concatenate(itls),
        "e2el": ends,
        "e2e_latency": ends,
    }.items():
        ms = 1000 * np.array(seconds)
        got = [record[f"{kind}_{name}_ms"] for kind in ("mean", "std", "median", "p25", "p99.9")]
        assert got == pytest.approx([ms.mean(), ms.std(), *np.percentile(ms, [50, 25, 99.9])])

    duration, tokens = record["duration"], sum(record["input_lens"]) + sum(outputs)
    assert duration >= max(ends)
    assert record["request_throughput"] == pytest.approx(20 / duration)
    assert record["output_throughput"] == pytest.approx(sum(outputs) / duration)
    assert record["total_token_throughput"] == pytest.approx(tokens / duration)
    table = dict(re.findall(r"^(.+): +([\d.]+)$", result.stdout, re.M))
    assert table["Successful requests"] == "20"
    assert table["P99.9 TPOT (ms)"] == f"{record['p99.9_tpot_ms']:.2f}"


def test_goodput_counts_requests_that_meet_every_limit(bench, mock):
    mock.reply = lambda body: [0.05, *chunks_of(body)]
    record = bench(f"{SMALL} 2 --goodput ttft:1e6 tpot:1e6").record
    assert record["request_goodput"] == record["request_throughput"]
    assert bench(f"{SMALL} 2 --goodput ttft:1e6 e2el:40").record["request_goodput"] == 0


@pytest.mark.parametrize(("flags", "open_at_once"), [("9 --max-concurrency 3", 3), ("512", 512)])
def test_as_many_requests_are_open_as_may_be(bench, mock, flags, open_at_once):
    all_there = threading.Barrier(open_at_once, timeout=60)

    def reply(body):
        all_there.wait()
        return chunks_of(body)

    mock.reply = reply
    assert bench(f"{SMALL} {flags}").record["max_concurrent_requests"] == open_at_once


def test_no_request_leaves_before_it_is_due(bench):
    record = bench(f"{SMALL} 6 --request-rate 20 --burstiness inf --output-details").record
    assert all(start >= 0.05 * index for index, start in enumerate(record["start_times"]))


def test_whole_replies_have_no_token_latencies(bench, mock):
    whole = {"choices": [{"text": "abc", "finish_reason": "length"}]}
    mock.reply = lambda body: (200, {**whole, "usage": {"completion_tokens": 3}})
    record = bench(f"{SMALL} 2 --disable-stream").record
    assert mock.bodies[0]["stream"] is False and "stream_options" not in mock.bodies[0]
    assert record["output_lens"] == [3, 3]
    assert "mean_e2el_ms" in record and "mean_ttft_ms" not in record


def test_failed_requests_are_told_and_count_in_no_figure(bench, mock):
    chunk = {"choices": [{"text": "x"}]}
    faults = [(429, {"error": "busy"}), [chunk, None], [chunk, {"error": {"message": "oops"}}]]
    mock.reply = lambda body: faults.pop(0) if faults else chunks_of(body)
    result = bench(f"{SMALL} 4 --max-concurrency 1 --save-detailed", status=1)
    record = result.record
    assert (record["completed"], record["failed"], record["output_lens"]) == (1, 3, [0, 0, 0, 3])
    assert (record["total_input_tokens"], record["total_output_tokens"]) == (4, 3)
    assert "closed" in record["errors"][1] and "oops" in record["errors"][2]
    assert re.search("3 of 4 requests failed.*429.*busy", result.stderr)


def test_failed_warm_up_or_too_long_a_request_ends_the_run_early(bench, mock):
    mock.reply = lambda body: (401, {"error": "who are you"})
    assert "who are you" in bench(f"{SMALL} 9 --num-warmups 1", status=1).stderr
    assert "--max-model-len 8192" in bench("--input-len 8190", status=1).stderr
    assert len(mock.bodies) == 1


def test_server_that_is_not_up_is_reported_or_waited_for(bench, mock):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        port = unserved.getsockname()[1]
        assert f"127.0.0.1:{port}" in bench(SMALL, 1, "--port", port, status=1).stderr
    mock.unready_answers = 2
    assert bench(f"{SMALL} 1 --ready-check-timeout-sec 60").record["completed"] == 1


def test_cache_is_flushed_after_the_warm_up_or_the_run_fails(bench, mock):
    flags = f"{SMALL} 1 --num-warmups 1 --flush-cache"
    assert "--flush-cache" in bench(flags, status=1).stderr
    mock.other_routes, mock.paths = {"/reset_prefix_cache"}, []
    bench(flags)
    assert mock.paths[-2:] == ["/reset_prefix_cache", "/v1/completions"]


def test_output_file_gains_a_line_and_result_file_is_replaced(bench, tmp_path):
    for label in "ab":
        record = bench(f"{SMALL} 1 --output-file all.jsonl --tag {label} --metadata tp=2").record
    lines = [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()]
    assert [line["label"] for line in lines] == ["a", "b"] and lines[1] == record
    assert (record["tp"], record["request_rate"]) == ("2", "inf")
    bench(f"{SMALL} 1 --save-result --result-dir new/folder --result-filename", "")
    assert len(list(tmp_path.glob("new/folder/openai-infqps-*.json"))) == 1


@pytest.mark.parametrize(
    "flags",
    [
        "--backend tgi",
        "--dataset-name sonnet",
        "--num-prompts 0",
        "--num-warmups -1",
        "--random-range-ratio 1.5",
        "--random-prefix-len -1",
        "--request-rate 0",
        "--request-rate nan",
        "--burstiness 0",
        "--max-concurrency 0",
        "--top-k many",
        "--endpoint v1/completions",
        "--extra-body []",
        '--extra-body {"n":2}',
        "--percentile-metrics ttft,speed",
        "--metric-percentiles 101",
        "--goodput ttft",
        "--goodput ttft:1 --no-stream",
        "--header x",
        "--metadata x",
        "--output-file /",
        "--random 5",
    ],
)
def test_bad_flag_is_named_before_anything_is_sent(bench, mock, flags):
    (line,) = bench(flags, status=1).stderr.splitlines()
    assert line.startswith("sailfin: error: ") and flags.split()[0] in line
    assert mock.paths == []


@pytest.mark.parametrize(("steps", "tokens_per_step"), [(None, 2.5), (6, 2.0)])
def test_speculation_is_reported_from_what_the_metrics_gain(bench, mock, steps, tokens_per_step):
    """The page is written by the library that vLLM uses. Only Sailfin counts `steps`."""

    def page():
        registry = prometheus_client.CollectorRegistry()
        counts = {"drafts": 4, "draft_tokens": 8, "accepted_tokens": 6, "steps": steps}
        for name, count in counts.items():
            if count:
                counter = prometheus_client.Counter(
                    f"vllm:spec_decode_num_{name}", "", ["engine"], registry=registry
                )
                for engine in "01":
                    counter.labels(engine).inc(1e7 + count * len(mock.bodies))
        counter = prometheus_client.Counter(
            "vllm:spec_decode_num_accepted_tokens_per_pos", "", ["position"], registry=registry
        )
        for position, count in enumerate([8, 4]):
            counter.labels(position).inc(count * len(mock.bodies))
        return prometheus_client.generate_latest(registry).decode()

    mock.metrics = page
    result = bench(SMALL, 3, "--num-warmups", 2)
    assert {key: value for key, value in result.record.items() if "spec_decode" in key} == {
        "spec_decode_acceptance_rate": 75,
        "spec_decode_acceptance_length": 2.5,
        "spec_decode_num_drafts": 24,
        "spec_decode_draft_tokens": 48,
        "spec_decode_accepted_tokens": 36,
        "spec_decode_per_position_acceptance_rates": [1, 0.5],
    }
    assert result.record["tokens_per_step"] == tokens_per_step
    assert re.search(rf"Tokens a step: +{tokens_per_step:.2f}\n", result.stdout)


@pytest.mark.parametrize("page", [None, "vllm:spec_decode_num_drafts_total", "up 1"])
def test_a_server_that_counts_no_drafts_gets_no_such_figures(bench, mock, page):
    mock.metrics = page and (lambda: page)
    result = bench(SMALL, 1)
    assert "tokens_per_step" not in result.record and "Speculative" not in result.stdout
