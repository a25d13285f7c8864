"""Starts the programs that the rows time, and gives the GPU to one of them at a time."""

import json
import os
import sys
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar, cast

from speed.checkpoint import LORA_RANK, write_adapter, write_eagle_weights
from speed.drafter import Drafter
from speed.floors import Ceilings, Sequences, layer_gemm_costs
from speed.model import Model, PrefixCache, Servable, add_tokenizer, write_config
from speed.precision import BF16, Precision
from speed.processes import BenchError, Command, Process, Worker
from speed.results import OURS
from speed.server import HOST, Server
from speed.shape import Shape

VLLM = "vLLM"

# Both engines take these.
STEP_LIMITS: Command = [
    *("--max-num-seqs", 512, "--max-num-batched-tokens", 8192),
    *("--gpu-memory-utilization", 0.9),
]
LOAD_LIMITS: Command = [*STEP_LIMITS, "--no-enable-prefix-caching"]
VLLM_SERVE: Command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve"]
VLLM_QUIET: Command = ["--disable-log-stats", "--disable-uvicorn-access-log"]
VLLM_FLAGS: Command = ["--load-format", "dummy", "--worker-cls=vllm_worker.Worker", *VLLM_QUIET]
VLLM_ENVIRONMENT = {
    "PYTHONPATH": os.pathsep.join(
        filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])])
    ),
    # It needs no network.
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
RATE_SECONDS = 3
RATE_ROWS = 8192
# Scripts beside rows.py.
TORCH_PEER = "torch_peer"
KERNEL_PEER = "vllm_kernel_peer"

Holder = TypeVar("Holder", bound=Process)


@dataclass(frozen=True)
class Settings:
    shape: Shape
    programs: Path
    device: str
    timeout: float
    vllm_flags: list[str] = field(default_factory=list)
    # Each is a folder or a name on the hub.
    real_model: str = ""
    tokenizer: str = ""
    embedder: str = ""
    # For each engine, what it adds to the speculative config of a drafter with weights.
    drafter_keys: dict[str, dict[str, Any]] = field(default_factory=dict)


def server_limits(engine: str, cache: PrefixCache | None) -> Command:
    if not cache:
        return LOAD_LIMITS
    flags = [*STEP_LIMITS, "--enable-prefix-caching", "--enable-prompt-tokens-details"]
    if cache.device_bytes:
        flags += ["--kv-cache-memory-bytes", cache.device_bytes]
    if cache.max_model_len:
        flags += ["--max-model-len", cache.max_model_len]
    if cache.max_num_seqs:
        flags[flags.index("--max-num-seqs") + 1] = cache.max_num_seqs
    # Only ours has a host tier by default.
    if cache.host_bytes or engine == OURS:
        flags += ["--kv-offloading-size", f"{cache.host_bytes / 2**30:g}"]
    return flags


