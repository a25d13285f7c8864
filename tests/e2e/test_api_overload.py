"""A full queue, and the ways to stop a server that has work."""

import contextlib
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.server import POLL_INTERVAL, TINY, Server, sailfin

ROUTE = "/v1/completions"
SHORT = {"prompt": [7], "max_tokens": 3, "ignore_eos": True}
ENDLESS = {**SHORT, "prompt": [[7]] * 64, "max_tokens": 4000}


def start(server, fields):
    request = server.http.build_request("POST", ROUTE, json={**fields, "stream": True})
    return server.http.send(request, stream=True)


def events_of(response):
    *events, done, _ = response.read().decode().split("\n\n")
    assert done == "data: [DONE]"
    return [json.loads(event.removeprefix("data: ")) for event in events]


def assert_busy(response, words):
    response.read()
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert words in response.json()["error"]["message"]


def wait_until_unready(server):
    while server.http.get("/health").status_code == 200:
        time.sleep(POLL_INTERVAL)


@pytest.mark.parametrize("flag", ["--max-queued-requests", "--max-num-queued-reqs"])
def test_a_burst_fills_the_queue_exactly_and_probes_still_answer(model, flag):
    with Server(model, *TINY, "--max-num-seqs", 1, flag, 5) as server:
        with contextlib.closing(start(server, ENDLESS)), ThreadPoolExecutor(20) as clients:
            server.wait_for(running=1)
            burst = list(clients.map(lambda _: start(server, SHORT), range(20)))
            queued = [response for response in burst if response.status_code == 200]
            assert len(queued) == 5
            for response in set(burst) - set(queued):
                assert_busy(response, "--max-queued-requests")
            for path in ("/health", "/metrics", "/v1/models"):
                assert server.http.get(path).status_code == 200
            assert server.post("/tokenize", prompt="Hello")["count"] == 1
        assert [len(events_of(response)) for response in queued] == [3] * 5
        assert server.post(ROUTE, **SHORT)["choices"]


def test_sigterm_refuses_new_work_and_lets_the_old_finish(model):
    with Server(model, *TINY, "--max-num-seqs", 1, "--shutdown-timeout", 300) as server:
        running, queued = start(server, ENDLESS), start(server, SHORT)
        server.process.terminate()
        wait_until_unready(server)
        for path in ("/health", "/ping", "/health_generate"):
            assert_busy(server.http.get(path), "shutting down")
        refused = server.http.post(ROUTE, json=SHORT)
        assert_busy(refused, "shutting down")
        assert refused.headers["connection"] == "close"
        assert server.http.get("/metrics").status_code == 200
        running.close()
        assert events_of(queued)[-1]["choices"][0]["finish_reason"] == "length"
        assert server.process.wait(10) == 0


@pytest.mark.parametrize("second", [None, signal.SIGTERM, signal.SIGINT])
def test_the_timeout_or_a_second_signal_ends_the_rest_with_errors(model, second):
    flags = ["--max-num-seqs", 1, "--shutdown-timeout", 300 if second else 1]
    with Server(model, *TINY, *flags) as server, ThreadPoolExecutor(1) as client:
        stream = start(server, ENDLESS)
        whole = client.submit(server.http.post, ROUTE, json=SHORT)
        server.wait_for(running=1, waiting=64)
        since = time.monotonic()
        server.process.terminate()
        if second:
            wait_until_unready(server)
            server.process.send_signal(second)
        *chunks, last = events_of(stream)
        assert (0 if second else 1) <= time.monotonic() - since < 10
        assert all("choices" in chunk for chunk in chunks) and last["error"]["code"] == 503
        assert_busy(whole.result(), "shut down")
        assert server.process.wait(10) == 0


@pytest.mark.parametrize("flag", ["--shutdown-timeout=-1", "--max-queued-requests=0"])
def test_a_senseless_limit_stops_the_start(flag):
    result = sailfin("serve", "./no_such_folder/", "--port", 0, flag)
    assert result.returncode != 0 and flag.split("=")[0] in result.stderr
