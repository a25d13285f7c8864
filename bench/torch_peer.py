"""The peers that run in PyTorch. bench/rows.py starts it as `torch_peer.py DEVICE SHAPE_JSON`.

A line of input, such as {"work": "step", "count": 1, "context": 2048, "rows": 1}, names a method of
Peer and its arguments. The answer is {"seconds": ...} or {"error": ...}. On a CPU, which is for
tests, nothing is compiled or captured.
"""

import itertools
import json
import math
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from speed.shape import BFLOAT16_BYTES, Shape

# Far more than L2 holds.
ROTATED_CACHE_BYTES = 8e9
MOST_PASSES = 128
MOST_FLOPS_IN_A_GRAPH = 2e12
COPIED_BYTES = 256 << 20
STEP_SECONDS = 0.3
FP8_PASSES = 3
GROUPED_PASSES = 6
FEWEST_SAMPLES = 3


def add_norm(partial: Tensor, residual: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    total = partial.float() + residual.float()
    normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + 1e-5) * scales
    return normed.to(partial.dtype), total.to(partial.dtype)


def rotate(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    first, second = heads.float().chunk(2, -1)
    halves = [first * cosines - second * sines, second * cosines + first * sines]
    return torch.cat(halves, -1).to(heads.dtype)


def rope_cache(
    qkv: Tensor, keys: Tensor, values: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor
) -> Tensor:
    """All are (sequence, head, token, width). Writes the caches, and returns the queries."""
    kv_heads = keys.shape[1]
    keys[:, :, positions] = rotate(qkv[:, -2 * kv_heads : -kv_heads], cosines, sines)
    values[:, :, positions] = qkv[:, -kv_heads:]
    return rotate(qkv[:, : -2 * kv_heads], cosines, sines)


def swiglu(gate_and_up: Tensor) -> Tensor:
    gate, up = gate_and_up.chunk(2, -1)
    return functional.silu(gate) * up


def group_ends(tokens: int, experts: int, top_k: int) -> Tensor:
    """Where each expert's rows end, once the tokens of a uniform routing are sorted by expert."""
    choices = torch.rand(tokens, experts).topk(top_k).indices
    return choices.flatten().bincount(minlength=experts).cumsum(0).int()


class Peer:
    def __init__(self, device: str, shape: Shape) -> None:
        self.device = device
        self.shape = shape
        self.is_gpu = device == "cuda"
        compiled = torch.compile(dynamic=False, fullgraph=True, disable=not self.is_gpu)
        self.add_norm = compiled(add_norm)
        self.rope_cache = compiled(rope_cache)
        self.swiglu = compiled(swiglu)

    def attention(self, count: int, context: int, rows: int, seconds: float) -> float:
        """One layer's, with another cache in each pass."""
        shape = self.shape
        cache_bytes = 2 * BFLOAT16_BYTES * shape.kv_width * count * context
        flops = 2 * shape.query_width * count * context * rows
        passes = min(ROTATED_CACHE_BYTES / cache_bytes, MOST_FLOPS_IN_A_GRAPH / flops, MOST_PASSES)
        caches = [self._cache(count, context) for _ in range(max(int(passes), 3))]
        queries = self._random(count, shape.query_heads, rows, shape.head_dim)

        def run() -> None:
            for keys, values in caches:
                self._attend(queries, keys, values)

        return self._time(self._capture(run), seconds) / len(caches)

    def step(self, count: int, context: int, rows: int) -> float:
        run = self.make_step(count, context, rows)
        return self._time(self._capture(run), STEP_SECONDS)

    def fp8_layer(self, rows: int, seconds: float) -> float:
        """cuBLASLt on a layer's four GEMMs, with a scale for each tensor and fast accumulation."""
        scale = torch.ones((), device=self.device)
        operands = [
            [self._random(count, width).to(torch.float8_e4m3fn) for count in (rows, height)]
            for height, width in self.shape.layer_matrices().values()
        ]

        def run() -> None:
            for inputs, weight in operands * FP8_PASSES:
                torch._scaled_mm(
                    inputs, weight.t(), scale, scale, out_dtype=torch.bfloat16, use_fast_accum=True
                )

        return self._time(self._capture(run), seconds) / FP8_PASSES

    def grouped_gemms(
        self,
        tokens: int,
        experts: int,
        top_k: int,
        hidden: int,
        intermediate: int,
        is_fp8: bool,
        seconds: float,
    ) -> float:
        """An MoE layer's two GEMMs alone, on rows that are already sorted by expert.

        Passes differ in their routing, and take turns with two copies of the weights.
        """
        sizes = [(2 * intermediate, hidden), (hidden, intermediate)]
        copies = [
            [self.make_grouped_gemm(tokens * top_k, experts, *size, is_fp8) for size in sizes]
            for _ in range(2)
        ]
        routings = [
            group_ends(tokens, experts, top_k).to(self.device) for _ in range(GROUPED_PASSES)
        ]

        def run() -> None:
            for ends, gemms in zip(routings, itertools.cycle(copies)):
                for gemm in gemms:
                    gemm(ends)

        return self._time(self._capture(run), seconds) / GROUPED_PASSES

    def make_grouped_gemm(
        self, rows: int, experts: int, height: int, width: int, is_fp8: bool
    ) -> Callable[[Tensor], Tensor]:
        """In FP8 it has a scale for each row of either side, as it must, and fast accumulation."""
        dtype = torch.float8_e4m3fn if is_fp8 else torch.bfloat16
        inputs = self._random(rows, width).to(dtype)
        weights = self._random(experts, height, width).to(dtype).transpose(1, 2)
        if not is_fp8:
            return lambda ends: torch._grouped_mm(inputs, weights, ends)
        input_scales = torch.ones(rows, device=self.device)
        weight_scales = torch.ones(experts, height, device=self.device)
        return lambda ends: torch._scaled_grouped_mm(
            inputs,
            weights,
            input_scales,
            weight_scales,
            ends,
            out_dtype=torch.bfloat16,
            use_fast_accum=True,
        )

    def copy(self, size: int) -> float:
        """From pinned memory to the device, scaled to `size` bytes."""
        source = torch.ones(COPIED_BYTES, dtype=torch.uint8, pin_memory=self.is_gpu)
        target = torch.empty_like(source, device=self.device)
        seconds = self._time(lambda: target.copy_(source, non_blocking=True), STEP_SECONDS)
        return seconds * size / COPIED_BYTES

    def make_step(self, count: int, context: int, rows: int) -> Callable[[], Tensor]:
        """The whole model, from token ids to the logits' argmax, on a contiguous cache."""
        shape = self.shape
        layers, (embeddings, head) = self.layers, self.tables
        caches = [self._cache(count, context) for _ in layers]
        tokens = torch.randint(shape.vocab, (count * rows,), device=self.device)
        scales = torch.ones(shape.hidden, device=self.device)
        positions = torch.arange(context - rows, context, device=self.device)
        exponents = torch.arange(0, shape.head_dim, 2, device=self.device) / shape.head_dim
        angles = torch.outer(positions.float(), shape.config()["rope_theta"] ** -exponents)
        rotation = positions, angles.cos(), angles.sin()
        zeros = torch.zeros_like(embeddings[tokens])

        def run() -> Tensor:
            partial, residual = embeddings[tokens], zeros
            for layer, (keys, values) in zip(layers, caches, strict=True):
                normed, residual = self.add_norm(partial, residual, scales)
                qkv = functional.linear(normed, layer["qkv"]).view(count, rows, -1, shape.head_dim)
                queries = self.rope_cache(qkv.transpose(1, 2), keys, values, *rotation)
                heads = self._attend(queries, keys, values).transpose(1, 2)
                partial = functional.linear(heads.reshape(count * rows, -1), layer["o"])
                normed, residual = self.add_norm(partial, residual, scales)
                gated = self.swiglu(functional.linear(normed, layer["gate_up"]))
                partial = functional.linear(gated, layer["down"])
            normed, _ = self.add_norm(partial, residual, scales)
            return functional.linear(normed[rows - 1 :: rows], head).argmax(-1)

        return run

    @cached_property
    def layers(self) -> list[dict[str, Tensor]]:
        sizes = self.shape.layer_matrices().items()
        return [
            {name: self._weight(*size) for name, size in sizes} for _ in range(self.shape.layers)
        ]

    @cached_property
    def tables(self) -> tuple[Tensor, Tensor]:
        size = self.shape.vocab, self.shape.hidden
        return self._random(*size), self._weight(*size)

    def _random(self, *size: int, variance: float = 1) -> Tensor:
        bound = math.sqrt(3 * variance)
        return torch.empty(size, dtype=torch.bfloat16, device=self.device).uniform_(-bound, bound)

    def _weight(self, rows: int, columns: int) -> Tensor:
        return self._random(rows, columns, variance=1 / columns)

    def _cache(self, count: int, context: int) -> tuple[Tensor, Tensor]:
        size = count, self.shape.kv_heads, context, self.shape.head_dim
        return self._random(*size), self._random(*size)

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if self.is_gpu else SDPBackend.FLASH_ATTENTION):
            return functional.scaled_dot_product_attention(
                queries, keys, values, is_causal=queries.shape[2] > 1, enable_gqa=True
            )

    def _capture(self, run: Callable[[], object]) -> Callable[[], object]:
        """The caller must keep `run`, which owns the graph's inputs."""
        if not self.is_gpu:
            return run
        # Compiling and planning cannot be captured, and cuBLAS keeps a workspace for each stream.
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            run()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            run()
        return graph.replay

    def _time(self, run: Callable[[], object], seconds: float) -> float:
        """As op_bench does: a third as long to warm up, and one run queued behind the timed one."""
        samples: list[float] = []
        in_flight = None
        start = last = time.perf_counter()
        for turn in itertools.count():
            run()
            if self.is_gpu:
                awaited, in_flight = in_flight, torch.cuda.current_stream().record_event()
                if awaited is not None:
                    awaited.synchronize()
            now = time.perf_counter()
            if turn > 1 and last > start + seconds / 3:
                samples.append(now - last)
            last = now
            if len(samples) >= FEWEST_SAMPLES and now > start + seconds * 4 / 3:
                break
        if self.is_gpu:
            torch.cuda.synchronize()
        return statistics.median(samples)


def serve(make_peer: Callable[[str, Shape], Peer]) -> None:
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    torch.set_grad_enabled(False)
    try:
        peer = make_peer(sys.argv[1], Shape(**json.loads(sys.argv[2])))
    except Exception as error:
        # Ending here would have every further figure wait for the same imports.
        traceback.print_exc()
        for _ in sys.stdin:
            print(json.dumps({"error": repr(error)}), file=answers, flush=True)
        return
    for line in sys.stdin:
        arguments = json.loads(line)
        try:
            answer = {"seconds": getattr(peer, arguments.pop("work"))(**arguments)}
        except Exception as error:
            traceback.print_exc()
            answer = {"error": repr(error)}
            if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                torch.cuda.synchronize()  # Ends this process if the fault is a lasting one.
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(Peer)
