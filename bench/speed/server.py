"""An OpenAI-compatible server on this machine, timed from its start."""

import http.client
import json
import socket
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from speed.processes import Command, Process

HOST = "127.0.0.1"
POLL_SECONDS = 0.01


class Server(Process):
    def __init__(
        self, command: Command, log: Path, timeout: float, environment: Mapping[str, str]
    ) -> None:
        with socket.create_server((HOST, 0)) as listener:
            self.port: int = listener.getsockname()[1]
        super().__init__([*command, "--host", HOST, "--port", self.port], log, timeout, environment)

    def await_first_token(self, model: Path | str) -> float:
        """Returns the seconds since the process started."""
        body = json.dumps(
            {"model": str(model), "prompt": [2, 3, 4], "max_tokens": 1, "temperature": 0}
        )
        return self.await_reply("/v1/completions", body)

    def await_reply(self, path: str, body: str) -> float:
        """The same for any request."""
        while not self._answers(path, body):
            if not self.is_running:
                raise self.abandon(f"exited with {self.child.returncode}")
            if time.perf_counter() - self.started > self.timeout:
                raise self.abandon(f"gave no token within --timeout {self.timeout:g}")
            time.sleep(POLL_SECONDS)
        return time.perf_counter() - self.started

    def ask(self, path: str, body: str | None = None) -> str:
        """A POST of that JSON, or else a GET."""
        connection = http.client.HTTPConnection(HOST, self.port, timeout=self.timeout)
        with closing(connection):
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body, headers)
            reply = connection.getresponse()
            text = reply.read().decode(errors="replace")
        if reply.status != http.HTTPStatus.OK:
            raise self.abandon(f"answered {reply.status} {text}")
        return text

    def _answers(self, path: str, body: str) -> bool:
        try:
            self.ask(path, body)
        except (OSError, http.client.HTTPException):
            return False
        return True
