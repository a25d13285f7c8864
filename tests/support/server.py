"""Runs `sailfin`: once, or as a server for the length of a `with` block."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from support.programs import program

DEVICE = os.environ.get("SAILFIN_TEST_DEVICE", "cpu")
READY_LINE = re.compile(r"Ready at (https?://\S+)\n")
START_TIMEOUT = 300
STOP_TIMEOUT = 30
REQUEST_TIMEOUT = 300
POLL_INTERVAL = 0.02
# Flags that cut the real model down to one random layer, for tests that read no meaning.
TINY = ["--device", DEVICE, "--load-format", "dummy", "--hf-overrides", '{"num_hidden_layers": 1}']
TINY += ["--num-gpu-blocks-override", 256, "--block-size", 16]


def sailfin(*arguments, cwd=None, env=None):
    """Runs the program to its end, and returns the process with its output as text."""
    return subprocess.run(
        [str(word) for word in (program("sailfin"), *arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=START_TIMEOUT,
    )


class Server:
    """`with Server(model, "--device", "cpu", env={...}) as server:` serves on a free port.

    `url` is its address, `http` an httpx client for it, and `log` all that it has printed.
    Leaving the block stops it, and fails unless it exits with 0.
    """

    def __init__(self, *arguments, env=None):
        self.command = [str(word) for word in (program("sailfin"), "serve", "--port=0", *arguments)]
        self.env = {**os.environ, **(env or {})}

    def __enter__(self):
        self._launch()
        try:
            self._connect()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, error_type, error, traceback):
        self.http.close()
        self._stop()
        if error is not None:
            print(self.log)
        else:
            status = self.process.returncode
            assert status == 0, f"the server exited with {status}:\n{self.log}"

    @property
    def log(self):
        if self._log_path.exists():
            self._log = self._log_path.read_text(errors="replace")
        return self._log

    def info(self):
        return self.http.get("/server_info").raise_for_status().json()

    def draft_counter(self, name):
        for family in text_string_to_metric_families(self.http.get("/metrics").text):
            if family.name == f"vllm:spec_decode_num_{name}":
                return sum(sample.value for sample in family.samples)
        raise KeyError(name)

    def post(self, path, **fields):
        """The JSON reply to a request that must succeed."""
        response = self.http.post(path, json=fields)
        assert response.status_code == 200, response.text
        return response.json()

    def stream(self, path, **fields):
        """The chunks of a streamed reply, once its framing has been checked."""
        response = self.http.post(path, json={**fields, "stream": True})
        assert response.status_code == 200, response.text
        assert response.headers["content-type"].startswith("text/event-stream")
        *events, last, rest = response.content.decode().split("\n\n")
        assert (last, rest) == ("data: [DONE]", "")
        assert all(event.startswith("data: ") for event in events)
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def wait_for(self, **wanted):
        """Waits until /server_info has these values."""
        deadline = time.monotonic() + STOP_TIMEOUT
        while not wanted.items() <= (info := self.info()).items():
            assert time.monotonic() < deadline, f"wanted {wanted}, but the server has {info}"
            time.sleep(POLL_INTERVAL)

    def assert_still_serves(self):
        """A plain request succeeds, and nothing is left of it or of those before."""
        reply = self.post("/v1/completions", prompt=[5, 6, 7], max_tokens=2, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 2
        assert self.http.get("/health").status_code == 200
        self.wait_for(running=0, waiting=0, kv_cache_usage=0)

    def _launch(self):
        self._folder = tempfile.TemporaryDirectory(prefix="sailfin-server-")
        self._log_path = Path(self._folder.name) / "log"
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(self.command, env=self.env, stdout=log, stderr=log)

    def _connect(self):
        self.url = self._wait_for_line(READY_LINE)[1]
        self.http = httpx.Client(
            base_url=self.url,
            timeout=REQUEST_TIMEOUT,
            transport=self._transport(),
            trust_env=False,
        )

    def _transport(self, **settings):
        return httpx.HTTPTransport(limits=httpx.Limits(max_connections=None), **settings)

    def _wait_for_line(self, pattern):
        deadline = time.monotonic() + START_TIMEOUT
        while not (ready := pattern.search(self.log)):
            assert self.process.poll() is None, f"the server did not start:\n{self.log}"
            assert time.monotonic() < deadline, f"the server is still not ready:\n{self.log}"
            time.sleep(POLL_INTERVAL)
        return ready

    def _stop(self):
        self.process.terminate()
        try:
            self.process.wait(STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._log = self.log
        self._folder.cleanup()
