"""Several `sailfin serve` processes as the hosts of one model."""

import contextlib
import re
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import httpx

from support.namespaces import Namespace
from support.parallel import LIMITS, Layout
from support.server import DEVICE, Server

# What the docs promise, from a host's failure to the end of every other.
EXIT_LIMIT = 15


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Host(Server):
    """Its `with` block neither waits for the start nor checks the exit, and kills what is left."""

    def __init__(self, number: int, *arguments: object, env: dict[str, str] | None = None) -> None:
        # NCCL refuses two ranks on one GPU, unless it takes them for different machines.
        apart = {"NCCL_HOSTID": f"host-{number}", "NCCL_SOCKET_IFNAME": "lo"}
        env = (apart if DEVICE == "cuda" else {}) | (env or {})
        # vLLM's launch lines have this flag, and SGLang's do not.
        headless = ["--headless"] if number == 1 else []
        super().__init__(*arguments, "--node-rank", number, *headless, env=env)
        self.number = number
        self._namespace: Namespace | None = None

    def move_to(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self.command = [*namespace.prefix, *self.command]

    def __enter__(self) -> "Host":
        self._launch()
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        if hasattr(self, "http"):
            self.http.close()
        self.process.kill()
        self._stop()
        if error is not None:
            print(f"Host {self.number}:\n{self.log}")

    def wait_until_ready(self) -> None:
        if self.number == 0:
            self._connect()
        else:
            self._wait_for_line(re.compile(f"Node {self.number} is ready"))

    def exit_status(self, since: float | None = None) -> int:
        """`since` is the time.monotonic() from which EXIT_LIMIT counts."""
        try:
            return self.process.wait(EXIT_LIMIT - (time.monotonic() - since if since else 0))
        except subprocess.TimeoutExpired:
            raise AssertionError(f"host {self.number} runs on after {EXIT_LIMIT} s") from None

    def _transport(self) -> httpx.HTTPTransport:
        if self._namespace is None:
            return super()._transport()
        return super()._transport(uds=self._namespace.expose(httpx.URL(self.url).port))


def make_hosts(
    folder: Path, layout: Layout, *flags: object, count: int = 2, address: str = "127.0.0.1"
) -> list[Host]:
    meeting = ("--nnodes", count, "--master-addr", address, "--master-port", free_port())
    arguments = (folder, *LIMITS, *layout.flags(count), *meeting, *flags)
    return [Host(number, *arguments, env=layout.env) for number in range(count)]


@contextlib.contextmanager
def launched(hosts: Sequence[Host]) -> Iterator[Sequence[Host]]:
    with contextlib.ExitStack() as stack:
        for host in reversed(hosts):
            stack.enter_context(host)
        yield hosts


@contextlib.contextmanager
def serving(hosts: Sequence[Host]) -> Iterator[Sequence[Host]]:
    with launched(hosts):
        for host in hosts:
            host.wait_until_ready()
        yield hosts
