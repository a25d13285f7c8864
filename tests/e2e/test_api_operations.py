"""Names, keys, CORS, request ids, metrics and the load log."""

import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.server import TINY, Server, sailfin

ROUTE = "/v1/completions"
NAME = 'my/"small" model'
ORIGIN = "https://app.example"


@pytest.fixture(scope="module")
def guarded(model):
    flags = ["--served-model-name", NAME, "other", "--api-key", "first", "second"]
    with Server(model, *TINY, *flags, "--allowed-origins", f'["x", "{ORIGIN}"]') as server:
        server.http.headers["Authorization"] = "Bearer second"
        yield server


def unsigned(server, method, path, **headers):
    return httpx.request(method, server.url + path, headers=headers, trust_env=False)


def samples(server):
    families = text_string_to_metric_families(unsigned(server, "GET", "/metrics").text)
    found = {}
    for sample in (sample for family in families for sample in family.samples):
        if sample.name == "http_requests_total":
            continue
        assert (sample.labels.pop("model_name"), sample.labels.pop("engine")) == (NAME, "0")
        found[" ".join([sample.name.removeprefix("vllm:"), *sample.labels.values()])] = sample.value
    return found


def test_the_model_answers_to_its_served_names(guarded, model):
    with openai.OpenAI(base_url=f"{guarded.url}/v1", api_key="first", max_retries=0) as client:
        assert [(card.id, card.root) for card in client.models.list()] == [
            (NAME, model),
            ("other", model),
        ]
        assert client.models.retrieve(NAME).id == NAME
        assert client.completions.create(model="other", prompt="a", max_tokens=1).model == NAME
        with pytest.raises(openai.NotFoundError):
            client.models.retrieve(model)
    assert sailfin("--version").stdout.split()[1] == guarded.http.get("/version").json()["version"]


def test_a_key_guards_all_but_probes_and_metrics(guarded):
    for path in ["/v1/models", "/server_info", "/version", "/nowhere", "/health/../server_info"]:
        for value in ["", "Bearer", "Bearer firs", "Bearer first1", "first", "Basic  first"]:
            assert unsigned(guarded, "GET", path, authorization=value).status_code == 401
    assert unsigned(guarded, "POST", "/tokenize").json()["error"]["type"] == "AuthenticationError"
    assert unsigned(guarded, "GET", "/v1/models", authorization="bearer first").status_code == 200
    for path in ["/health", "/ping", "/metrics"]:
        assert unsigned(guarded, "GET", path).status_code == 200


def test_every_documented_route_is_guarded_as_its_document_says(guarded):
    paths = guarded.http.get("/openapi.json").json()["paths"]
    for path, methods in paths.items():
        for method, operation in methods.items():
            wanted = 200 if operation.get("security") == [] else 401
            assert unsigned(guarded, method, path).status_code == wanted, path


def test_a_key_can_come_from_the_environment_and_is_never_empty(model):
    with Server(model, *TINY, env={"VLLM_API_KEY": "hidden"}) as server:
        assert unsigned(server, "GET", "/version").status_code == 401
        assert unsigned(server, "GET", "/version", authorization="Bearer hidden").status_code == 200
    assert "--api-key must not be empty" in sailfin("serve", model, "--api-key", "").stderr


def test_only_allowed_origins_get_cors_headers(guarded):
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "authorization",
    }
    allowed = unsigned(guarded, "OPTIONS", ROUTE, origin=ORIGIN, **asking)
    assert allowed.status_code == 200
    assert allowed.headers["access-control-allow-origin"] == ORIGIN
    assert allowed.headers["access-control-allow-headers"] == "authorization"
    foreign = unsigned(guarded, "OPTIONS", ROUTE, origin=ORIGIN + ".org", **asking)
    assert "access-control-allow-origin" not in foreign.headers
    request = {"prompt": "a", "max_tokens": 2, "stream": True}
    stream = guarded.http.post(ROUTE, json=request, headers={"origin": ORIGIN})
    assert stream.headers.get_list("access-control-allow-origin") == [ORIGIN]


def test_requests_with_one_id_are_all_served(guarded):
    def ask(_):
        request = {"prompt": "a", "max_tokens": 8, "ignore_eos": True}
        return guarded.http.post(ROUTE, json=request, headers={"X-Request-Id": 'a"b'})

    with ThreadPoolExecutor(4) as pool:
        for reply in pool.map(ask, range(4)):
            assert (reply.json()["id"], reply.headers["x-request-id"]) == ('cmpl-a"b', 'a"b')
            assert reply.json()["usage"]["completion_tokens"] == 8
    assert guarded.post(ROUTE, prompt="a", max_tokens=1, request_id="7")["id"] == "cmpl-7"


