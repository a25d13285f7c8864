"""An OpenAI-compatible server on loopback that notes what it is sent and streams canned replies."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chunks_of(body):
    """One chunk for each token, and then the usage, as vLLM sends them."""
    is_chat = "messages" in body
    count = body["max_completion_tokens" if is_chat else "max_tokens"]
    choice = {"delta": {"content": "x"}} if is_chat else {"text": "x"}
    for _ in range(count):
        yield {"choices": [{**choice, "finish_reason": None}], "usage": None}
    usage = {"prompt_tokens": 77 if is_chat else len(body["prompt"]), "completion_tokens": count}
    yield {"choices": [], "usage": usage}


class MockOpenAI(ThreadingHTTPServer):
    """`reply` maps a body to its chunks. Among them, a number is a pause and None hangs up."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_address[1]
        self.reply = chunks_of
        self.card = {"id": "no/such-model", "max_model_len": 8192}
        self.unready_answers = 0
        self.other_routes = set()
        self.metrics = None
        self.paths, self.bodies, self.headers = [], [], []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A client may hang up.
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if self.path == "/metrics":
            page = self.server.metrics
            return self.send_text(200, page()) if page else self.answer(404, {})
        self.server.unready_answers -= 1
        if self.server.unready_answers >= 0:
            return self.answer(503, {"error": "loading"})
        self.answer(200, {"data": [self.server.card]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        if not self.path.endswith("completions"):
            return self.answer(200 if self.path in self.server.other_routes else 404, {})
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        chunks = self.server.reply(body)
        if isinstance(chunks, tuple):
            return self.answer(*chunks)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            if chunk is None:
                self.close_connection = True
                return
            if isinstance(chunk, dict):
                self.send_piece(f"data: {json.dumps(chunk)}\n\n".encode())
            else:
                time.sleep(chunk)
        self.send_piece(b"data: [DONE]\n\n")
        self.send_piece(b"")

    def answer(self, status, content):
        self.send_text(status, json.dumps(content, indent=1))

    def send_text(self, status, content):
        text = content.encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def send_piece(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *_):
        pass
