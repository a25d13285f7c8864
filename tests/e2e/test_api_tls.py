"""HTTPS, with a certificate that is made for the test."""

import json
import socket
import ssl
import time

import httpx
import pytest

from support.certificates import write_certificate
from support.server import TINY, Server, sailfin

ROUTE = "/v1/completions"
ENDLESS = {"prompt": [7], "max_tokens": 4000, "ignore_eos": True, "stream": True}


class TlsServer(Server):
    def __init__(self, model, certificate, *flags):
        super().__init__(model, *TINY, "--ssl-certfile", certificate, *flags)
        self.trust = ssl.create_default_context(cafile=certificate)

    def _transport(self):
        return super()._transport(verify=self.trust)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.http.base_url.port), timeout=30)

    def connect_securely(self):
        return self.trust.wrap_socket(
            self.connect(), server_hostname="127.0.0.1", suppress_ragged_eofs=False
        )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    for name in ("own", "other"):
        write_certificate(folder, name)
    return folder


@pytest.fixture(scope="module")
def secure(model, files):
    with TlsServer(model, files / "own.crt", "--ssl-keyfile", files / "own.key") as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def stalled(secure):
    """A client that sends the first bytes of a handshake, and waits through all the tests."""
    with secure.connect() as connection:
        connection.sendall(b"\x16\x03\x01")
        yield connection


def test_replies_and_streams_arrive_whole(secure):
    assert secure.url.startswith("https://")
    request = {"prompt": "Hello", "max_tokens": 20, "ignore_eos": True, "seed": 1}
    pieces = [chunk["choices"][0]["text"] for chunk in secure.stream(ROUTE, **request)]
    assert "".join(pieces) == secure.post(ROUTE, **request)["choices"][0]["text"]


def test_a_large_body_reaches_a_slow_reader(secure, tokenizer):
    token, count = tokenizer.token_to_id("Ġunderstanding"), 600_000
    body = json.dumps({"tokens": [token] * count})
    with secure.connect_securely() as connection:
        head = f"POST /detokenize HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        time.sleep(1)
        reply = connection.makefile("rb").read()
    assert json.loads(reply.partition(b"\r\n\r\n")[2]) == {"prompt": " understanding" * count}


def test_a_client_that_leaves_cancels_its_request(secure):
    with secure.http.stream("POST", ROUTE, json=ENDLESS):
        secure.wait_for(running=1)
    secure.wait_for(running=0)
    page = secure.http.get("/metrics").text
    assert [line[-2:] for line in page.splitlines() if '"abort"' in line] == [" 1"]


def test_failed_handshakes_harm_nobody(secure):
    for _ in range(5):
        with pytest.raises(httpx.TransportError):
            httpx.get(secure.url.replace("https", "http") + "/health", trust_env=False)
        with pytest.raises(ssl.SSLCertVerificationError), secure.connect() as connection:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(connection, server_hostname="x")
        secure.connect().close()
        assert secure.http.get("/health").status_code == 200
    with secure.connect_securely() as connection:
        connection.sendall(b"nonsense\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 400")


def test_one_file_may_hold_both_and_open_connections_delay_no_exit(model, files):
    (files / "both.pem").write_text(
        (files / "own.crt").read_text() + (files / "own.key").read_text()
    )
    with TlsServer(model, files / "both.pem") as server:
        connections = [server.connect(), server.connect_securely()]
        assert server.http.get("/health").status_code == 200
    for connection in connections:
        connection.close()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-keyfile own.key", "needs --ssl-certfile"),
        ("--ssl-certfile missing.crt", "'missing.crt': No such file"),
        ("--ssl-certfile own.crt", "--ssl-keyfile must hold"),
        ("--ssl-certfile own.crt --ssl-keyfile other.key", "mismatch"),
    ],
)
def test_bad_files_stop_the_start(model, files, flags, message):
    result = sailfin("serve", model, "--port=0", *flags.split(), cwd=files)
    assert result.returncode != 0 and message in result.stderr


def test_a_stalled_handshake_is_dropped(stalled):
    assert stalled.recv(1) == b""
