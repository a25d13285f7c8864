"""What a URL may reach. Every host here is this module's own mock, on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.pictures import file_of, image_part, picture
from support.vision import serve

FILE = file_of(picture(80, 60))
SECRET = b"only for the mock's own network"


class Mock(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        kind, _, rest = self.path[1:].partition("/")
        hops = {
            "hops": f"/hops/{int(rest) - 1}" if rest.isdigit() and rest != "1" else "/image",
            "renamed": f"http://localhost:{self.server.server_port}/image",
            "to-file": "file:///image.png",
        }
        if kind == "slow":
            self.server.release.wait(20)
            return
        self.send_response(302 if kind in hops else 404 if kind == "missing" else 200)
        self.send_header("Location", hops.get(kind, ""))
        self.end_headers()
        self.wfile.write({"image": FILE, "large": FILE * 10}.get(kind, SECRET))

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.requests, server.release = [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.release.set()
        server.shutdown()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    for name in ("allowed", "allowed-not"):
        (root / name).mkdir()
        (root / name / "an image").write_bytes(FILE)
    (root / "allowed" / "link").symlink_to(root / "allowed-not" / "an image")
    (root / "allowed" / "large").write_bytes(FILE * 10)
    return root / "allowed"


@pytest.fixture(scope="module")
def fetcher(seer, folder):
    flags = ["--allowed-media-domains", "127.0.0.1", "--allowed-local-media-path", folder]
    limits = ["--media-url-timeout", 2, "--media-url-max-file-size-mb", 0.1]
    with serve(seer("qwen3_vl"), *flags, *limits) as server:
        yield server


def ask(server, image):
    """The reply, or the message of a 400."""
    messages = [{"role": "user", "content": [image_part(image)]}]
    fields = {"messages": messages, "temperature": 0, "max_tokens": 8, "return_token_ids": True}
    response = server.http.post("/v1/chat/completions", json=fields, headers={"Cookie": "mine"})
    if response.status_code == 200:
        return response.json()["choices"][0]["token_ids"]
    assert response.status_code == 400 and SECRET not in response.content
    return response.json()["error"]["message"]


def test_by_default_a_url_reaches_nothing(qwen, mock, folder):
    mock.requests.clear()
    assert "--allowed-media-domains" in ask(qwen, f"{mock.url}/image")
    assert "--allowed-local-media-path" in ask(qwen, (folder / "an image").as_uri())
    assert mock.requests == []


def test_what_is_allowed_is_read(fetcher, mock, folder):
    wanted = ask(fetcher, FILE)
    for url in (f"{mock.url}/image", f"{mock.url}/hops/3", (folder / "an image").as_uri()):
        assert ask(fetcher, url) == wanted
    assert set(mock.requests[-1][1]) == {"Host", "User-Agent", "Accept"}
    assert fetcher.info()["decoded_images"] == 1


@pytest.mark.known_fault
@pytest.mark.parametrize(
    ("url", "reason", "requests"),
    [
        ("http://127.0.0.1:{}/hops/4", "redirects more than 3 times", 4),
        ("http://127.0.0.1:{}/renamed", "redirects to is not in --allowed-media-domains", 1),
        ("http://127.0.0.1:{}/to-file", "redirects to is not HTTP or HTTPS", 1),
        ("http://127.0.0.1:{}/missing", "answers with the status 404", 1),
        ("http://127.0.0.1:{}/text", "is no JPEG", 1),
        ("http://127.0.0.1:{}/large", "--media-url-max-file-size-mb", 1),
        ("http://localhost:{}/image", "its URL is not in --allowed-media-domains", 0),
        ("http://127.0.0.1@localhost:{}/image", "has a user or a password", 0),
        ("ftp://127.0.0.1:{}/image", "must start with data:", 0),
    ],
)
def test_other_urls_are_refused(fetcher, mock, url, reason, requests):
    mock.requests.clear()
    assert reason in ask(fetcher, url.format(mock.server_port))
    assert len(mock.requests) == requests


@pytest.mark.parametrize("path", ["link", "../allowed-not/an%20image", "missing", "."])
def test_no_file_outside_the_folder_is_read(fetcher, folder, path):
    assert "no file under --allowed-local-media-path" in ask(fetcher, f"{folder.as_uri()}/{path}")


def test_a_large_file_is_not_read(fetcher, folder):
    assert "--media-url-max-file-size-mb" in ask(fetcher, (folder / "large").as_uri())


def test_a_slow_host_holds_up_nobody_else(fetcher, mock):
    with ThreadPoolExecutor(8) as pool:
        slow = [pool.submit(ask, fetcher, f"{mock.url}/slow") for _ in range(8)]
        assert isinstance(ask(fetcher, FILE), list)
        assert not any(each.done() for each in slow)
    assert all("--media-url-timeout" in each.result() for each in slow)


def test_a_listed_name_may_lead_to_loopback_only_by_a_flag(seer, mock):
    url = f"http://localhost:{mock.server_port}/image"
    mock.requests.clear()
    with serve(seer("qwen3_vl"), "--allowed-media-domains", "LocalHost", "*") as server:
        for each in (url, f"{mock.url}/image"):
            assert "has no public address" in ask(server, each)
    assert mock.requests == []
    flags = ["--allow-private-media-hosts", "--allowed-media-domains", "LocalHost"]
    with serve(seer("qwen3_vl"), *flags) as server:
        assert ask(server, url) == ask(server, FILE)
