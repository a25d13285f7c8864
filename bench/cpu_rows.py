#!/usr/bin/env python3
"""Times Sailfin on a CPU beside llama.cpp, and says whether each target holds.

    bench/cpu_rows.py MODEL_FOLDER --gguf MODEL.gguf --llama-bin FOLDER

  C1  Decode at batch 1, and a 512-token prefill: 1.5 times llama-bench's rate, or 1.4 if quantized.
  C2  Served to 16 clients: the same against llama-server's output rate.
  C3  Process start to first token, with the weights in the page cache: 1 s.

The two programs take turns, and each figure is a median. Both use every core that this script may
use, so choose them with taskset. The GGUF file must hold the same model, in as many bits.
"""

import argparse
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

ROOT = Path(__file__).resolve().parents[1]
THREADS = len(os.sched_getaffinity(0))
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": str(THREADS)}
HOST = "127.0.0.1"

DECODE_TOKENS = 128
PREFILL_TOKENS = 512
CLIENTS = 16
SERVED_INPUT_TOKENS = 64
SERVED_OUTPUT_TOKENS = 32
TOKENS_PER_SLOT = 256
START_TIMEOUT = 120
POLL_INTERVAL = 0.002

Command = list[str | int | Path]


class BenchError(Exception):
    pass


def run(command: Command) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode != 0:
        raise BenchError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stderr}")
    return done


class Contender(Protocol):
    def decode_rate(self) -> float: ...
    def prefill_rate(self) -> float: ...
    def server_command(self, port: int) -> Command: ...


@dataclass
class Sailfin:
    program: Path
    model: Path

    def decode_rate(self) -> float:
        # The whole batch, not its median step, because llama-bench reports a mean.
        record = self.bench("one-batch", *self.engine_flags(), *lengths(1, DECODE_TOKENS))
        return DECODE_TOKENS / float(record["total_latency"])

    def prefill_rate(self) -> float:
        record = self.bench("one-batch", *self.engine_flags(), *lengths(PREFILL_TOKENS, 1))
        return float(record["prefill_throughput"])

    def server_command(self, port: int) -> Command:
        address: Command = ["--host", HOST, "--port", port]
        plain: Command = ["--no-enable-prefix-caching", "--speculative-config", "none"]
        return [self.program, "serve", *self.engine_flags(), *address, *plain]

    def engine_flags(self) -> Command:
        return [self.model, "--device", "cpu", "--dtype", "bfloat16"]

    def bench(self, *arguments: str | int | Path) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder) / "result.json"
            run([self.program, "bench", *arguments, "--result-filename", result])
            return json.loads(result.read_text())


@dataclass
class LlamaCpp:
    folder: Path
    gguf: Path
    flash_attention: bool

    def decode_rate(self) -> float:
        return self.bench(prompt_tokens=0, new_tokens=DECODE_TOKENS)

    def prefill_rate(self) -> float:
        return self.bench(prompt_tokens=PREFILL_TOKENS, new_tokens=0)

    def server_command(self, port: int) -> Command:
        return [
            *(self.folder / "llama-server", *self.model_flags(), "--host", HOST, "--port", port),
            *("--parallel", CLIENTS, "--ctx-size", CLIENTS * TOKENS_PER_SLOT),
            *("--no-cache-prompt", "--cache-ram", 0, "--offline"),
        ]

    def model_flags(self) -> Command:
        return ["-m", self.gguf, "-t", THREADS, "-ngl", 0, "-fa", int(self.flash_attention)]

    def bench(self, prompt_tokens: int, new_tokens: int) -> float:
        work: Command = ["-p", prompt_tokens, "-n", new_tokens, "-r", 1]
        done = run([self.folder / "llama-bench", *self.model_flags(), *work, "-o", "json"])
        return float(json.loads(done.stdout)[0]["avg_ts"])

    def describe(self) -> str:
        """Names its instruction sets: a build without the processor's best is a weak peer."""
        program = self.folder / "llama-completion"
        log = run([program, *self.model_flags(), "-c", 256, "-p", "a", "-n", 1, "-no-cnv"]).stderr
        features = re.findall(r"(\w+) = 1 \|", log.partition("CPU :")[2].partition("\n")[0])
        return f"llama.cpp ({', '.join(features)})"


