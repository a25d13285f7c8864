#!/usr/bin/env python3
"""Times the hand-over of a prompt between two servers on one device, over loopback.

    bench/hand_over.py build/bin/sailfin

The model has random weights, and by default Llama-3.1-8B's shape. Flags that it does not know go to
both servers. It exits with 1 unless each prompt's bytes have really moved, by that backend.
"""

import argparse
import json
import random
import re
import secrets
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from speed.model import Model, write_config
from speed.processes import BenchError, Command
from speed.server import HOST, POLL_SECONDS, Server
from speed.shape import Shape

ROUTE = "/v1/completions"
BYTES = "sailfin:kv_transfer_bytes_total"
SECONDS = "sailfin:kv_transfer_seconds_total"
BACKENDS = ["UCX", "TCP"]
# Of each tier, in prompts: the last one need not make way before the next has come.
ROOM = 2.25


class Sample(NamedTuple):
    """In seconds, but for the bytes."""

    moved_bytes: float
    prefill: float
    moving: float
    first_token: float


class Pair:
    def __init__(self, options: argparse.Namespace, flags: list[str], scratch: Path) -> None:
        self.options = options
        self.shape = Shape(**json.loads(options.shape))
        self.token_bytes = self.shape.layers * 2 * self.shape.kv_width * 2
        self._flags = flags
        self._scratch = scratch
        self._model = write_config(Model(self.shape), scratch / "model")
        self._secret = secrets.token_hex(32)
        self._random = random.Random(0)

    def start(self, role: str, tp_size: int, extra: dict[str, Any]) -> Server:
        longest = max(self.options.tokens)
        room = int(ROOM * longest * self.token_bytes)
        config = {"kv_connector": "NixlConnector", "kv_role": role}
        command: Command = [
            *(self.options.program, "serve", self._model, "--load-format", "dummy"),
            *("--device", self.options.device, "--dtype", "bfloat16", "-tp", tp_size),
            *(["--devices", ",".join("0" * tp_size)] if self.options.device == "cuda" else []),
            *("--max-model-len", longest + 1, "--max-num-seqs", 8, "--speculative-config", "none"),
            *("--kv-cache-memory-bytes", room // tp_size, "--kv-offloading-size", room / 2**30),
            *("--kv-transfer-config", json.dumps(config | {"kv_connector_extra_config": extra})),
            *self._flags,
        ]
        env = {
            "SAILFIN_KV_TRANSFER_SECRET": self._secret,
            "VLLM_NIXL_SIDE_CHANNEL_HOST": HOST,
            "VLLM_NIXL_SIDE_CHANNEL_PORT": "0",
        }
        return Server(command, self._scratch / f"{role}.log", self.options.timeout, env)

    def await_ready(self, server: Server) -> None:
        server.await_first_token(self._model)
        while "The host tier is ready" not in server.output():
            if time.perf_counter() - server.started > server.timeout:
                raise server.abandon("has not pinned its host tier")
            time.sleep(POLL_SECONDS)

    def hand_over(self, first: Server, second: Server, backend: str, tokens: int) -> Sample:
        prompt = self._random.choices(range(self.shape.vocab), k=tokens)
        before = counter(second, BYTES, backend), counter(second, SECONDS)
        offer, prefill = complete(first, prompt, {"do_remote_decode": True})
        reply, first_token = complete(second, prompt, offer["kv_transfer_params"])
        moved = counter(second, BYTES, backend) - before[0]
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        page = json.loads(second.ask("/get_server_info"))["kv_block_size"]
        if tokens - cached > page or moved != cached * self.token_bytes:
            raise second.abandon(f"got {cached} of {tokens} tokens, in {moved:.0f} bytes")
        return Sample(moved, prefill, counter(second, SECONDS) - before[1], first_token)


def complete(server: Server, prompt: list[int], params: object) -> tuple[dict[str, Any], float]:
    body = json.dumps({"prompt": prompt, "max_tokens": 1, "kv_transfer_params": params})
    start = time.perf_counter()
    text = server.ask(ROUTE, body)
    return json.loads(text), time.perf_counter() - start


def counter(server: Server, name: str, label: str = "") -> float:
    values = re.findall(rf"^{name}{{.*{label}.*}} (\S+)$", server.ask("/metrics"), re.M)
    return sum(map(float, values))


def measure(pair: Pair, first: Server, case: str) -> None:
    backend, _, streams = case.partition(":")
    extra = {"backends": [backend]} | ({"num_threads": int(streams)} if streams else {})
    with pair.start("kv_consumer", pair.options.decode_tp, extra) as second:
        for server in (first, second):
            pair.await_ready(server)
        pair.hand_over(first, second, backend, min(pair.options.tokens))
        for tokens in pair.options.tokens:
            samples = [
                pair.hand_over(first, second, backend, tokens) for _ in range(pair.options.repeats)
            ]
            middle = Sample(*map(statistics.median, zip(*samples, strict=True)))
            cells = [
                *(case, tokens, f"{middle.moved_bytes / 1e9:.2f}"),
                f"{middle.moved_bytes / middle.moving / 1e9:.1f}",
                *(f"{1e3 * seconds:.0f}" for seconds in middle[1:]),
            ]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("program", type=Path)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--shape", default="{}", help='what differs, as in {"layers": 2}')
    parser.add_argument("--tokens", type=int, nargs="+", default=[8192, 32768])
    parser.add_argument("--repeats", type=int, default=3, help="it gives their median")
    parser.add_argument("--backends", nargs="+", default=BACKENDS, help="UCX:8 has 8 streams")
    parser.add_argument("--prefill-tp", type=int, default=1)
    parser.add_argument("--decode-tp", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=120)
    options, flags = parser.parse_known_args()
    if not all(re.fullmatch(rf"({'|'.join(BACKENDS)})(:\d+)?", case) for case in options.backends):
        parser.error("--backends takes UCX and TCP, each with :STREAMS or without")

    print("| Backend | Tokens | GB | GB/s | Prefill, ms | Moving, ms | Ticket to first token, ms |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        pair = Pair(options, flags, Path(scratch))
        try:
            with pair.start("kv_producer", options.prefill_tp, {"backends": ["UCX"]}) as first:
                # Each plans its memory from what the device has free.
                first.await_first_token(Path(scratch, "model"))
                for case in options.backends:
                    measure(pair, first, case)
        except BenchError as error:
            print(error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
