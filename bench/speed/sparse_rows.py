"""Row S2: one layer of MiniMax-M3's sparse attention, with its indexer, against dense attention."""

from dataclasses import asdict, replace

from speed import minimax
from speed.attention_rows import DECODE_SECONDS, PREFILL_SECONDS
from speed.case import Case, Timing
from speed.floors import Cost, Sequences
from speed.results import MICROSECONDS, MILLISECONDS, Target
from speed.rig import Rig
from speed.shape import Shape

CONTEXT = 131072
DENSE = "our dense attention"
STEPS = {
    f"prefill of {CONTEXT:,} tokens": Sequences(1, CONTEXT, CONTEXT),
    f"prefill of the last 8,192 of {CONTEXT:,}": Sequences(1, CONTEXT, 8192),
    f"decode, 16 × {CONTEXT:,}": Sequences(16, CONTEXT),
}


def sparse_case(shape: Shape, work: str, group: Sequences) -> Case:
    is_decode = group.rows == 1
    seconds = DECODE_SECONDS if is_decode else PREFILL_SECONDS
    dense = {**asdict(shape), "page_size": minimax.BLOCK_SIZE}
    sparse = {**dense, "sparse_blocks": minimax.BLOCKS, "sparse_block_size": minimax.BLOCK_SIZE}
    unit = MICROSECONDS if is_decode else MILLISECONDS

    def ours(rig: Rig) -> Timing:
        both = rig.ops(["select", "attention"], [group], seconds, sizes=sparse)
        indexer = rig.ops(["select"], [group], seconds, sizes=sparse)
        costs = [
            Cost(indexer["bytes"], indexer["flops"]),
            Cost(both["bytes"] - indexer["bytes"], both["flops"] - indexer["flops"]),
        ]
        note = f"The indexer alone takes {unit.show(indexer['seconds'])}"
        return Timing(both["seconds"], costs, note=note)

    def dense_seconds(rig: Rig) -> float:
        return rig.ops(["attention"], [group], seconds, sizes=dense)["seconds"]

    title = f"Sparse attention, {work}"
    return Case("S2", title, unit, [Target(4, DENSE)], ours, baselines={DENSE: dense_seconds})


def cases(shape: Shape) -> list[Case]:
    """Any shape but the default replaces the model's own."""
    if shape == Shape():
        # Only the heads matter, and op_bench keeps a layer's other activations for every row.
        shape = replace(minimax.FULL_SIZE, hidden=128, intermediate=128)
    return [sparse_case(shape, work, group) for work, group in STEPS.items()]
