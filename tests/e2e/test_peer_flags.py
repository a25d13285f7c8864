"""The command lines of vLLM, SGLang and ATOM."""

import runpy
import shlex
from pathlib import Path

import pytest

from support.programs import program
from support.server import TINY, Server, sailfin

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "peer_flags.py"))
NO_MODEL = "./no_such_folder/"
COMPLETIONS = "/v1/completions"


@pytest.fixture(scope="module")
def known():
    return SCRIPT["treatments"](program("sailfin"))


@pytest.fixture(scope="module", params=["vllm_flags", "sglang_flags"])
def flags(request):
    found = SCRIPT[request.param]()
    assert len(found) > 300
    return found


def last_words(*arguments):
    """Why a start ends. If the flags are all well, that is for want of the model."""
    return sailfin("serve", *arguments, "--port", 0).stderr.splitlines()[-1]


def test_every_flag_is_classed(flags, known):
    spellings = {spelling for flag in flags for spelling in flag.spellings}
    treatment_of = SCRIPT["treatment_of"]
    assert {each for each in spellings if treatment_of(each, known) == "unknown"} == set()
    assert treatment_of("--no-such-flag", known) == "unknown"


@pytest.mark.parametrize(
    ("treatment", "end"), [("ignored", "no_such_folder"), ("refused", "is not supported")]
)
def test_a_flag_takes_a_value_if_the_peers_does(flags, known, treatment, end):
    # The value of this one may be left out.
    words, either = [], "--enable-strict-thinking"
    for flag in flags:
        name = flag.spellings[0]
        if known.get(name) == treatment and flag.is_switch is not None and name != either:
            words += [name] if flag.is_switch else [name, "7"]
    assert end in last_words(NO_MODEL, *words)


@pytest.mark.parametrize(
    "line",
    [
        "-q fp8 -n 1 -r 0 -asc 2 -ep --device-memory-utilization 0.8 --kv-cache-memory-bytes 8G "
        "--max-num-scheduled-tokens 4k --performance-mode throughput -ac.backend FLASH_ATTN",
        "--language-model-only --mamba-cache-mode align --gdn-prefill-backend triton "
        "--reasoning-parser qwen3 --tool-call-parser qwen3_coder --mm-encoder-attn-backend X "
        """--media-io-kwargs '{"video": {"num_frames": 2}}' --linear-backend cutlass""",
        "--tp 1 --attn-dp-size 1 --attn-cp-size 1 --moe-dp-size 1 --cuda-graph-max-bs-decode 64 "
        "--disable-prefill-cuda-graph --mamba-radix-cache-strategy extra_buffer --numa-node 0 1 "
        "--flashinfer-allreduce-fusion-backend auto --tool-call-parser llama3",
        "--mamba-ssm-dtype bfloat16 --mamba-ssm-cache-dtype float16 --disable-sliding-window "
        "-dp 2 --data-parallel-size-local 2 --structured-outputs-config.backend xgrammar "
        """--model-loader-extra-config '{"enable_multithread_load": true}'""",
        "--kv_cache_dtype fp8 --attn-prefill-chunk-size 4096 --dp-load-balance round_robin "
        """--additional-config '{"online_quant_config": {"global_quant_config": "ptpc_fp8"}}'""",
        "--no-headless --additional-config.enable_cpu_binding true",
    ],
)
def test_a_launch_line_gets_as_far_as_the_model(line):
    assert "no_such_folder" in last_words(NO_MODEL, *shlex.split(line))


@pytest.mark.parametrize(
    "line",
    [
        "--attn-cp-size 2",
        "--masked-token-ids 1 2",
        "--admin-api-key x",
        "--attention-config.use_non_causal true",
        "--additional-config.mystery 1",
        "--structured-outputs-config.disable_any_whitespace true",
        "--data-parallel-size-local 1 -dp 2",
        "--headless",
    ],
)
def test_what_would_change_the_result_is_refused_by_name(line):
    error = last_words(NO_MODEL, *line.split())
    assert "is not supported" in error and line.split()[0].partition(".")[0] in error


@pytest.fixture(scope="module")
def flagged(model):
    flags = "--root-path /llm/ --api-key k --max-logprobs 3"
    flags += " --enable-force-include-usage --return-tokens-as-token-ids"
    with Server(model, *TINY, *flags.split()) as server:
        server.http.headers["Authorization"] = "Bearer k"
        yield server


def test_routes_answer_under_the_root_path_by_the_same_rules(flagged):
    def status(path, key="k"):
        return flagged.http.get(path, headers={"Authorization": f"Bearer {key}"}).status_code

    assert [status(path) for path in ("/llm/v1/models", "/v1/models", "/llm")] == [200] * 3
    assert [status("/llm/v1/models", "wrong"), status("/llm/health", "wrong")] == [401, 200]
    assert status("/llmv1/models") == 404
    assert flagged.post(f"/llm{COMPLETIONS}", prompt=[5], max_tokens=1)["choices"]


def test_usage_is_forced_into_every_chunk(flagged):
    chunks = flagged.stream(COMPLETIONS, prompt=[5], max_tokens=3, ignore_eos=True)
    assert all(chunk["usage"]["prompt_tokens"] == 1 for chunk in chunks)
    assert (chunks[-1]["choices"], chunks[-1]["usage"]["completion_tokens"]) == ([], 3)


def test_tokens_are_ids_unless_the_request_objects(flagged):
    fields = {"prompt": [5], "max_tokens": 1, "logprobs": 3, "return_token_ids": True}
    (choice,) = flagged.post(COMPLETIONS, **fields)["choices"]
    assert choice["logprobs"]["tokens"] == [f"token_id:{choice['token_ids'][0]}"]
    (choice,) = flagged.post(COMPLETIONS, **fields, return_tokens_as_token_ids=False)["choices"]
    assert not choice["logprobs"]["tokens"][0].startswith("token_id:")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"logprobs": 4}, "from 0 to 3"),
        ({"prompt_logprobs": 4}, "from 0 to 3"),
        ({"logprobs": -1}, "--max-logprobs allows more"),
    ],
)
def test_logprobs_that_the_flags_rule_out_are_refused(flagged, fields, cause):
    response = flagged.http.post(COMPLETIONS, json={"prompt": [5], **fields})
    assert response.status_code == 400 and cause in response.text
