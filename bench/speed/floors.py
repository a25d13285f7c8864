"""The least time that a piece of work can take.

Only weights and the KV cache count as traffic: fusion or L2 can spare an engine the activations.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from speed.precision import BF16, Precision
from speed.shape import Experts, Shape


@dataclass(frozen=True)
class Cost:
    bytes: float = 0
    flops: float = 0
    is_fp8: bool = False

    def times(self, count: float) -> "Cost":
        return Cost(self.bytes * count, self.flops * count, self.is_fp8)


@dataclass(frozen=True)
class Ceilings:
    bytes_per_second: float
    flops_per_second: float
    # Measured only for the rows that need it.
    fp8_flops_per_second: float | None = None

    def floor(self, costs: Iterable[Cost]) -> float:
        """In seconds. Each op is bound by one ceiling, and ops do not overlap."""
        return sum(
            max(cost.bytes / self.bytes_per_second, cost.flops / self._rate(cost)) for cost in costs
        )

    def _rate(self, cost: Cost) -> float:
        if not cost.is_fp8:
            return self.flops_per_second
        if self.fp8_flops_per_second is None:
            raise ValueError("the FP8 rate was not measured")
        return self.fp8_flops_per_second


@dataclass(frozen=True)
class Sequences:
    """Like sequences in a step. Each computes the last `rows` tokens of its context."""

    count: int
    context: int
    rows: int = 1

    def __str__(self) -> str:
        return f"{self.count}x{self.context}:{self.rows}"


def parse_step(text: str) -> list[Sequences]:
    step = []
    for part in text.split("+"):
        match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?::([1-9]\d*))?", part)
        if not match:
            raise ValueError(f"'{part}' is not COUNTxCONTEXT or COUNTxCONTEXT:ROWS")
        step.append(Sequences(*map(int, match.groups("1"))))
    return step


def gemm_cost(height: int, width: int, rows: int, precision: Precision = BF16) -> Cost:
    flops = 2 * height * width * rows
    return Cost(precision.weight_bytes(height, width), flops, precision.has_fp8_gemms)


def layer_gemm_costs(shape: Shape, rows: int, precision: Precision = BF16) -> list[Cost]:
    return [gemm_cost(*size, rows, precision) for size in shape.layer_matrices().values()]


def moe_layer_costs(
    shape: Shape, experts: Experts, rows: int, precision: Precision, chosen: float
) -> list[Cost]:
    """The router in 16 bits, and the two GEMMs of `chosen` experts, which alone are read."""
    sizes = shape.layer_matrices()
    costs = [
        gemm_cost(*sizes[name], rows * experts.top_k, precision) for name in ("gate_up", "down")
    ]
    grouped = [replace(cost, bytes=cost.bytes * chosen) for cost in costs]
    return [gemm_cost(experts.count, shape.hidden, rows), *grouped]


def attention_cost(shape: Shape, step: Iterable[Sequences], precision: Precision = BF16) -> Cost:
    """Of one layer, with a causal mask."""
    tokens = pairs = 0.0
    for group in step:
        tokens += group.count * group.context
        pairs += group.count * group.rows * (group.context - (group.rows - 1) / 2)
    token_bytes = 2 * precision.cache_value_bytes * shape.kv_width
    return Cost(token_bytes * tokens, 4 * shape.query_width * pairs)


def step_costs(
    shape: Shape, step: list[Sequences], precision: Precision = BF16, experts: Experts | None = None
) -> list[Cost]:
    rows = sum(group.count * group.rows for group in step)
    qkv, o, *mlp = layer_gemm_costs(shape, rows, precision)
    if experts:
        mlp = moe_layer_costs(shape, experts, rows, precision, experts.expected_chosen(rows))
    layer = [qkv, o, *mlp, attention_cost(shape, step, precision)]
    head = gemm_cost(shape.vocab, shape.hidden, sum(group.count for group in step))
    return [*(cost.times(shape.layers) for cost in layer), head]


def lone_request_costs(shape: Shape, input_len: int, output_len: int) -> list[Cost]:
    decode = step_costs(shape, [Sequences(1, input_len + output_len // 2)])
    prefill = step_costs(shape, [Sequences(1, input_len, input_len)])
    return [*prefill, *(cost.times(output_len - 1) for cost in decode)]


def workload_costs(
    shape: Shape, lengths: Iterable[tuple[int, int]], precision: Precision = BF16
) -> list[Cost]:
    """For requests of these input and output lengths, batched so well that no weight is waited for.

    A reply's first token comes from the prefill, and its last is never fed back.
    """
    rows = tokens_read = 0
    other_flops = 0.0
    for input_len, output_len in lengths:
        steps = output_len - 1
        rows += input_len + steps
        tokens_read += steps * input_len + steps * (steps + 1) // 2
        prefill = attention_cost(shape, [Sequences(1, input_len, input_len)])
        head = gemm_cost(shape.vocab, shape.hidden, output_len)
        other_flops += shape.layers * prefill.flops + head.flops
    layer_flops = sum(cost.flops for cost in layer_gemm_costs(shape, rows))
    reads = attention_cost(shape, [Sequences(1, tokens_read)], precision)
    return [
        Cost(flops=shape.layers * layer_flops, is_fp8=precision.has_fp8_gemms),
        Cost(flops=other_flops),
        Cost(bytes=shape.layers * reads.bytes),
    ]
