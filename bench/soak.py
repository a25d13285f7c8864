#!/usr/bin/env python3
"""Keeps a server overloaded on loopback, and checks its answers, pages, memory and idleness.

    bench/soak.py build/bin/sailfin MODEL --seconds 180 --device cuda

Flags that it does not know go to `sailfin serve`, and override its own. It exits with 1 on a miss.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp

Json = dict[str, Any]

ROUTE = "/v1/completions"
CONTEXT = 512
# The cache holds far fewer sequences than may run, so they take each other's pages. The
# host tier is too small for all the cases too.
SERVER_FLAGS = f"""--host 127.0.0.1 --port 0 --deterministic --max-model-len {CONTEXT}
    --max-num-seqs 256 --max-num-batched-tokens 512 --block-size 16 --num-gpu-blocks-override 512
    --hicache-ratio 1.5"""
DROPPED_SHARE = 0.1
BAD_SHARE = 0.03
HASTY_CLIENTS = 4
BAD_BODIES = [
    b'{"prompt": [1, 2',
    b"[" * 10_000,
    b'{"prompt": [1], "top_p": 7, "stream": true}',
    b'{"prompt": [[1], [-1]]}',
    b'{"prompt": [1], "n": 1000000}',
    json.dumps({"prompt": [1] * 4 * CONTEXT}).encode(),
]
# Some clients are always between two requests.
LEAST_OPEN_SHARE = 0.9
MOST_GROWTH_MIB = 16
MOST_IDLE_PERCENT = 1
SAMPLES = 40
DRAFT_COUNTER = re.compile(r"^vllm:spec_decode_num_(draft|accepted)_tokens_total\S* (\S+)", re.M)
PATIENCE = 600


class Case(NamedTuple):
    body: Json
    answer: Json


class Sample(NamedTuple):
    open_streams: int
    resident_mib: float


class Figure(NamedTuple):
    name: str
    value: object
    is_met: bool = True


def make_requests(count: int, vocab_size: int, draw: random.Random) -> Iterator[Json]:
    def tokens(most: int) -> list[int]:
        return [draw.randrange(vocab_size) for _ in range(draw.randint(1, most))]

    prefixes = [tokens(160) for _ in range(6)] + [[]] * 3
    for _ in range(count):
        yield {
            "prompt": draw.choice(prefixes) + tokens(draw.choice([8, 40, 150])),
            "max_tokens": draw.randint(1, draw.choice([16, 200, 200])),
            "n": draw.choice([1, 1, 1, 1, 2]),
            "seed": draw.randrange(2**32),
            "temperature": draw.choice([0, 0.7, 1]),
            "top_p": draw.choice([1, 0.9]),
            "top_k": draw.choice([0, 0, 20]),
            "frequency_penalty": draw.choice([0, 0, 0.5]),
            "logprobs": draw.choice([None, 0, 2]),
            "priority": draw.choice([0, 0, 0, -1, 1]),
            "return_token_ids": True,
            "stream": True,
        }


def join(whole: Json, chunk: Json) -> None:
    for key, value in chunk.items():
        if isinstance(value, dict):
            join(whole.setdefault(key, {}), value)
        elif isinstance(value, str | list) and key in whole:
            whole[key] += value
        elif value is not None:
            whole[key] = value


def answer_of(stream: bytes) -> Json:
    """Each choice's text, tokens, logprobs and why it ended, wherever its chunks were cut."""
    *events, last, rest = stream.decode().split("\n\n")
    if (last, rest) != ("data: [DONE]", ""):
        raise ValueError(f"a stream ends with {stream[-200:]!r}")
    answer: Json = {}
    for event in events:
        chunk = json.loads(event.removeprefix("data: "))
        if "error" in chunk:
            raise ValueError(chunk["error"]["message"])
        for choice in chunk["choices"]:
            join(answer.setdefault(str(choice["index"]), {}), choice)
    return answer