def lengths(input_tokens: int, output_tokens: int) -> Command:
    return ["--input-len", input_tokens, "--output-len", output_tokens]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def gives_a_token(port: int) -> bool:
    body = {"messages": [{"role": "user", "content": "What is a sailfin?"}], "max_tokens": 1}
    request = urllib.request.Request(
        f"http://{HOST}:{port}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(request, timeout=START_TIMEOUT) as reply:
            return bool(json.load(reply)["usage"]["completion_tokens"] == 1)
    except OSError:
        return False


@contextlib.contextmanager
def serving(contender: Contender) -> Iterator[tuple[int, float]]:
    """Gives the server's port, and the seconds from its start to its first token."""
    port = free_port()
    words = [str(word) for word in contender.server_command(port)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        with subprocess.Popen(words, env=ENVIRONMENT, stdout=log, stderr=log) as server:
            try:
                while not gives_a_token(port):
                    if server.poll() is not None or time.perf_counter() - start > START_TIMEOUT:
                        log.seek(0)
                        raise BenchError(f"{' '.join(words)} gave no token:\n{log.read()}")
                    time.sleep(POLL_INTERVAL)
                yield port, time.perf_counter() - start
            finally:
                server.terminate()


def start_seconds(contender: Contender) -> float:
    with serving(contender) as (_, seconds):
        return seconds


def served_rate(client: Sailfin, contender: Contender) -> float:
    with serving(contender) as (port, _):
        record = client.bench(
            *("serve", "--host", HOST, "--port", port, "--num-warmups", 0, "--no-progress"),
            *("--num-prompts", CLIENTS, *lengths(SERVED_INPUT_TOKENS, SERVED_OUTPUT_TOKENS)),
        )
    if record["total_output_tokens"] != CLIENTS * SERVED_OUTPUT_TOKENS:
        raise BenchError(f"{contender} gave {record['total_output_tokens']} tokens, too few")
    return float(record["output_throughput"])


@dataclass
class Row:
    name: str
    work: str
    unit: str
    measure: Callable[[Contender], float]
    target: str
    holds: Callable[[float, float], bool]


def rate_row(name: str, work: str, measure: Callable[[Contender], float], ratio: float) -> Row:
    target = f"{ratio} x the peer"
    return Row(name, work, "tokens/s", measure, target, lambda ours, peer: ours >= ratio * peer)


def all_rows(client: Sailfin) -> list[Row]:
    served = f"{CLIENTS} clients, {SERVED_INPUT_TOKENS} in, {SERVED_OUTPUT_TOKENS} out"
    config = json.loads((client.model / "config.json").read_bytes())
    ratio = 1.4 if "quantization_config" in config else 1.5
    return [
        rate_row("C1", f"Decode, {DECODE_TOKENS} tokens", lambda side: side.decode_rate(), ratio),
        rate_row(
            "C1", f"Prefill, {PREFILL_TOKENS} tokens", lambda side: side.prefill_rate(), ratio
        ),
        rate_row("C2", served, lambda side: served_rate(client, side), ratio),
        Row("C3", "Start to first token", "s", start_seconds, "1 s", lambda ours, _: ours <= 1),
    ]


@dataclass
class Result:
    row: str
    work: str
    unit: str
    ours: float
    peer: float
    target: str
    holds: bool
    our_runs: list[float]
    peer_runs: list[float]


def compare(row: Row, sailfin: Sailfin, llama_cpp: LlamaCpp, repeats: int) -> Result:
    our_runs, peer_runs = [], []
    for _ in range(repeats):
        our_runs.append(row.measure(sailfin))
        peer_runs.append(row.measure(llama_cpp))
    ours, peer = statistics.median(our_runs), statistics.median(peer_runs)
    holds = row.holds(ours, peer)
    return Result(row.name, row.work, row.unit, ours, peer, row.target, holds, our_runs, peer_runs)


def processor_name() -> str:
    name = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return name[1] if name else os.uname().machine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="the model's folder")
    parser.add_argument("--gguf", type=Path, required=True, help="the same model for llama.cpp")
    parser.add_argument("--llama-bin", type=Path, required=True, help="llama.cpp's programs")
    parser.add_argument("--flash-attention", action="store_true", help="turn on llama.cpp's")
    parser.add_argument("--sailfin", type=Path, default=ROOT / "build" / "bin" / "sailfin")
    parser.add_argument("--rows", nargs="+", choices=["C1", "C2", "C3"], help="default: all")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error(f"--repeats must be at least 1, not {arguments.repeats}")
    return arguments


def report(arguments: argparse.Namespace) -> bool:
    sailfin = Sailfin(arguments.sailfin.absolute(), arguments.model)
    llama_cpp = LlamaCpp(arguments.llama_bin.absolute(), arguments.gguf, arguments.flash_attention)
    setting = {"processor": processor_name(), "threads": THREADS, "peer": llama_cpp.describe()}
    print("{processor}, {threads} threads. Peer: {peer}".format_map(setting))
    print(f"{'Row':5}{'Work':28}{'Ours':>9}{'Peer':>9}  {'Unit':10}{'Target':16}Holds")
    results = []
    for row in all_rows(sailfin):
        if arguments.rows and row.name not in arguments.rows:
            continue
        result = compare(row, sailfin, llama_cpp, arguments.repeats)
        results.append(result)
        print(
            f"{row.name:5}{row.work:28}{result.ours:9.2f}{result.peer:9.2f}  {row.unit:10}"
            f"{row.target:16}{'yes' if result.holds else 'NO'}",
            flush=True,
        )
    if arguments.json:
        record = {**setting, "rows": [asdict(result) for result in results]}
        arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    return all(result.holds for result in results)


def main() -> int:
    try:
        return 0 if report(parse_arguments()) else 1
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
