"""What the process is given from outside: closed descriptors, broken pipes and stops."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support.programs import program
from support.server import POLL_INTERVAL, READY_LINE, STOP_TIMEOUT, TINY, Server

ROUTE = "/v1/completions"


def command(*arguments):
    return [str(word) for word in (program("sailfin"), *arguments)]


def with_closed(redirections, *arguments):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh", *command(*arguments)]


def test_a_server_outlives_the_reader_of_its_log(model):
    arguments = command("serve", model, *TINY, "--port=0")
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(filter(None, map(READY_LINE.search, process.stderr)))[1]
            process.stderr.close()
            request = {"prompt": [7], "max_tokens": 200, "ignore_eos": True, "stream": True}
            with httpx.stream("POST", url + ROUTE, json=request, trust_env=False) as stream:
                process.terminate()  # That is logged.
                assert stream.read().count(b'"choices"') == 200
            assert process.wait(STOP_TIMEOUT) == 0
        finally:
            process.kill()


def test_no_socket_takes_the_place_of_a_closed_descriptor(model):
    arguments = with_closed("<&- >&- 2>&-", "serve", model, *TINY, "--port=0")
    with subprocess.Popen(arguments) as process:
        try:
            folder = f"/proc/{process.pid}"
            while len(os.listdir(f"{folder}/task")) < 3:
                assert process.poll() is None
                time.sleep(POLL_INTERVAL)
            assert {os.readlink(f"{folder}/fd/{number}") for number in range(3)} == {"/dev/null"}
        finally:
            process.kill()


def test_a_benchmark_needs_no_standard_descriptors_and_takes_a_dash(model, tmp_path):
    flags = ["bench", "one-batch", model, *TINY, "--input-len", 4, "--output-len", 2]
    flags += ["--result-filename"]
    subprocess.run(with_closed("<&- >&- 2>&-", *flags, "out"), cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "out").read_text())["input_len"] == 4
    printed = subprocess.run(command(*flags, "-"), cwd=tmp_path, capture_output=True, check=True)
    assert b'"input_len":4' in printed.stdout
    assert os.listdir(tmp_path) == ["out"]


def test_results_that_cannot_be_written_are_an_error(model):
    arguments = with_closed(">/dev/full", "inspect", model, "--device", "cpu")
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 1 and "No space left" in result.stderr


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_watchdog_leaves_out_the_time_of_a_stop(model, ranks):
    flags = ["--device", "cpu", "-tp", ranks, "--watchdog-timeout", 3, "--no-enable-prefix-caching"]
    request = {"prompt": [[7] * 500] * 4000, "max_tokens": 1, "stream": True}
    with Server(model, *TINY, *flags) as server:
        with server.http.stream("POST", ROUTE, json=request) as stream:
            lines = stream.iter_lines()
            next(lines)
            server.process.send_signal(signal.SIGSTOP)
            time.sleep(3.5)
            server.process.send_signal(signal.SIGCONT)
            assert not any("error" in line for line, _ in zip(lines, range(20), strict=False))
        server.assert_still_serves()


def test_servers_draw_afresh_unless_they_have_a_seed(model):
    def sample(flags):
        with Server(model, *TINY, *flags) as server:
            return server.post(ROUTE, prompt=[7], temperature=2, ignore_eos=True)["choices"][0][
                "text"
            ]

    with ThreadPoolExecutor(2) as pool:
        first, second, *seeded = pool.map(sample, [[], [], ["--seed", 0], ["--deterministic"]])
    assert seeded[0] == seeded[1]
    assert len({first, second, seeded[0]}) == 3
