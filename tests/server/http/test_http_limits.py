"""Slow, silent and too many clients, against the tight limits of http_probe."""

import contextlib
import http.client
import select
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.certificates import write_certificate
from support.programs import program
from support.server import POLL_INTERVAL, Server

GET = b"GET / HTTP/1.1\r\n\r\n"
MIB = 1 << 20


class Probe(Server):
    def __init__(self, *certificate):
        super().__init__()
        self.command = [program("http_probe"), *certificate]
        self.trust = ssl.create_default_context(cafile=certificate[0]) if certificate else None

    def connect(self, first_bytes=b""):
        connection = socket.create_connection(("127.0.0.1", self.http.base_url.port), timeout=20)
        if self.trust:
            connection = self.trust.wrap_socket(connection, server_hostname="127.0.0.1")
        connection.sendall(first_bytes)
        return connection

    def ask(self, request):
        with self.connect(request) as connection:
            return reply_on(connection)

    def wait_for_log(self, words, count=1):
        deadline = time.monotonic() + 20
        while self.log.count(words) < count:
            assert time.monotonic() < deadline
            time.sleep(POLL_INTERVAL)


@pytest.fixture
def probe():
    with Probe() as server:
        yield server


def head(length, path="/"):
    return f"POST {path} HTTP/1.1\r\nContent-Length: {length}\r\n\r\n".encode()


def post(length, path="/"):
    return head(length, path) + b"x" * length


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read().decode()


def drip(connection, piece, count):
    """Sends five pieces a second, until the server answers."""
    for _ in range(count):
        connection.sendall(piece)
        time.sleep(0.2)
        if not isinstance(connection, ssl.SSLSocket) and select.select([connection], [], [], 0)[0]:
            return


def is_silent(probe):
    assert probe.ask(b"")[0] == 408


def drips_headers(probe):
    with probe.connect(b"GET / HTTP/1.1\r\nCookie: ") as connection:
        drip(connection, b"x", 12)
        connection.settimeout(0.7)
        assert reply_on(connection)[0] == 408


def stops_in_the_body(probe):
    assert probe.ask(post(50_000)[:-1])[0] == 408


def drips_the_body(probe):
    with probe.connect(head(12)) as connection:
        drip(connection, b"x", 12)
        assert reply_on(connection)[0] == 408


def sends_slowly_but_fast_enough(probe):
    with probe.connect(head(2400)) as connection:
        drip(connection, b"x" * 200, 12)
        assert reply_on(connection) == (200, "2400")


def waits_for_a_slow_handler(probe):
    assert probe.ask(post(1, "/slow")) == (200, "1")


def idles(probe):
    with probe.connect(GET) as connection:
        assert reply_on(connection)[0] == 200
        since = time.monotonic()
        assert connection.recv(1) == b""
        assert time.monotonic() - since > 1.5


def stops_reading(probe):
    with probe.connect(b"GET /endless HTTP/1.1\r\n\r\n") as connection:
        since = time.monotonic()
        while time.monotonic() - since < 1.5:
            time.sleep(0.1)
            for _ in range(100):
                assert connection.recv(MIB)
        assert "dropped" not in probe.log
        probe.wait_for_log("dropped")


@pytest.mark.parametrize("is_secure", [False, True], ids=["plain", "tls"])
def test_slow_clients(tmp_path, is_secure):
    """All at once, as each takes a second or two."""
    clients = [is_silent, drips_headers, stops_in_the_body, drips_the_body, idles, stops_reading]
    clients += [sends_slowly_but_fast_enough, waits_for_a_slow_handler]
    certificate = write_certificate(tmp_path, "own") if is_secure else ()
    with Probe(*certificate) as probe, ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda client: client(probe), clients))


def test_a_full_server_answers_probes_and_refuses_work(probe):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(probe.connect(GET)) for _ in range(16)]
        assert [reply_on(connection)[0] for connection in held] == [200] * 16
        for _ in range(5):
            stack.enter_context(probe.connect()).close()
        assert probe.ask(GET)[0] == 200
        status, message = probe.ask(post(1))
        assert status == 503 and "16 connections" in message
        held[0].sendall(post(1))
        assert reply_on(held[0])[0] == 200
    time.sleep(0.2)
    assert probe.ask(post(1))[0] == 200


def test_bodies_share_a_budget_that_small_ones_need_not_wait_for(probe):
    with probe.connect(post(4 * MIB)[:-1]) as hog:
        time.sleep(0.3)  # For the server to read it.
        status, message = probe.ask(post(MIB))
        assert status == 503 and "4 MiB of request bodies" in message
        assert probe.ask(post(1000))[0] == 200
        hog.sendall(b"x")
        assert reply_on(hog)[0] == 200
    assert probe.ask(post(4 * MIB))[0] == 200


def test_large_bodies_keep_no_usual_request_waiting(probe):
    with contextlib.ExitStack() as stack:
        large = [stack.enter_context(probe.connect(post(MIB + 1, "/slow"))) for _ in range(2)]
        probe.wait_for_log("slow handler", 2)
        assert probe.ask(post(1000))[0] == 200
        assert select.select(large, [], [], 0)[0] == []


def test_a_line_between_chunks_cannot_grow_without_end(probe):
    start = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;"
    assert probe.ask(start + b"x" * 100_000)[0] == 431
