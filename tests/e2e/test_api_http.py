"""The HTTP layer, over raw sockets where a client library would hide the point."""

import contextlib
import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest

TIMEOUT = 120
IDLE = {"running": 0, "waiting": 0, "kv_cache_usage": 0}
ENDLESS = {"prompt": "Hello", "max_tokens": 4000, "ignore_eos": True}


def connect(server):
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), TIMEOUT)


def head(length, *headers, path="/v1/completions", version="1.1"):
    lines = [f"POST {path} HTTP/{version}", "Host: test", f"Content-Length: {length}", *headers]
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


def post(fields, *headers, **target):
    body = json.dumps(fields).encode()
    return head(len(body), *headers, **target) + body


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def read_to_end(connection):
    with connection.makefile("rb") as stream:
        return stream.read()


def test_health_is_an_empty_200(server):
    for response in (server.http.get("/health?probe=1"), server.http.head("/health")):
        assert (response.status_code, response.content) == (200, b"")


def test_one_connection_serves_streams_errors_and_whole_replies(server):
    with connect(server) as connection:
        for fields, status in [({"stream": True}, 200), ({"n": 0}, 400), ({}, 200)]:
            connection.sendall(post({"prompt": "Hello", "max_tokens": 1, **fields}))
            assert read_response(connection)[0] == status


def test_pipelined_requests_are_answered_in_order(server):
    with connect(server) as connection:
        connection.sendall(post({"prompt": "Hello", "max_tokens": 2}))
        connection.sendall(post({"prompt": "Hello"}, "Connection: close", path="/tokenize"))
        replies = read_to_end(connection)
    assert replies.count(b"HTTP/1.1 200 OK") == 2
    assert replies.index(b'"choices"') < replies.index(b'"count"')


def test_stream_to_an_http_1_0_proxy_is_not_chunked(server):
    with connect(server) as connection:
        connection.sendall(post({"prompt": "Hi", "max_tokens": 2, "stream": True}, version="1.0"))
        _, body = read_to_end(connection).split(b"\r\n\r\n", 1)
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_expect_100_continue_is_answered_before_the_body(server):
    body = b'{"prompt": "Hello"}'
    with connect(server) as connection:
        connection.sendall(head(len(body), "Expect: 100-continue", path="/tokenize"))
        assert connection.recv(1024) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_response(connection)[0] == 200


def test_chunked_request_body_is_read(server):
    response = server.http.post("/tokenize", content=iter([b'{"prompt": ', b'"Hello"}']))
    assert response.json()["count"] == 1


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (head(65 << 20) + b" " * (8 << 20), 413),
        (head(0, "Cookie: " + "x" * 100_000), 431),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\nHost: test\r\n\r\n", 404),
    ],
    ids=["large body", "large headers", "not HTTP", "path that is not UTF-8"],
)
def test_unreadable_request_is_told_why(server, request_bytes, status):
    with connect(server) as connection:
        connection.sendall(request_bytes)
        got, body = read_response(connection)
    assert got == json.loads(body.decode())["error"]["code"] == status


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.known_fault
def test_leaving_while_decoding_cancels_every_choice(server, stream):
    with connect(server) as connection:
        connection.sendall(post({**ENDLESS, "n": 3, "stream": stream}))
        server.wait_for(running=3)
    server.wait_for(**IDLE)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.known_fault
def test_leaving_while_queued_frees_the_place(server, stream):
    seats = server.info()["max_num_seqs"]
    with connect(server) as hog:
        hog.sendall(post({**ENDLESS, "n": seats, "max_tokens": 480}))
        server.wait_for(running=seats)
        with connect(server) as queued:
            queued.sendall(post({**ENDLESS, "stream": stream}))
            server.wait_for(running=seats, waiting=1)
        server.wait_for(running=seats, waiting=0)
    server.wait_for(**IDLE)


def test_hundreds_of_streams_can_open_and_leave_at_once(server):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(connect(server)) for _ in range(500)]
        for connection in connections:
            connection.sendall(post({**ENDLESS, "stream": True}))
        for connection in connections:
            assert connection.recv(1024).startswith(b"HTTP/1.1 200 OK")
        assert server.http.get("/health").status_code == 200
    server.wait_for(**IDLE)
    assert server.post("/v1/completions", prompt="Hello", max_tokens=1)["choices"]


@pytest.mark.parametrize(
    "target",
    [
        "http://llm.example:8000/tokenize?a=/b",
        "HTTPS://llm.example/tokenize",
        "/tokenize/",
        "//tokenize",
    ],
)
def test_a_target_may_be_a_whole_url_or_have_spare_slashes(server, target):
    with connect(server) as connection:
        connection.sendall(post({"prompt": "Hello"}, path=target))
        assert read_response(connection)[0] == 200


def test_the_models_routes_take_a_trailing_slash_too(server, model):
    assert server.http.get("/v1/models/").json()["object"] == "list"
    assert server.http.get(f"/v1/models/{model}/").json()["id"] == model


def test_line_breaks_between_requests_are_skipped(server):
    request = post({"prompt": "Hello"}, path="/tokenize")
    with connect(server) as connection:
        for before, after in [(b"\r\n", b"\r\n"), (b"", b"\r"), (b"\n", b"\n\n"), (b"", b"")]:
            connection.sendall(before + request + after)
            assert read_response(connection)[0] == 200
