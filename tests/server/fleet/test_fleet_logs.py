"""What an operator sees of a server, and that no prompt is among it."""

import json
import re
import runpy
import socket

import httpx
import pytest

from support.fleet import SECRET, WITH_SECRET, eventually, samples, total, transfer_flags
from support.packages import peer_file
from support.server import TINY, Server, sailfin

PRIVATE = "xyzzy"
ROUTE = "/v1/completions"
COUNTER = "http_requests_total"
JSON_LOGS = ("--logging-config.formatter", "json")
CONTEXT = 4000


class JsonServer(Server):
    def _wait_for_line(self, pattern):
        return super()._wait_for_line(re.compile(r'Ready at (http://[^"]+)"'))

    def lines(self, **wanted):
        every = map(json.loads, self.log.splitlines())
        return [line for line in every if wanted.items() <= line.items()]


@pytest.fixture(scope="module")
def server(model):
    flags = [*JSON_LOGS, "--access-log", "--disable-access-log-for-endpoints", "/health, /metrics"]
    flags += ["--root-path", "/llm", "--max-model-len", CONTEXT, "--disable-log-requests"]
    flags += ["--max-num-seqs", 1, "--max-queued-requests", 1]
    with JsonServer(model, *TINY, *flags) as running:
        yield running


def raw(server, data):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
    connection.sendall(data)
    return connection


def start_long_request(server):
    body = json.dumps({"prompt": "a", "max_tokens": CONTEXT - 1, "n": 64, "ignore_eos": True})
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return raw(server, (head + body).encode())


def test_each_request_is_counted_and_logged_without_its_text(server):
    body = {"prompt": PRIVATE, "max_tokens": 1}
    server.http.post(f"/llm{ROUTE}?q={PRIVATE}", json=body, headers={"X-Request-Id": "first"})
    server.http.post(ROUTE, json=body | {"top_p": PRIVATE})
    server.http.get(f"/{PRIVATE}")
    server.http.get(f"/v1/models/{PRIVATE}")
    server.http.request(PRIVATE.upper(), ROUTE)
    server.http.get("/health")
    with raw(server, f"{PRIVATE}\r\n\r\n".encode()) as connection:
        assert b" 400 " in connection.recv(100)

    wanted = [
        ("POST", ROUTE, 200),
        ("POST", ROUTE, 400),
        ("GET", "none", 404),
        ("GET", "/v1/models/{name}", 404),
        ("none", ROUTE, 405),
        ("none", "none", 400),
    ]
    for method, route, code in [*wanted, ("GET", "/health", 200)]:
        labels = {"method": method, "handler": route, "code": str(code)}
        assert total(server, COUNTER, **labels, status=f"{code // 100}xx") == 1
    lines = server.lines(client="127.0.0.1", levelname="INFO", outcome="complete")
    assert [(line["method"], line["route"], line["status"]) for line in lines] == wanted
    assert lines[0]["request_id"] == "first"
    assert lines[0]["seconds"] > 0
    assert PRIVATE not in (server.log + server.http.get("/metrics").text).lower()


def test_refusals_and_clients_that_leave_are_counted(server):
    with start_long_request(server):
        server.wait_for(running=1)
        with start_long_request(server):
            eventually(lambda: server.info()["waiting"] > 64)
            assert server.http.post(ROUTE, json={"prompt": "a"}).status_code == 503
    assert total(server, "vllm:admission_rejections_total", reason="queue_full") == 1
    assert total(server, COUNTER, code="503") == 1
    eventually(lambda: len(server.lines(status=499, outcome="cut_off")) == 2)
    assert total(server, COUNTER, code="499") == 2


def test_the_bounds_are_vllms(server):
    vllm = runpy.run_path(str(peer_file("vllm", "v1/metrics/buckets.py")))
    kinds = {
        "time_to_first_token_seconds": "time_to_first_token",
        "inter_token_latency_seconds": "inter_token_latency",
        "request_time_per_output_token_seconds": "inter_token_latency",
        "e2e_request_latency_seconds": "request_latency",
        "request_queue_time_seconds": "request_latency",
        "iteration_tokens_total": "iteration_tokens",
        "request_params_n": "request_params_n",
        "request_num_preemptions": "request_num_preemptions",
        "request_prompt_tokens": "request_tokens",
    }
    for name, kind in kinds.items():
        bounds = [float(it.labels["le"]) for it in samples(server, f"vllm:{name}_bucket")]
        assert bounds == [*vllm["histogram_buckets"](kind, CONTEXT), float("inf")], name


def test_a_failure_to_start_is_json_too(model):
    result = sailfin("serve", model, *JSON_LOGS, "--port", 70000)
    line = json.loads(result.stderr)
    assert (result.returncode, line["levelname"]) == (1, "ERROR")
    assert "--port" in line["message"]


def test_the_access_log_is_off_by_default_and_text_when_on(model):
    for flags, count in [((), 0), (("--access-log",), 1)]:
        with Server(model, *TINY, "--max-model-len", 64, *flags) as server:
            server.http.get("/version")
            assert len(re.findall(r"127.0.0.1 GET /version 200 [\d.]+ s\n", server.log)) == count


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--logging-config", '{"formatter": "xml"}'], "formatter"),
        (["--kv-events-config", '{"endpont": ""}'], "no key 'endpont'"),
        (["--kv-events-config", "[]"], "must be a JSON object"),
        (["--kv-transfer-config", '{"kv_connector": "LMCacheConnectorV1"}'], "NixlConnector"),
        (["--kv-transfer-config", '{"kv_connector": "NixlConnector"}'], "kv_role"),
        (transfer_flags(backends=["LIBFABRIC"]), "UCX"),
        (transfer_flags(num_threads=99), "num_threads"),
        ([*transfer_flags(), "--kv-transfer-secret-file", "/dev/null"], "at least 16 bytes"),
        (["--kv-transfer-secret-file", "/dev/null"], "needs --kv-transfer-config"),
        (["--kv-transfer-config", "{}", "--no-enable-prefix-caching"], "prefix-caching"),
    ],
)
def test_a_bad_config_is_refused_before_the_model_is_read(tmp_path, flags, words):
    result = sailfin("serve", tmp_path, "--port=0", *flags, env=WITH_SECRET)
    assert result.returncode == 1
    assert words in result.stderr


@pytest.mark.parametrize(
    ("host", "secret", "words"),
    [("0.0.0.0", SECRET, "the one address"), ("0.0.0.0", "", "needs a secret")],
)
def test_an_address_beyond_loopback_is_checked_before_anything_listens(
    tmp_path, host, secret, words
):
    env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": host, "SAILFIN_KV_TRANSFER_SECRET": secret}
    result = sailfin("serve", tmp_path, "--port=0", *transfer_flags(), env=env)
    assert result.returncode == 1
    assert words in result.stderr
