"""Row G5: one Gated DeltaNet layer of Qwen3.5-27B, with its convolution, norm and gate."""

from speed.attention_rows import DECODE_SECONDS, PREFILL_SECONDS, describe
from speed.case import Case, Timing
from speed.floors import Cost, Sequences
from speed.results import MICROSECONDS, TIME_LIMIT, Target
from speed.rig import Rig

HEADS = {"key_heads": 16, "value_heads": 48}
# FlashInfer's published seconds on an H200, which are for the delta rule alone.
PUBLISHED = {Sequences(1, 8192, 8192): 0.39e-3, Sequences(8, 1024, 1024): 0.18e-3}
SHARE_OF_PUBLISHED = 0.9
DECODE = Sequences(64, 2048)


def delta_net_case(group: Sequences, target: Target) -> Case:
    seconds = DECODE_SECONDS if group.rows == 1 else PREFILL_SECONDS

    def ours(rig: Rig) -> Timing:
        reply = rig.ops(["delta_net"], [group], seconds, sizes=HEADS)
        return Timing(reply["seconds"], [Cost(reply["bytes"])])

    return Case("G5", f"Gated DeltaNet: {describe([group]).lower()}", MICROSECONDS, [target], ours)


def cases() -> list[Case]:
    prefills = [
        delta_net_case(group, Target(round(seconds / SHARE_OF_PUBLISHED, 5), TIME_LIMIT))
        for group, seconds in PUBLISHED.items()
    ]
    return [*prefills, delta_net_case(DECODE, Target(0.85))]