class Rig:
    def __init__(self, settings: Settings, scratch: Path, logs: Path) -> None:
        self.settings = settings
        self.shape = settings.shape
        self.model = Model(settings.shape)
        self.scratch = scratch
        self._logs = logs
        self._log_counts: Counter[str] = Counter()
        self._holder: tuple[str, Process] | None = None
        self._early_peers: dict[str, Worker] = {}
        self._start_seconds: dict[tuple[str, Model], float] = {}
        self._failed_starts: set[tuple[str, Model]] = set()
        self._link_runs: dict[tuple[Servable, tuple[str, ...]], dict[str, float]] = {}

    def close(self) -> None:
        self._release()
        for worker in self._early_peers.values():
            worker.close()

    def ceilings(self) -> Ceilings:
        bandwidth = self._op_bench().ask("bandwidth")["bytes_per_second"]
        reply = self.layer_gemms([Sequences(1, RATE_ROWS, RATE_ROWS)], RATE_SECONDS, "cublas=1")
        return Ceilings(bandwidth, reply["flops"] / reply["seconds"])

    def fp8_rate(self) -> float:
        flops = sum(cost.flops for cost in layer_gemm_costs(self.shape, RATE_ROWS))
        return flops / self.torch("fp8_layer", rows=RATE_ROWS, seconds=RATE_SECONDS)

    def layer_gemms(
        self, step: list[Sequences], seconds: float, tuning: str = "", precision: Precision = BF16
    ) -> dict[str, float]:
        """As `ops`, for a layer's four GEMMs with nothing fused into them."""
        return self.ops(["qkv", "o", "gate_up_plain", "down"], step, seconds, tuning, precision)

    def moe_layer(self, model: Model, tokens: int, seconds: float) -> dict[str, float]:
        """As `ops`, from the router to the weighted sum. Also gives the mean of chosen_experts."""
        assert model.experts
        sizes = {
            **asdict(model.shape),
            "experts": model.experts.count,
            "top_k": model.experts.top_k,
        }
        step = [Sequences(1, tokens, tokens)]
        return self.ops(["moe"], step, seconds, precision=model.precision, sizes=sizes)

    def ops(
        self,
        names: list[str],
        step: list[Sequences],
        seconds: float,
        tuning: str = "",
        precision: Precision = BF16,
        sizes: dict[str, int] | None = None,
    ) -> dict[str, float]:
        """Times one pass through the ops for that long. Gives its seconds, bytes and flops."""
        words = [f"ops={','.join(names)}", f"sequences={'+'.join(map(str, step))}"]
        words += [f"seconds={seconds}", *([f"tuning={tuning}"] if tuning else [])]
        words += [f"weights={precision.weights}", f"cache={precision.cache}"]
        sizes = sizes or asdict(self.shape)
        words += [f"{key}={size}" for key, size in sizes.items() if key != "layers"]
        try:
            reply = self._op_bench().ask(" ".join(words))
        except BenchError:
            self._release()  # After a kernel's fault, every later call in that process fails too.
            raise
        return {**reply, "seconds": reply["microseconds"] / 1e6}

    def prepare_peer(self, script: str) -> None:
        """Lets a peer's imports run beside other work. It touches no GPU until it is asked."""
        self._early_peers[script] = self._start_peer(script)

    def torch(self, work: str, **arguments: float) -> float:
        """The seconds that a method of torch_peer.Peer measures."""
        return self._ask_peer(TORCH_PEER, work, arguments)

    def vllm_kernel(self, work: str, **arguments: float) -> float:
        """The seconds that a method of vllm_kernel_peer.KernelPeer measures."""
        return self._ask_peer(KERNEL_PEER, work, arguments)

    def engine_bench(
        self, command: str, flags: Command, model: Servable | None = None
    ) -> list[Any]:
        """The records of `sailfin bench COMMAND`, with dummy weights."""
        self._release()
        return self._bench(command, [*self._engine_flags(model or self.model), *flags])[0]

    def link_bench(self, model: Servable, flags: tuple[str, ...]) -> dict[str, float]:
        """What link_bench prints. Several rows read one run, and its log keeps the timeline."""
        if (model, flags) not in self._link_runs:
            self._release()
            words = [self._program("link_bench"), "prefill", *self._engine_flags(model), *flags]
            with Process(words, self._log("link_bench"), self.settings.timeout) as process:
                process.finish()
            self._link_runs[model, flags] = json.loads(process.output().splitlines()[-1])
        return self._link_runs[model, flags]

    def engine_log(self, flags: Command, folder: Path) -> str:
        """What an engine logs when it loads that checkpoint and gives one token."""
        self._release()
        work: Command = ["--input-len", 1, "--output-len", 1]
        return self._bench("one-batch", [folder, "--device", self.settings.device, *work, *flags])[
            1
        ]

    def serve_bench(self, engine: str, flags: Command, model: Model | None = None) -> Any:
        """The record of `sailfin bench serve` against OURS or VLLM."""
        model = model or self.model
        address: Command = ["--host", HOST, "--port", self.server(engine, model).port]
        prompts: Command = ["--vocab-size", model.shape.vocab, "--no-progress"]
        return self._bench("serve", [*address, *prompts, *flags])[0][0]

    def real_bench(self, server_flags: Command, flags: Command) -> Any:
        """The same for our server of the model with real weights."""
        model = self.settings.real_model
        command: Command = [self._program("sailfin"), "serve", model, *server_flags]
        command = [*command, "--device", self.settings.device]
        server = self._hold(
            str(command), lambda: Server(command, self._log("sailfin"), self.settings.timeout, {})
        )
        server.await_first_token(model)
        address: Command = ["--host", HOST, "--port", server.port]
        return self._bench("serve", [*address, "--no-progress", *flags])[0][0]

    def server(self, engine: str, model: Model) -> Server:
        # A start can take minutes, and would fail again.
        if (engine, model) in self._failed_starts:
            raise BenchError(f"the server of {engine} did not start")
        try:
            return self._hold(f"{engine} {model}", lambda: self._start_server(engine, model))
        except BenchError:
            self._failed_starts.add((engine, model))
            raise

    def our_server(self, model: Model) -> Server:
        return self.server(OURS, model)

    def plain_server(self, engine: str, flags: Command) -> Server:
        """With no limits but these flags. It may not be ready yet."""
        command: Command = [self._program("sailfin"), "serve", *flags]
        if engine == VLLM:
            command = [*VLLM_SERVE, *flags, *VLLM_QUIET, *self.settings.vllm_flags]
        return self._hold(str(command), lambda: self._spawn_server(engine, command))

    def python_seconds(self, model: Model, **job: int) -> float:
        """What python_job.py measures, in a process that serves all jobs of the model."""
        script = Path(__file__).parents[1] / "python_job.py"
        command: Command = [sys.executable, script, self.settings.programs]
        command = [*command, *self._engine_flags(model), *LOAD_LIMITS]
        command = [*command, *self._speculation_flags(OURS, model.drafter)]
        worker = self._hold(
            f"python {model}", lambda: Worker(command, self._log("python"), self.settings.timeout)
        )
        return float(worker.ask(json.dumps(job))["seconds"])

    def start_batch(self, model: Model, flags: Command) -> Process:
        """Of `sailfin run-batch`."""
        self._release()
        command: Command = [self._program("sailfin"), "run-batch", *self._engine_flags(model)]
        command = [*command, *LOAD_LIMITS, *self._speculation_flags(OURS, model.drafter), *flags]
        return Process(command, self._log("run-batch"), self.settings.timeout)

    def start_seconds(self, engine: str) -> float:
        """From the start of that engine's first server of the unquantized model to its token."""
        if (engine, self.model) not in self._start_seconds:
            self.server(engine, self.model)
        return self._start_seconds[engine, self.model]

    def _hold(self, name: str, start: Callable[[], Holder]) -> Holder:
        if self._holder and self._holder[0] == name and self._holder[1].is_running:
            return cast(Holder, self._holder[1])
        self._release()
        process = start()
        self._holder = (name, process)
        return process

    def _release(self) -> None:
        if self._holder:
            self._holder[1].close()
            self._holder = None

    def _log(self, name: str) -> Path:
        self._log_counts[name] += 1
        return self._logs / f"{name}-{self._log_counts[name]}.log"

    def _program(self, name: str) -> Path:
        return self.settings.programs / "bin" / name

    def _folder(self, model: Servable | Drafter) -> Path:
        has_tokenizer = isinstance(model, Model) and model.has_tokenizer
        # Models of one name may differ in shape.
        digest = zlib.crc32(json.dumps([model.config(), has_tokenizer]).encode())
        folder = self.scratch / f"{model.name}-{digest:x}"
        if not folder.exists():
            draft = write_config(model, self.scratch / "draft")
            if has_tokenizer:
                add_tokenizer(self.settings.tokenizer, draft)
            if isinstance(model, Model):
                model.write_files(draft)
            draft.rename(folder)
        return folder

    def _engine_flags(self, model: Servable) -> Command:
        weights: Command = [self._folder(model), "--load-format", "dummy", *model.flags]
        return [*weights, "--device", self.settings.device]

    def _speculation_flags(self, engine: str, drafter: Drafter | None) -> Command:
        if not drafter:
            # Random weights loop, so lookup would flatter us.
            return ["--speculative-config", "none"] if engine == OURS else []
        config = drafter.speculative_config()
        if engine == VLLM and drafter.method == "eagle3":
            # A dummy head would draft with the target's whole lm_head, in place of its small one.
            write_eagle_weights(drafter, self._folder(drafter))
            config["draft_load_config"] = {"load_format": "safetensors"}
        if drafter.has_weights:
            config |= {"model": str(self._folder(drafter)), **self.settings.drafter_keys[engine]}
        return ["--speculative-config", json.dumps(config)]

    def _lora_flags(self, model: Model) -> Command:
        if not model.adapters:
            return []
        # Both engines give each name a slot of its own, so one file serves them all.
        folder = self._folder(model) / "adapter"
        write_adapter(model.shape, folder)
        limits: Command = ["--max-loras", model.adapters, "--max-lora-rank", LORA_RANK]
        modules = [f"{name}={folder}" for name in model.adapter_names]
        return ["--enable-lora", "--lora-modules", *modules, *limits]

    def _op_bench(self) -> Worker:
        command = [self._program("op_bench")]
        return self._hold(
            "op_bench", lambda: Worker(command, self._log("op_bench"), self.settings.timeout)
        )

    def _ask_peer(self, script: str, work: str, arguments: dict[str, float]) -> float:
        worker = self._hold(script, lambda: self._start_peer(script))
        return float(worker.ask(json.dumps({"work": work, **arguments}))["seconds"])

    def _start_peer(self, script: str) -> Worker:
        if script in self._early_peers:
            return self._early_peers.pop(script)
        path = Path(__file__).parents[1] / f"{script}.py"
        command: Command = [sys.executable, path, self.settings.device]
        command = [*command, json.dumps(asdict(self.shape))]
        return Worker(command, self._log(script), self.settings.timeout)

    def _start_server(self, engine: str, model: Model) -> Server:
        server = self._launch_server(engine, model)
        try:
            seconds = server.await_first_token(self._folder(model))
        except BaseException:
            server.close()
            raise
        self._start_seconds.setdefault((engine, model), seconds)
        return server

    def _launch_server(self, engine: str, model: Model) -> Server:
        command: Command
        limits = server_limits(engine, model.prefix_cache)
        if engine == OURS:
            command = [self._program("sailfin"), "serve", *self._engine_flags(model), *limits]
        else:
            command = [*VLLM_SERVE, self._folder(model), *model.flags]
            command += [] if model.takes_text else ["--skip-tokenizer-init"]
            command = [*command, *VLLM_FLAGS, *limits, *self.settings.vllm_flags]
        command = [*command, *self._speculation_flags(engine, model.drafter)]
        command = [*command, *self._lora_flags(model)]
        return self._spawn_server(engine, command)

    def _spawn_server(self, engine: str, command: Command) -> Server:
        environment = VLLM_ENVIRONMENT if engine == VLLM else {}
        return Server(command, self._log(engine.lower()), self.settings.timeout, environment)

    def _bench(self, command: str, flags: Command) -> tuple[list[Any], str]:
        records = self.scratch / "records.jsonl"
        records.unlink(missing_ok=True)
        words: Command = [self._program("sailfin"), "bench", command, *flags]
        words = [*words, "--result-filename", records]
        with Process(words, self._log(f"bench-{command}"), self.settings.timeout) as process:
            process.finish()
        return [json.loads(line) for line in records.read_text().splitlines()], process.output()
