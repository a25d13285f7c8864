"""`bench serve` replays conversations: what a server is sent, when, and what is reported."""

import itertools
import json
import math
import random
import subprocess
import time
from os.path import commonprefix
from pathlib import Path

import numpy as np
import pytest
from transformers import AutoTokenizer

from cli.bench.mock_openai import chunks_of
from cli.bench.traces import BLOCK, random_trace, request, subagent, trace, write_lines
from support import judges
from support.programs import real_model_folder
from support.server import TINY, Server, sailfin

FROM_THE_START = "--trajectory-start-min-ratio 0 --trajectory-start-max-ratio 0"
SMALL = "--dataset-name agent --agent-start-len 100 --agent-input-len 20 --agent-output-len 5"
AT_ONCE = f"{SMALL} --gap-scale 0"


def requests_in(each):
    return [inner for entry in each["requests"] for inner in entry.get("requests", [entry])]


@pytest.fixture
def play(bench, tmp_path):
    """Plays one trace through, once."""

    def run(each, flags="--gap-scale 0", **options):
        write_lines(tmp_path / "traces.jsonl", each)
        source = "--dataset-name agentx --dataset-path traces.jsonl --live-conversations 1"
        count = f"--num-prompts {len(requests_in(each))} --save-detailed"
        return bench(f"{source} {FROM_THE_START} {count} {flags}", **options)

    return run


def repeated_lengths(prompts):
    """What an endless cache would hold of each. A few random tokens can be equal by chance."""
    longest = [
        max((len(commonprefix([prompt, earlier])) for earlier in prompts[:index]), default=0)
        for index, prompt in enumerate(prompts)
    ]
    return [length if length > 3 else 0 for length in longest]


def times_by_output(record):
    """When each request was sent, and when its reply had ended."""
    columns = [record[key] for key in ("output_lens", "start_times", "ttfts", "itls")]
    return {
        out: (sent, sent + wait + sum(gaps)) for out, sent, wait, gaps in zip(*columns, strict=True)
    }


