"""Priorities, cache salts, resets of the prefix cache, and the probes of load."""

import json

import pytest

from support.server import TINY, Server

ROUTE = "/v1/completions"
ENDLESS = {"prompt": [7], "max_tokens": 4000, "ignore_eos": True, "stream": True}


@pytest.fixture(scope="module")
def single(model):
    with Server(model, *TINY, "--max-num-seqs", 1) as server:
        yield server


@pytest.fixture(scope="module")
def replicas(model):
    with Server(model, *TINY, "--device", "cpu", "--data-parallel-size", 2) as server:
        yield server


def start(server, route, fields):
    request = server.http.build_request("POST", route, json={**fields, "stream": True})
    return server.http.send(request, stream=True)


def cached(server, first_token, **fields):
    prompt = list(range(first_token, first_token + 40))
    reply = server.post(ROUTE, prompt=prompt, max_tokens=1, **fields)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (ROUTE, {"prompt": [7], "max_tokens": 1, "priority": -1}),
        ("/invocations", {"messages": [{"role": "user"}], "max_tokens": 1, "priority": -1}),
        ("/generate", {"input_ids": [7], "sampling_params": {"max_new_tokens": 1}, "priority": 1}),
    ],
)
def test_an_urgent_request_overtakes_the_queue(single, route, fields):
    running, earlier = start(single, ROUTE, ENDLESS), start(single, ROUTE, ENDLESS)
    # Or the urgent one might be scheduled first, and end.
    single.wait_for(running=1, waiting=1)
    urgent = start(single, route, fields)
    single.wait_for(running=1, waiting=2)
    assert single.http.get("/load").json() == {"server_load": 3}
    running.close()
    assert urgent.read().endswith(b"data: [DONE]\n\n")
    single.wait_for(running=1, waiting=0)
    earlier.close()
    single.wait_for(running=0)


def test_only_requests_with_one_salt_share_the_cache(replicas):
    salts = [{}, {"cache_salt": "a"}, {"cache_salt": "ab"}, {"cache_salt": "a", "extra_key": "b"}]
    assert [cached(replicas, 100, **salt) for salt in salts] == [0] * 4
    assert [cached(replicas, 100, **salt) for salt in salts] == [32] * 4
    for expected in (0, 32):
        fields = {"input_ids": list(range(100, 140)), "sampling_params": {"max_new_tokens": 1}}
        reply = replicas.post("/generate", **fields, extra_key="a")
        assert reply["meta_info"]["cached_tokens"] == expected


@pytest.mark.parametrize(
    "call", [("POST", "/flush_cache"), ("GET", "/flush_cache"), ("POST", "/reset_prefix_cache")]
)
def test_a_reset_reaches_every_replica(replicas, call):
    starts = range(1000, 1800, 100)
    for _ in range(2):
        assert replicas.http.request(*call).json() == {"success": True}
        assert {cached(replicas, start) for start in starts} == {0}
        assert {cached(replicas, start) for start in starts} == {32}
    assert all(rank["requests"] > 0 for rank in replicas.info()["ranks"])


def test_resets_leave_a_running_request_alone(single):
    request = {**ENDLESS, "max_tokens": 50, "seed": 1, "return_token_ids": True}
    alone = [chunk["choices"] for chunk in single.stream(ROUTE, **request)]
    disturbed = []
    with single.http.stream("POST", ROUTE, json=request) as stream:
        for line in stream.iter_lines():
            single.post("/flush_cache")
            if "choices" in line:
                disturbed.append(json.loads(line.removeprefix("data: "))["choices"])
    assert disturbed == alone


def test_health_generate_runs_the_model_and_stays_out_of_the_metrics(single):
    def metrics_of_requests():
        lines = single.http.get("/metrics").text.splitlines()
        # These count the engine's work and the server's, whoever asked for it.
        others = ("iteration_tokens_total", "prefix_cache_queries_total", "http_requests_total")
        return [line for line in lines if not any(name in line for name in others)]

    single.wait_for(running=0, waiting=0)
    served, metrics = single.info()["ranks"][0]["requests"], metrics_of_requests()
    assert single.http.get("/health_generate").status_code == 200
    assert single.info()["ranks"][0]["requests"] == served + 1
    assert metrics_of_requests() == metrics


@pytest.mark.parametrize("flag", ["--scheduling-policy", "--schedule-policy"])
def test_under_fcfs_no_request_overtakes(model, flag):
    with Server(model, *TINY, "--max-num-seqs", 1, flag, "fcfs") as server:
        running = start(server, ROUTE, ENDLESS)
        earlier = start(server, ROUTE, {"prompt": [7], "max_tokens": 1})
        urgent = start(server, ROUTE, {**ENDLESS, "priority": -1})
        server.wait_for(running=1, waiting=2)
        running.close()
        assert earlier.read().endswith(b"data: [DONE]\n\n")
        server.wait_for(running=1, waiting=0)
        urgent.close()