class Process:
    """`sailfin serve`, and what the system says of it."""

    def __init__(self, command: list[str], log: Path) -> None:
        self.log = log
        with log.open("wb") as file:
            self.popen = subprocess.Popen(command, stdout=file, stderr=file)

    def wait_for_url(self) -> str:
        while not (ready := re.search(r"Ready at (\S+)\n", self.log.read_text(errors="replace"))):
            if self.popen.poll() is not None:
                sys.exit("The server did not start.")
            time.sleep(0.05)
        return ready[1]

    def resident_mib(self) -> float:
        pages = Path(f"/proc/{self.popen.pid}/statm").read_text().split()[1]
        return int(pages) * resource.getpagesize() / 2**20

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.popen.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = fields[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def gpu_mib() -> float | None:
    """Of all GPUs: in a container, nvidia-smi cannot tell processes apart."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    return sum(map(float, result.stdout.split())) if result.returncode == 0 else None


class Clients:
    def __init__(self, session: aiohttp.ClientSession, draw: random.Random) -> None:
        self.session, self.draw = session, draw
        self.cases: list[Case] = []
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.open_streams = 0
        self.longest_wait = 0.0

    async def info(self) -> Json:
        async with self.session.get("/server_info") as response:
            return dict(await response.json())

    async def drafts(self) -> Counter[str]:
        """Empty if the server does not speculate."""
        async with self.session.get("/metrics") as response:
            counts = DRAFT_COUNTER.findall(await response.text())
        return Counter({name: int(float(count)) for name, count in counts})

    async def learn_answers(self, count: int) -> None:
        """One request at a time, and each with a salt of its own, so that nothing is cached."""
        for body in make_requests(count, (await self.info())["vocab_size"], self.draw):
            alone = {**body, "cache_salt": str(len(self.cases))}
            async with self.session.post(ROUTE, json=alone) as response:
                self.cases.append(Case(body, answer_of(await response.read())))

    async def visit_until(self, end: float) -> None:
        while time.monotonic() < end:
            try:
                await (self.send_bad() if self.draw.random() < BAD_SHARE else self.stream())
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                self.faults[f"{error!r:.200}"] += 1

    async def send_bad(self) -> None:
        async with self.session.post(ROUTE, data=self.draw.choice(BAD_BODIES)) as response:
            if response.status != 400 or not (await response.json())["error"]["message"]:
                raise ValueError(f"a bad request got {response.status}")
        self.counts["bad"] += 1

    async def stream(self) -> None:
        number, start = self.draw.randrange(len(self.cases)), time.monotonic()
        async with self.session.post(ROUTE, json=self.cases[number].body) as response:
            response.raise_for_status()
            self.open_streams += 1
            try:
                if self.draw.random() < DROPPED_SHARE:
                    return await self.drop(response)
                answer = answer_of(await response.read())
            finally:
                self.open_streams -= 1
        if answer != self.cases[number].answer:
            raise ValueError(f"request {number} got another answer than it did alone")
        self.longest_wait = max(self.longest_wait, time.monotonic() - start)
        self.counts["right"] += 1
        self.counts["tokens"] += sum(len(it.get("token_ids", [])) for it in answer.values())

    async def leave_during_loads(self, end: float) -> None:
        """Jumps the queue and leaves within a step or two, when its pages may be on their way."""
        while time.monotonic() < end:
            body = {**self.draw.choice(self.cases).body, "priority": -2}
            with contextlib.suppress(aiohttp.ClientError):
                async with self.session.post(ROUTE, json=body) as response:
                    await asyncio.sleep(10 ** self.draw.uniform(-3.5, -1.5))
                    response.close()

    async def drop(self, response: aiohttp.ClientResponse) -> None:
        """Half leave from the queue, and half in the middle of their reply."""
        if self.draw.random() < 0.5:
            await asyncio.sleep(self.draw.random())
        else:
            for _ in range(self.draw.randint(1, 20)):
                await response.content.readline()
        response.close()
        self.counts["dropped"] += 1


def flatness(name: str, halfway: float, end: float) -> Figure:
    value = f"{halfway:.0f} MiB in the first half, {end:.0f} MiB in the second"
    return Figure(name, value, end - halfway <= MOST_GROWTH_MIB)


async def overload(clients: Clients, server: Process, streams: int, seconds: float) -> list[Figure]:
    async def watch_half() -> list[Sample]:
        samples = []
        end = time.monotonic() + seconds / 2
        while time.monotonic() < end:
            await asyncio.sleep(seconds / SAMPLES)
            samples.append(Sample(clients.open_streams, server.resident_mib()))
        return samples

    before, drafts_before, start = await clients.info(), await clients.drafts(), time.monotonic()
    visits = asyncio.gather(
        *(clients.visit_until(start + seconds) for _ in range(streams)),
        *(clients.leave_during_loads(start + seconds) for _ in range(HASTY_CLIENTS)),
    )
    first, gpu_halfway = await watch_half(), await asyncio.to_thread(gpu_mib)
    second, gpu_end = await watch_half(), await asyncio.to_thread(gpu_mib)
    await visits
    counts, open_streams = clients.counts, [sample.open_streams for sample in first + second]
    after = await clients.info()
    preemptions, host_hits, cancelled_loads = (
        after[name] - before[name] for name in ("preemptions", "host_hit_tokens", "cancelled_loads")
    )
    drafts = await clients.drafts()
    drafts.subtract(drafts_before)
    figures = [
        Figure("Device", before["device"]),
        Figure("Time", f"{seconds:.0f} s, and {time.monotonic() - start - seconds:.0f} s to end"),
        Figure(
            "Open streams",
            f"{statistics.median(open_streams):.0f} in the median, {max(open_streams)} at most",
            max(open_streams) >= LEAST_OPEN_SHARE * streams,
        ),
        Figure(
            "Right answers", f"{counts['right']}, {counts['tokens']} tokens", counts["right"] > 0
        ),
        Figure(
            "Wrong answers and errors", dict(clients.faults.most_common(5)) or 0, not clients.faults
        ),
        Figure("Dropped", counts["dropped"], counts["dropped"] > 0),
        Figure("Bad requests refused", counts["bad"], counts["bad"] > 0),
        Figure("Preemptions", preemptions, preemptions > 0),
        Figure("Slowest answer", f"{clients.longest_wait:.1f} s"),
        flatness(
            "Resident memory", *(max(s.resident_mib for s in half) for half in (first, second))
        ),
    ]
    if after["host_cache_tokens"] > 0:
        value = f"{host_hits} tokens came back, and {cancelled_loads} choices left meanwhile"
        figures.append(Figure("Host tier", value, host_hits > 0 and cancelled_loads > 0))
    if drafts:
        value = f"{drafts['accepted']} accepted of {drafts['draft']}"
        figures.append(Figure("Drafts", value))
    if gpu_halfway is not None and gpu_end is not None:
        figures.append(flatness("GPU memory", gpu_halfway, gpu_end))
    return figures


async def rest(clients: Clients, server: Process, seconds: float) -> list[Figure]:
    await asyncio.sleep(1)  # The last clients to leave are noticed a step later.
    info, start = await clients.info(), server.cpu_seconds()
    held = ("running", "waiting", "kv_cache_usage", "host_cache_usage")
    left = {name: info[name] for name in held}
    await asyncio.sleep(seconds)
    percent = 100 * (server.cpu_seconds() - start) / seconds
    return [
        Figure("Left at the end", left, not any(left.values())),
        Figure("Idle", f"{percent:.1f}% of a core", percent < MOST_IDLE_PERCENT),
    ]


async def soak(server: Process, url: str, options: argparse.Namespace) -> list[Figure]:
    async with aiohttp.ClientSession(
        url, connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(PATIENCE)
    ) as session:
        clients = Clients(session, random.Random(options.soak_seed))
        await clients.learn_answers(options.cases)
        figures = await overload(clients, server, options.streams, options.seconds)
        return figures + await rest(clients, server, options.idle_seconds)


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[Process]:
    with tempfile.TemporaryDirectory(prefix="sailfin-soak-") as folder:
        server = Process(command, Path(folder) / "log")
        try:
            yield server
        finally:
            server.popen.kill()
            if server.popen.wait() != 0:
                print(server.log.read_text(errors="replace")[-4000:], file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("program", help="the path of sailfin")
    parser.add_argument("model", help=f"with a context of at least {CONTEXT} tokens")
    parser.add_argument("--seconds", type=float, default=180, help="of overload")
    parser.add_argument("--streams", type=int, default=2000, help="to keep open")
    parser.add_argument("--cases", type=int, default=128, help="different requests")
    parser.add_argument("--idle-seconds", type=float, default=10, help="to watch the idle server")
    parser.add_argument("--soak-seed", type=int, default=0, help="of the requests")
    options, flags = parser.parse_known_args()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with serving(
        [options.program, "serve", options.model, *SERVER_FLAGS.split(), *flags]
    ) as server:
        figures = asyncio.run(soak(server, server.wait_for_url(), options))
        server.popen.terminate()
        status = server.popen.wait(PATIENCE)
        figures.append(Figure("Exit status after SIGTERM", status, status == 0))
    for figure in figures:
        print(f"{'ok  ' if figure.is_met else 'MISS'} {figure.name}: {figure.value}")
    return 0 if all(figure.is_met for figure in figures) else 1


if __name__ == "__main__":
    sys.exit(main())
