"""Unix domain sockets, and streams that have nothing to say."""

import contextlib
import itertools
import re
import socket

import anthropic
import pytest

from support.server import TINY, Server, sailfin

HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}
PING = 'event: ping\ndata: {"type":"ping"}\n\n'


class ServerAtPath(Server):
    def __init__(self, path, *arguments):
        super().__init__(*arguments, "--uds", path)
        self._path = str(path)

    def _wait_for_line(self, pattern):
        super()._wait_for_line(re.compile(re.escape(f"Ready at http+unix://{self._path}\n")))
        return {1: "http://localhost"}

    def _transport(self):
        return super()._transport(uds=self._path)


@pytest.fixture
def path(tmp_path_factory):
    """A test's own folder has too long a name for a socket."""
    return tmp_path_factory.mktemp("uds") / "s"


def refusal_of(model, path):
    run = sailfin("serve", model, *TINY, "--uds", path)
    assert run.returncode != 0
    return run.stderr


def test_a_socket_replaces_a_dead_one_but_not_a_live_one(model, path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with ServerAtPath(path, model, *TINY) as server:
        assert "choose another --uds" in refusal_of(model, path)
        assert server.stream("/v1/chat/completions", **HELLO)
    assert not path.exists()


def test_a_socket_replaces_no_other_file(model, path):
    path.write_text("precious")
    assert "choose another --uds" in refusal_of(model, path)
    assert path.read_text() == "precious"
    assert "--uds may have at most" in refusal_of(model, path.with_name("s" * 200))


@pytest.fixture(scope="module")
def narrow(model):
    flags = ["--max-num-seqs", 1, "--sse-keep-alive-interval", 0.01, "--served-model-name", "m"]
    with Server(model, *TINY, *flags) as server:
        yield server


@contextlib.contextmanager
def slot_taken(server):
    endless = {"prompt": [5], "n": 100, "max_tokens": 4000, "ignore_eos": True, "stream": True}
    with server.http.stream("POST", "/v1/completions", json=endless) as response:
        assert response.status_code == 200
        yield


@pytest.mark.parametrize(
    ("route", "body", "beat", "last"),
    [
        ("/v1/chat/completions", HELLO, ": keep-alive\n\n", "[DONE]"),
        ("/v1/messages", HELLO, PING, "message_stop"),
    ],
)
def test_a_waiting_stream_is_kept_alive(narrow, route, body, beat, last):
    with contextlib.ExitStack() as stack:
        with slot_taken(narrow):
            request = narrow.http.stream("POST", route, json=body | {"stream": True})
            pieces = stack.enter_context(request).iter_text()
            waiting = "".join(itertools.islice(pieces, 3))
        rest = "".join(pieces)
    assert waiting.count(beat) >= 3 and waiting.replace(beat, "") == ""
    assert last in rest.split("\n\n")[-2]


def test_the_anthropic_sdk_reads_past_pings_and_gets_a_request_id(narrow):
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(anthropic.Anthropic(base_url=narrow.url, api_key="unused"))
        with slot_taken(narrow):
            stream = stack.enter_context(client.messages.stream(model="m", **HELLO))
            # One that came later has had a ping, so this one has too.
            with narrow.http.stream("POST", "/v1/messages", json=HELLO | {"stream": True}) as later:
                assert next(later.iter_text()).startswith(PING)
        assert stream.get_final_message().usage.output_tokens == 3
        with pytest.raises(anthropic.NotFoundError) as error:
            client.messages.create(model="other", **HELLO)
    assert stream.request_id and error.value.request_id not in (None, stream.request_id)
