"""A small request for a huge reply takes bounded memory, and keeps nobody waiting."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.reciter import write_reciter
from support.server import DEVICE, Server

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
CHAT = "/v1/chat/completions"
SLACK = 100 << 20
ECHO = {
    "messages": [{"role": "assistant", "content": "x" * 60_000}],
    "continue_final_message": True,
    "echo": True,
    "truncate_prompt_tokens": 1,
    "max_tokens": 1,
}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return write_reciter(tmp_path_factory.mktemp("reciter"), TEMPLATE, "Hello there.")


@pytest.fixture
def fresh(reciter):
    with Server(reciter, "--device", DEVICE, "--num-gpu-blocks-override", 1024) as server:
        server.assert_still_serves()
        yield server


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def size_of_reply(server, route, fields):
    with server.http.stream("POST", route, json=fields) as response:
        assert response.status_code == 200
        return sum(map(len, response.iter_raw()))


def scoring(n, **fields):
    params = {"n": n, "max_new_tokens": 1}
    scores = {"return_logprob": True, "logprob_start_len": 0, "top_logprobs_num": 20}
    return {"input_ids": [7] * 100, "sampling_params": params, **scores, **fields}


@pytest.mark.parametrize(
    ("route", "fields", "copies"),
    [
        ("/generate", scoring(1400), 2),
        ("/generate", scoring(1400, stream=True), 0),
        (CHAT, ECHO | {"n": 4000}, 2),
        (CHAT, ECHO | {"n": 4000, "stream": True}, 0),
    ],
    ids=["scores", "streamed scores", "echo", "streamed echo"],
)
def test_a_reply_takes_twice_its_size_and_a_stream_next_to_nothing(fresh, route, fields, copies):
    if DEVICE == "cuda" and route == "/generate":
        pytest.skip("a GPU scores faster than a reply is written, so scores wait in memory")
    before = peak_memory(fresh)
    size = size_of_reply(fresh, route, fields)
    assert size > 40 << 20
    assert peak_memory(fresh) - before < copies * size + SLACK


def test_an_echo_that_cannot_fit_is_refused_before_it_starts(fresh):
    error = fresh.http.post(CHAT, json=ECHO | {"n": 35_000}).json()["error"]
    assert (error["code"], error["param"]) == (400, "n")
    assert fresh.info()["ranks"][0]["requests"] == 1


def test_a_large_reply_has_all_its_choices_in_order(fresh):
    fields = {"prompt": ["a", "bc"], "n": 600, "logprobs": 20, "temperature": 0}
    choices = fresh.post("/v1/completions", **fields)["choices"]
    assert [choice.pop("index") for choice in choices] == list(range(1200))
    assert {choice["text"] for choice in choices} == {"Hello there."}
    assert len({json.dumps(choice) for choice in choices}) <= 2


def test_health_does_not_wait_for_large_replies(fresh):
    fields = {"prompt": [7] * 100, "n": 500, "max_tokens": 1, "prompt_logprobs": 20}
    start, longest = time.monotonic(), 0
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(size_of_reply, fresh, "/v1/completions", fields) for _ in range(4)]
        while not all(reply.done() for reply in replies):
            longest = max(longest, fresh.http.get("/health").elapsed.total_seconds())
            time.sleep(0.02)
    assert all(reply.result() for reply in replies)
    # Writing the replies is much of that time, however loaded the machine is.
    assert longest < (time.monotonic() - start) / 10


@pytest.mark.parametrize(
    ("route", "field"), [("/detokenize", "tokens"), ("/generate", "input_ids")]
)
def test_ids_may_not_become_any_amount_of_text(server, tokenizer, route, field):
    longest = max(tokenizer.get_vocab().values(), key=lambda id: len(tokenizer.decode([id])))
    count = (256 << 20) // len(tokenizer.decode([longest])) + 1
    error = server.http.post(route, json={field: [longest] * count}).json()["error"]
    assert error["param"] == field and "256 MiB of text" in error["message"]