@pytest.mark.parametrize("seed", range(3))
def test_prompts_share_exactly_the_blocks_that_their_hashes_do(play, mock, seed):
    recorded = random_trace(random.Random(seed), 20)
    record = play(recorded).record
    prompts = {body["max_tokens"]: body["prompt"] for body in mock.bodies}
    requests = requests_in(recorded)
    assert {each["out"]: each["in"] for each in requests} == {
        out: len(prompt) for out, prompt in prompts.items()
    }
    for one, other in itertools.combinations(requests, 2):
        shared = len(commonprefix([prompts[one["out"]], prompts[other["out"]]]))
        assert shared // BLOCK == len(commonprefix([one["hash_ids"], other["hash_ids"]]))
    repeated = sum(length // BLOCK * BLOCK for length in repeated_lengths([*prompts.values()]))
    ideal = 100 * repeated / record["total_input_tokens"]
    assert record["ideal_cache_hit_percent"] == pytest.approx(ideal)


def test_a_hash_matches_only_after_the_same_blocks(play, mock):
    play(trace(request(0, [1, 2]), request(1, [3, 2]), request(2, [1, 2**64 - 1])))
    assert repeated_lengths([body["prompt"] for body in mock.bodies]) == [0, 0, BLOCK]


@pytest.mark.parametrize("origin", [0, 101], ids=["relative", "absolute"])
def test_a_parent_awaits_the_subagents_that_had_ended_and_no_others(play, mock, origin):
    pauses = {2: 0.2, 3: 0.2, 4: 1.5}
    mock.reply = lambda body: [pauses.get(body["max_tokens"], 0), *chunks_of(body)]
    awaited = [request(origin, [7], out=2, api_time=1), request(origin + 2, [7, 8], out=3)]
    background = [request(origin, [9], out=4)]
    recorded = trace(
        request(100, [1], out=1, api_time=1),
        subagent(101, awaited),
        subagent(101, background, duration_ms=60000),
        request(105, [1, 2], out=5),
    )
    times = times_by_output(play(recorded, "--gap-scale 0.1").record)
    assert times[1][1] <= times[2][0] <= times[4][0] < times[2][1]
    assert times[3][0] >= times[2][1] + 0.1
    assert times[3][1] + 0.2 <= times[5][0] < times[4][1]


def test_a_gap_is_capped_and_then_scaled(play):
    recorded = trace(request(0, [1], out=1), request(86400, [1], out=2))
    times = times_by_output(play(recorded, "--max-gap 30 --gap-scale 0.01").record)
    assert 0.3 <= times[2][0] - times[1][1] < 2


def test_the_stand_in_has_its_published_distributions(bench, mock):
    mock.card["max_model_len"] = 10**6
    mock.reply = lambda body: [{"choices": [{"text": "x"}], "usage": usage_of(body)}]
    flags = "--dataset-name agent --live-conversations 1 --gap-scale 0 --num-prompts 600"
    lengths = "--agent-start-len 3000 --agent-input-len 86 --agent-output-len 44"
    record = bench(f"{flags} {lengths} --agent-restart-len 25600 {FROM_THE_START}").record
    inputs, outputs = np.array(record["input_lens"]), np.array(record["output_lens"])
    added = (inputs[1:] - inputs[:-1] - outputs[:-1])[inputs[1:] != 3000]
    for drawn, median, sigma in [(added, 86, 1.2), (outputs, 44, 1.3)]:
        # Four standard errors.
        assert np.log(drawn).mean() == pytest.approx(math.log(median), abs=0.22)
        assert np.log(drawn).std() == pytest.approx(sigma, abs=0.15)
    assert 24000 < max(inputs + outputs) <= 25600 and 4 <= sum(inputs == 3000) <= 10


def usage_of(body, **more):
    return {"prompt_tokens": len(body["prompt"]), "completion_tokens": body["max_tokens"], **more}


def test_conversations_start_partway_after_a_warm_up_that_is_not_timed(bench, mock):
    flags = f"{AT_ONCE} --agent-restart-len 3000 --live-conversations 3 --num-prompts 12"
    record = bench(f"{flags} --num-warmups 1").record
    prompts = [body["prompt"] for body in mock.bodies]
    histories, repeated = [len(prompt) for prompt in prompts[:3]], repeated_lengths(prompts)
    assert len(prompts) == 15 and record["completed"] == 12
    assert all(400 < length < 2600 for length in histories) and repeated[:3] == [0, 0, 0]
    assert record["history_tokens"] == sum(histories) and set(histories) <= set(repeated)
    ideal = 100 * sum(repeated) / record["total_input_tokens"]
    assert record["ideal_cache_hit_percent"] == pytest.approx(ideal)


def test_the_seed_and_the_number_of_conversations_choose_the_prompts(bench, mock):
    for flags in ["1 --seed 1", "1 --seed 1", "1 --seed 2", "2 --seed 1"]:
        bench(f"{AT_ONCE} --num-prompts 1 --live-conversations {flags}")
    first, *others = [body["prompt"] for body in mock.bodies]
    assert others[0] == first and repeated_lengths([first, *others[1:]]) == [0, 0, 0]


def test_a_trace_that_is_played_again_finds_nothing_in_the_cache(play, mock):
    play(trace(request(0, [1, 2])), "--num-prompts 3")
    assert repeated_lengths([body["prompt"] for body in mock.bodies]) == [0, 0, 0]


def test_a_chat_has_the_tokens_of_the_trace_in_roles_that_alternate(play, mock):
    recorded = random_trace(random.Random(0), 20)
    recorded["requests"].append(request(999, recorded["requests"][0]["hash_ids"][:1], 99, tail=0))
    play(recorded, f"--gap-scale 0 --backend openai-chat --tokenizer {real_model_folder()}")
    tokenizer = AutoTokenizer.from_pretrained(real_model_folder())
    lengths = {}
    for body in mock.bodies:
        roles = [message["role"] for message in body["messages"]]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
        texts = [message["content"] for message in body["messages"]]
        lengths[body["max_completion_tokens"]] = sum(len(tokenizer.encode(text)) for text in texts)
    assert lengths == {each["out"]: each["in"] for each in requests_in(recorded)}
    assert max(len(body["messages"]) for body in mock.bodies) > 10


def test_the_figures_of_a_user_are_numpys_percentiles(bench, mock):
    mock.reply = lambda body: [0.001 * (len(body["prompt"]) % 20), *chunks_of(body)]
    result = bench(f"{AT_ONCE} --num-prompts 40 --save-detailed")
    record = result.record
    latencies = [
        wait + sum(gaps) for wait, gaps in zip(record["ttfts"], record["itls"], strict=True)
    ]
    slowest = np.percentile(np.divide(latencies, record["output_lens"]), 90)
    assert record["p90_user_throughput"] == pytest.approx(1 / slowest)
    assert record["p90_ttft_ms"] == pytest.approx(1e3 * np.percentile(record["ttfts"], 90))
    assert f"P90 speed of a user (tok/s): {1 / slowest:.2f}" in " ".join(result.stdout.split())
    assert "cache_hit_percent" not in record and "reports no cache hits" in result.stderr


@pytest.mark.parametrize(
    "counters",
    [
        {"vllm:prompt_tokens_cached_total": 30, "vllm:prefix_cache_hits_total": 10},
        {"vllm:prefix_cache_hits_total": 10, "vllm:external_prefix_cache_hits_total": 20},
        {
            'sglang:cached_tokens_total{from="device"}': 25,
            'sglang:cached_tokens_total{from="host"}': 5,
        },
    ],
)
def test_without_hits_in_usage_the_rate_is_what_the_metrics_gain(bench, mock, counters):
    family = next(iter(counters)).partition(":")[0]
    steps = {**counters, f'{family}:prompt_tokens_total{{model="a b"}}': 40}
    mock.metrics = lambda: "".join(
        f"# HELP {name} 7\n{name} {step * len(mock.bodies) + 1e3}\n" for name, step in steps.items()
    )
    record = bench(f"{AT_ONCE} --num-prompts 4").record
    assert (record["cache_hit_percent"], record["cache_hit_source"]) == (75, "metrics")


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_our_server_hits_all_but_the_last_page_that_it_could(tmp_path, backend):
    flags = f"{AT_ONCE} --agent-restart-len 2000 --live-conversations 2 --num-prompts 20"
    limits = ["--max-model-len", 4096, "--num-gpu-blocks-override", 512, "--block-size", 16]
    with Server(real_model_folder(), *TINY, *limits) as server:
        address = ["--base-url", server.url, "--backend", backend, "--result-filename", "out.json"]
        result = sailfin("bench", "serve", *address, *flags.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    record = json.loads((tmp_path / "out.json").read_text())
    page = 100 * 16 * record["completed"] / record["total_input_tokens"]
    assert record["ideal_cache_hit_percent"] > 80 and record["cache_hit_source"] == "usage"
    assert record["cache_hit_percent"] == pytest.approx(record["ideal_cache_hit_percent"], abs=page)


def test_a_timed_run_hangs_up_on_the_requests_that_are_open_at_its_end(bench, mock):
    mock.reply = lambda body: [30 if len(mock.bodies) > 5 else 0, *chunks_of(body)]
    started = time.monotonic()
    record = bench(f"{AT_ONCE} --live-conversations 1 --benchmark-duration 1").record
    assert (record["completed"], record["unfinished"], record["failed"]) == (5, 1, 0)
    assert 1 <= record["duration"] < time.monotonic() - started < 15
    assert "no request ended" in bench(f"{AT_ONCE} --benchmark-duration 0.1", status=1).stderr


def test_a_server_that_fails_every_request_ends_the_run(bench, mock):
    mock.reply = lambda body: (500, {"error": "out of order"})
    result = bench(f"{AT_ONCE} --benchmark-duration 600", status=1)
    assert "Stopping early" in result.stderr and "out of order" in result.stderr
    assert "the warm-up failed" in bench(f"{AT_ONCE} --num-warmups 1", status=1).stderr


def test_the_cache_is_flushed_before_the_warm_up(bench, mock):
    mock.other_routes = {"/flush_cache"}
    bench(f"{AT_ONCE} --live-conversations 1 --num-prompts 1 --num-warmups 1 --flush-cache")
    assert mock.paths == ["/flush_cache", "/v1/completions", "/v1/completions"]


GOOD = trace(request(0, [1]), subagent(1, [request(0, [2])]))


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(GOOD, indent=2).encode(),
        json.dumps([GOOD]).encode(),
        f"\n{json.dumps(GOOD)} \r\n\r\n".encode("utf-8-sig"),
        json.dumps(GOOD).encode("utf-16"),
        json.dumps(GOOD).replace('"out": 2', '"out": 2.0, "duration_ms": null').encode(),
    ],
    ids=["indented", "array", "windows", "utf-16", "table"],
)
def test_a_folder_of_traces_is_read_however_they_were_saved(bench, tmp_path, content):
    (tmp_path / "traces").mkdir()
    (tmp_path / "traces/a.json").write_bytes(content)
    (tmp_path / "traces/._a.json").write_bytes(b"\0\5")
    (tmp_path / "traces/README.md").write_text("Traces")
    flags = "--dataset-name agentx --dataset-path traces --live-conversations 1 --gap-scale 0"
    assert bench(f"{flags} --num-prompts 2 {FROM_THE_START}").record["input_lens"] == [21, 21]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"in": 21', '"in": -1', "requests[0].in is -1, but it must be an integer from 0 to"),
        ('"out": 2, ', "", "requests[0].out is missing"),
        ('"t": 0', '"t": "0:00"', 'requests[0].t is "0:00", but it must be a number'),
        ('"t": 1', '"t": 1e300', "requests[1].t is 1e+300, but it must be a time from 0"),
        ("[2]", '[2, "x"]', "requests[1].requests[0].hash_ids[1]"),
        ('"type": "s"', '"type": "tool"', "n, s, subagent"),
        ('"api_time"', '"apitime"', "requests[0].apitime is not a key"),
        ('"local"', '"global"', "hash_id_scope"),
        ('"block_size": 16', '"block_size": 0', "block_size is 0"),
        ("}]}]}", "", "is not valid JSON"),
        (json.dumps(GOOD["requests"]), "[]", "requests holds no request"),
        (json.dumps(GOOD), "7", "must hold a trace"),
    ],
)
def test_a_bad_trace_is_named_by_its_line(bench, mock, tmp_path, old, new, cause):
    line = json.dumps(GOOD)
    (tmp_path / "traces.jsonl").write_text(f"{line}\n\n{line.replace(old, new, 1)}\n")
    error = bench("--dataset-name agentx --dataset-path traces.jsonl", status=1).stderr
    assert "line 3 of traces.jsonl" in error and cause in error and not mock.bodies


