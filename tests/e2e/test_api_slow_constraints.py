"""A constraint that is slow to compile or to follow holds up only its own request."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.server import TINY, Server

COMPLETIONS = "/v1/completions"
PLAIN = {"prompt": "Hi", "max_tokens": 8, "ignore_eos": True}
# Far above what a step or a small constraint takes on a busy machine.
PATIENCE = 5


def slow_schema(index):
    """The first pattern is slow to spell out. The others take all the steps that there are."""
    patterns = [rf"^(\S+\s?){{1,{100 + index}}}$", *(f"x{key}y" for key in range(60))]
    strings = {key: {"type": "string", "pattern": patterns[0]} for key in "abc"}
    return {"properties": strings, "patternProperties": dict.fromkeys(patterns[1:], True)}


@pytest.fixture
def tiny(model):
    with Server(model, *TINY, "--max-model-len", 1024, "--max-num-seqs", 40) as running:
        yield running


def seconds_for(server, **fields):
    start = time.monotonic()
    server.post(COMPLETIONS, **PLAIN, **fields)
    return time.monotonic() - start


def send_and_leave(server, index):
    with contextlib.suppress(httpx.TimeoutException):
        server.http.post(COMPLETIONS, json=PLAIN | {"guided_json": slow_schema(index)}, timeout=0.3)


@pytest.mark.parametrize(
    "slow",
    [{"guided_regex": r"(\w+ ?)+\."}, {"guided_grammar": "root ::= root root root | [a-z ]"}],
    ids=["regex", "ambiguous"],
)
def test_a_slow_mask_delays_only_its_own_request(tiny, slow):
    request = {"prompt": "Hi", "n": 32, "max_tokens": 60, "min_tokens": 60, "stream": True, **slow}
    with tiny.http.stream("POST", COMPLETIONS, json=request) as stream:
        lines = stream.iter_lines()
        while "guided_grammar" in slow and tiny.info()["late_masks"] == 0:
            next(lines)
        next(lines)
        assert seconds_for(tiny) < PATIENCE
        assert seconds_for(tiny, guided_regex="[0-9]+") < PATIENCE
    tiny.assert_still_serves()


def test_sitting_out_changes_no_reply(tiny):
    request = {"prompt": "Hi", "max_tokens": 5, "ignore_eos": True, "temperature": 0, "n": 2}
    request["frequency_penalty"] = 1
    slow = tiny.post(COMPLETIONS, **request, guided_grammar="root ::= root root root | [a-z ]+")
    assert tiny.info()["late_masks"] > 0
    assert slow["choices"] == tiny.post(COMPLETIONS, **request, guided_regex="[a-z ]+")["choices"]


def test_compiling_ends_with_its_client(tiny):
    with ThreadPoolExecutor(8) as clients:
        list(clients.map(lambda index: send_and_leave(tiny, index), range(16)))
    assert seconds_for(tiny, guided_regex="[0-9]+") < PATIENCE


def test_too_many_long_compilations_get_503_and_short_ones_go_on(tiny):
    def send(index):
        return tiny.http.post(COMPLETIONS, json=PLAIN | {"guided_json": slow_schema(index)})

    with ThreadPoolExecutor(8) as clients:
        answers = clients.map(send, range(8))
        assert seconds_for(tiny, guided_regex="[0-9]+") < PATIENCE
        assert {answer.status_code for answer in answers} == {400, 503}


def test_ctrl_c_does_not_wait_for_a_compilation(tiny):
    send_and_leave(tiny, 0)
    tiny.process.send_signal(signal.SIGINT)
    assert tiny.process.wait(PATIENCE) == 0
