"""Rows S1 and P: full prefill steps, alone and as one rank of four over a simulated link."""

import statistics
from dataclasses import dataclass, replace

from speed import minimax, moe_rows
from speed.case import Case, Timing
from speed.minimax import MiniMax
from speed.model import Servable
from speed.processes import Command
from speed.results import MILLISECONDS, Target, Unit
from speed.rig import Rig
from speed.shape import Shape
from speed.step_rows import lengths

PROMPTS, LENGTH = 4, 8192
TINY_LENGTH = 32
REPEATS = 8
HIDDEN_SHARE = 0.8

WHOLE = "no overlap"
FREE = "a free link"
ENOUGH = f"{HIDDEN_SHARE:.0%} hidden"


def prefill_case(model: MiniMax, length: int) -> Case:
    def step_seconds(rig: Rig, model: MiniMax) -> float:
        flags: Command = ["--batch-size", *[PROMPTS] * REPEATS, *lengths(length, 1)]
        flags = [*flags, "--max-num-batched-tokens", PROMPTS * length, "--enforce-eager"]
        records = rig.engine_bench("one-batch", flags, model)
        # By the later steps the power limit has taken hold.
        return float(statistics.median(each["prefill_latency"] for each in records[REPEATS // 2 :]))

    def ours(rig: Rig) -> Timing:
        layers, period = model.shape.layers, minimax.LAYERS_PER_INDEXER
        seconds = step_seconds(rig, model)
        fewer = step_seconds(rig, model.with_layers(layers - period))
        whole = seconds + (seconds - fewer) * (minimax.RELEASED_LAYERS - layers) / period
        note = (
            f"{minimax.RELEASED_LAYERS} layers project to {PROMPTS * length / whole:,.0f} tokens/s"
        )
        return Timing(seconds, model.prefill_costs(PROMPTS, length), note=note)

    return Case(
        "S1",
        f"MiniMax-M3 prefill, {model.shape.layers} layers, {PROMPTS} × {length:,} tokens",
        Unit("tokens/s", PROMPTS * length, is_rate=True),
        [Target(0.65)],
        ours,
        needs_fp8_rate=True,
    )


@dataclass(frozen=True)
class Simulation:
    title: str
    model: Servable
    layout: tuple[str, ...]
    length: int

    def run(self, rig: Rig) -> dict[str, float]:
        flags = ["-tp", "4", *self.layout, "--input-len", str(self.length)]
        flags += ["--max-num-batched-tokens", str(PROMPTS * self.length)]
        return rig.link_bench(self.model, tuple(flags))


def overlap_cases(simulation: Simulation) -> list[Case]:
    def hidden(rig: Rig) -> Timing:
        times = simulation.run(rig)
        whole, split = times["whole_linked"], times["split_linked"]
        free = min(times["whole_free"], times["split_free"])
        link, rate = times["link"], times["bytes_per_second"] / 1e9
        references = {WHOLE: whole, FREE: free, ENOUGH: free + (1 - HIDDEN_SHARE) * link}
        note = f"{1 - (split - free) / link:.0%} of a simulated link of {rate:.0f} GB/s is hidden"
        return Timing(split, references=references, note=note)

    def lost(rig: Rig) -> Timing:
        times = simulation.run(rig)
        return Timing(times["split_free"], references={WHOLE: times["whole_free"]})

    title = simulation.title
    return [
        Case("P1", f"{title}, simulated link", MILLISECONDS, [Target(1, ENOUGH)], hidden),
        Case("P2", f"{title}, simulated free link", MILLISECONDS, [Target(0.97, WHOLE)], lost),
    ]


def cases(shape: Shape) -> list[Case]:
    """Any shape but the default replaces the models' own, and makes the prompts short."""
    is_default = shape == Shape()
    m3 = MiniMax() if is_default else MiniMax(replace(shape, layers=minimax.FULL_SIZE.layers))
    length = LENGTH if is_default else TINY_LENGTH
    mixtral = moe_rows.models(shape)[0]
    dp_attention = "--enable-dp-attention"
    # In all but the first, the experts take as many tokens as in S1.
    simulations = [
        Simulation("MiniMax-M3, DP attention", m3, (dp_attention,), length),
        Simulation(
            "Mixtral FP8, DP attention and EP",
            mixtral,
            (dp_attention, "--enable-expert-parallel"),
            length // 4,
        ),
        Simulation("Mixtral FP8, TP", mixtral, (), length),
    ]
    return [
        prefill_case(m3, length),
        *(case for each in simulations for case in overlap_cases(each)),
    ]