def test_traces_that_do_not_fit_are_left_out_with_a_warning(bench, tmp_path):
    long = trace(request(0, [], tail=8192))
    flags = "--dataset-name agentx --dataset-path traces.jsonl --gap-scale 0 --num-prompts 9"
    write_lines(tmp_path / "traces.jsonl", long, GOOD)
    result = bench(flags)
    assert "1 of 2 traces" in result.stderr and set(result.record["input_lens"]) == {21}
    write_lines(tmp_path / "traces.jsonl", long)
    assert "room for 8192 tokens" in bench(flags, status=1).stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--request-rate 2",
        "--burstiness 2",
        "--max-concurrency 2",
        "--live-conversations 0",
        "--live-conversations 1000000",
        "--gap-scale -1",
        "--max-gap nan",
        "--benchmark-duration 0",
        "--benchmark-duration 5 --num-prompts 5",
        "--trajectory-start-min-ratio 0.9",
        "--agent-start-len 8192",
        "--agent-restart-len 8193",
        "--vocab-size 2000000000",
        '--extra-body {"prompt":"x"}',
        "--dataset-name agentx",
    ],
)
def test_a_bad_flag_is_named(bench, mock, flags):
    assert flags.split()[0] in bench(f"{SMALL} {flags}", status=1).stderr and not mock.bodies


