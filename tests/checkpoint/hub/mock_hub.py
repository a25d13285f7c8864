"""A hub on loopback that answers as the real one does, with a store for large files on another
port. huggingface_hub downloads from it too, which keeps it honest."""

import hashlib
import json
import re
import ssl
import threading
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

REPO = "owner/tiny"
LONGEST_STALL_SECONDS = 60


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".onnx"))


def git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def file_hash(name, content):
    return hashlib.sha256(content).hexdigest() if is_large(name) else git_hash(content)


@dataclass
class Seen:
    method: str
    path: str
    at_store: bool
    authorization: str | None
    range: str | None


@dataclass
class Fault:
    """What goes wrong with one response."""

    status: int | None = None
    headers: dict | None = None
    body: bytes | None = None
    cut_after: int | None = None
    stall_after: int | None = None
    ignores_range: bool = False


class MockHub:
    def __init__(self, certificate=None, repo=REPO):
        self.repo = repo
        self.commits = {}
        self.refs = {}
        self.seen = []
        # Keyed by "list", "token", "HEAD NAME" or "GET NAME"; each fault is used once.
        self.faults = defaultdict(deque)
        self.gate_token = None
        # Tokens that are refused whatever they ask for.
        self.dead_tokens = set()
        # The answer to each refresh token or ID token, which is good once; and the forms sent.
        self.grants = {}
        self.forms = []
        self.stalled = threading.Event()
        self.released = threading.Event()
        self._servers = []
        self.url = self._serve(certificate)
        # Another host name, or huggingface_hub takes the store for the hub and trusts its ETag.
        self.store_url = self._serve(certificate).replace("127.0.0.1", "localhost")

    def publish(self, files, revision="main"):
        commit = git_hash(repr(files).encode())
        self.commits[commit] = files
        self.refs[revision] = commit
        return commit

    def downloads_of(self, name):
        """The requests that got the content of a large file."""
        return [seen for seen in self.seen if seen.at_store and seen.path.endswith(name)]

    def close(self):
        self.released.set()
        while self._servers:
            server = self._servers.pop()
            server.shutdown()
            server.server_close()

    def _serve(self, certificate):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.hub = self
        server.is_store = bool(self._servers)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def do_GET(self):
        self.hub = self.server.hub
        path = urlsplit(self.path).path
        headers = self.headers["Authorization"], self.headers["Range"]
        self.hub.seen.append(Seen(self.command, path, self.server.is_store, *headers))
        if (self.headers["Authorization"] or "").removeprefix("Bearer ") in self.hub.dead_tokens:
            return self.reply(
                401, {"X-Error-Message": "Invalid credentials in Authorization header"}
            )
        if path == "/github":
            return self.vouch()
        repo = self.hub.repo
        listed = repo if repo.startswith("datasets/") else f"models/{repo}"
        for pattern, route in [
            (f"/api/{listed}/revision/([^/]+)", self.list_files),
            (f"/{repo}/resolve/([^/]+)/(.+)", self.resolve),
            ("/content/([^/]+)/(.+)", self.send_content),
        ]:
            if match := re.fullmatch(pattern, path):
                revision, *rest = map(unquote, match.groups())
                commit = self.hub.refs.get(revision, revision)
                if commit not in self.hub.commits:
                    return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
                return route(commit, *rest)
        self.reply(401, {"X-Error-Code": "RepoNotFound", "WWW-Authenticate": "Bearer"})

    do_HEAD = do_GET

    def do_POST(self):
        self.hub = self.server.hub
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        is_json = self.headers["Content-Type"] == "application/json"
        form = json.loads(body) if is_json else dict(parse_qsl(body))
        self.hub.forms.append(form | {"path": self.path, "token": self.headers["Authorization"]})
        grant = self.hub.grants.pop(form.get("refresh_token") or form.get("subject_token"), None)
        answer = json.dumps(grant or {"error": "invalid_grant"}).encode()
        self.reply(200 if grant else 400, {}, answer, self.next_fault("token"))

    def vouch(self):
        """Stands for GitHub Actions, with an ID token that shows what was asked."""
        audience = dict(parse_qsl(urlsplit(self.path).query))["audience"]
        proof = f"{self.headers['Authorization']} for {audience}"
        self.reply(200, {}, json.dumps({"value": proof}).encode())

    def list_files(self, commit):
        siblings = [{"rfilename": name} for name in self.hub.commits[commit]]
        body = json.dumps({"id": self.hub.repo, "sha": commit, "siblings": siblings}).encode()
        self.reply(200, {}, body, self.next_fault("list"))

    def resolve(self, commit, name):
        gate = self.hub.gate_token
        if gate and self.headers["Authorization"] != f"Bearer {gate}":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        content = self.hub.commits[commit].get(name)
        if content is None:
            return self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        location = f"/content/{commit}/{quote(name)}"
        headers = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{file_hash(name, content)}"'}
        if not is_large(name):
            return self.reply(307, headers | {"Location": location})
        headers |= {"Location": self.hub.store_url + location, "X-Linked-Size": len(content)}
        self.reply(302, headers, fault=self.next_fault(f"HEAD {name}"))

    def send_content(self, commit, name):
        content = self.hub.commits[commit][name]
        fault = self.next_fault(f"{self.command} {name}")
        etag = '"of-the-store"' if self.server.is_store else f'W/"{git_hash(content)}"'
        headers = {"ETag": etag, "X-Repo-Commit": commit}
        if not self.headers["Range"] or fault.ignores_range:
            return self.reply(200, headers, content, fault)
        first = int(re.fullmatch(r"bytes=(\d+)-", self.headers["Range"])[1])
        if first >= len(content):
            return self.reply(416, {})
        headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        self.reply(206, headers, content[first:], fault)

    def next_fault(self, key):
        faults = self.hub.faults[key]
        return faults.popleft() if faults else Fault()

    def reply(self, status, headers, body=b"", fault=None):
        fault = fault or Fault()
        body = body if fault.body is None else fault.body
        self.send_response(fault.status or status)
        headers = {"Content-Length": len(body)} | (headers if fault.status is None else {})
        for name, value in (headers | (fault.headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        if fault.stall_after is not None:
            self.wfile.write(body[: fault.stall_after])
            body = body[fault.stall_after :]
            self.hub.stalled.set()
            self.hub.released.wait(LONGEST_STALL_SECONDS)
        self.wfile.write(body[: fault.cut_after])
        self.close_connection |= fault.cut_after is not None