def test_metrics_count_what_was_served(guarded):
    before = samples(guarded)
    prompt = list(range(100, 140))
    for _ in range(2):
        guarded.post(ROUTE, prompt=prompt, max_tokens=5, ignore_eos=True)
    guarded.post(ROUTE, prompt=[7], n=3, logit_bias={"9": 100}, stop_token_ids=[9])
    assert guarded.http.post(ROUTE, json={"prompt": [7], "n": 2**40}).status_code == 400
    after = samples(guarded)
    gained = {
        "prompt_tokens_total": 83,
        "generation_tokens_total": 13,
        "prompt_tokens_cached_total": 32,
        "prefix_cache_queries_total": 83,
        "prefix_cache_hits_total": 32,
        "request_success_total length": 2,
        "request_success_total stop": 3,
        "request_success_total abort": 0,
        "time_to_first_token_seconds_count": 5,
        "inter_token_latency_seconds_count": 8,
        "request_time_per_output_token_seconds_count": 2,
        "request_prompt_tokens_bucket 20": 3,
        "request_prompt_tokens_bucket 50": 5,
        "request_generation_tokens_sum": 13,
        "request_max_num_generation_tokens_sum": 11,
        "request_queue_time_seconds_count": 5,
        "request_params_n_sum": 5,
        "request_params_n_count": 3,
        "request_params_max_tokens_sum": 2 * 5 + 3 * 16,
        "request_num_preemptions_bucket 1": 5,
        # What the cache did not hold, and what was generated.
        "iteration_tokens_total_sum": 83 - 32 + 13,
        "admission_rejections_total queue_full": 0,
    }
    assert {name: after[name] - before[name] for name in gained} == gained
    assert after["cache_config_info 16 1.000000 4096 256"] == 1
    small, large = (f"iteration_tokens_total_bucket {bound}" for bound in (32, 64))
    assert after[large] - before[large] == after[small] - before[small] + 1

    def seconds(name):
        return after[f"{name}_seconds_sum"] - before[f"{name}_seconds_sum"]

    queue, prefill, decode = (seconds(f"request_{p}_time") for p in ("queue", "prefill", "decode"))
    assert min(queue, prefill, decode) > 0
    assert prefill + decode == pytest.approx(seconds("request_inference_time"))
    assert queue + prefill + decode < seconds("e2e_request_latency")


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, of Prometheus")
def test_promtool_objects_only_to_the_peers_names(server):
    server.post(ROUTE, prompt="a", max_tokens=2)
    page = server.http.get("/metrics").text.replace("iteration_tokens_total", "iteration_tokens")

    def check(text):
        command = ["promtool", "check", "metrics"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    complaints = {line.partition(" ")[2] for line in check(page).stderr.splitlines()}
    assert complaints == {"metric names should not contain ':'"}
    renamed = check(page.replace("vllm:", "vllm_").replace("sglang:", "sglang_"))
    assert (renamed.returncode, renamed.stderr) == (0, "")


def test_a_client_that_leaves_counts_as_an_abort(guarded):
    request = {"prompt": "a", "max_tokens": 4000, "ignore_eos": True, "stream": True}
    with guarded.http.stream("POST", ROUTE, json=request) as stream:
        lines = stream.iter_lines()
        next(lines)
        during = samples(guarded)
    guarded.wait_for(running=0)
    assert during["num_requests_running"] == 1 and during["kv_cache_usage_perc"] > 0
    assert during["sglang:num_running_reqs"] == 1
    assert during["sglang:token_usage"] == during["kv_cache_usage_perc"]
    aborts = "request_success_total abort"
    assert samples(guarded)[aborts] == during[aborts] + 1


def test_the_log_has_the_load_and_no_prompt(guarded):
    guarded.post(ROUTE, prompt="a secret", max_tokens=1, cache_salt="secret")
    guarded.post("/invocations", messages=[{"role": "user", "content": "secret"}], max_tokens=1)
    assert guarded.http.post(ROUTE, content='{"prompt": "secret').status_code == 400
    deadline = time.monotonic() + 30
    while "generated tokens/s" not in guarded.log:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert "secret" not in guarded.log