def test_flags_of_a_replay_do_not_pass_unnoticed_elsewhere(bench):
    assert "flags of a replay" in bench("--num-prompts 1 --benchmark-duration 5").stderr
    assert "needs a server" in sailfin("bench", "throughput", "m", "--dataset-name=agent").stderr


@judges.on_request
@pytest.mark.parametrize("seed", range(3))
def test_aiperf_reads_the_same_requests_hits_and_joins(play, mock, tmp_path, seed):
    mock.reply = lambda body: [0.02 * (body["max_tokens"] % 3), *chunks_of(body)]
    record = play(random_trace(random.Random(seed), 30)).record
    command = [judges.python_with("aiperf==0.13.0"), Path(__file__).with_name("aiperf_loader.py")]
    output = subprocess.check_output([*command, "traces.jsonl"], cwd=tmp_path, text=True)
    theirs = json.loads(output.splitlines()[-1])

    ours = zip(record["input_lens"], record["output_lens"], strict=True)
    assert sorted(ours) == sorted((each["in"], each["out"]) for each in theirs)
    ideal = 100 * BLOCK * sum(each["hit_blocks"] for each in theirs) / record["total_input_tokens"]
    assert record["ideal_cache_hit_percent"] == pytest.approx(ideal)
    times = times_by_output(record)
    joins = [(child, each["out"]) for each in theirs for child in each["awaited_outputs"]]
    assert joins and all(times[child][1] <= times[parent][0] for child, parent in joins)
