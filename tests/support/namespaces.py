"""Network namespaces: one alone, or two with a cable. They need no privileges, and end with us."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

ADDRESSES = ("192.0.2.1", "192.0.2.2")
CABLE = "cable"
IP = shutil.which("ip") or shutil.which("ip", path="/usr/sbin:/sbin")


class Namespace:
    """`prefix` goes before a command that is to run inside. It has mounts of its own too."""

    def __init__(self, stack: contextlib.ExitStack, *creator: str) -> None:
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.pid = self._keep_running(*creator, "--net", "--mount", "sh", "-c", "echo; exec cat")
        self.as_owner = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials"]
        self.prefix = [*self.as_owner, "--net", "--mount"]

    def run(self, *command: object) -> None:
        subprocess.run([*self.prefix, *map(str, command)], check=True)

    def ip(self, words: str) -> None:
        self.run(IP, *words.split())

    def set_names(self, hosts_file: str) -> None:
        (self._folder / "hosts").write_text(hosts_file)
        self.run("mount", "--bind", self._folder / "hosts", "/etc/hosts")

    def expose(self, port: int) -> str:
        """The path of a Unix socket that leads to a port on the namespace's loopback."""
        path = str(self._folder / f"socket-{port}")
        relay = str(Path(__file__).with_name("relay.py"))
        self._keep_running(*self.prefix, sys.executable, "-I", relay, path, str(port))
        return path

    def _keep_running(self, *command: str) -> int:
        """The command prints a line when it is ready, and ends with its input."""
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._stack.enter_context(process)
        assert process.stdout.readline(), f"{command} failed"
        return process.pid


def skip_without_namespaces() -> None:
    if not (IP and shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("network namespaces need iproute2 and util-linux")
    command = ["unshare", "--map-root-user", "--net", "--mount", IP, "link", "add", "type", "veth"]
    probe = subprocess.run(command, capture_output=True, text=True)
    if probe.returncode != 0:
        pytest.skip(f"this machine allows no network namespaces: {probe.stderr.strip()}")


@contextlib.contextmanager
def loopback_only() -> Iterator[Namespace]:
    """What runs in here can reach no network."""
    skip_without_namespaces()
    with contextlib.ExitStack() as stack:
        namespace = Namespace(stack, "unshare", "--map-root-user")
        namespace.ip("link set lo up")
        links = subprocess.check_output([*namespace.prefix, IP, "-brief", "link", "show", "up"])
        assert [line.split()[0] for line in links.splitlines()] == [b"lo"]
        yield namespace


@contextlib.contextmanager
def two_namespaces() -> Iterator[tuple[Namespace, Namespace]]:
    skip_without_namespaces()
    with contextlib.ExitStack() as stack:
        first = Namespace(stack, "unshare", "--map-root-user")
        second = Namespace(stack, *first.as_owner, "unshare")
        first.ip(f"link add {CABLE} type veth peer name {CABLE} netns {second.pid}")
        for namespace, address in zip((first, second), ADDRESSES, strict=True):
            namespace.ip(f"address add {address}/24 dev {CABLE}")
            namespace.ip(f"link set {CABLE} up")
            namespace.ip("link set lo up")
        yield first, second
