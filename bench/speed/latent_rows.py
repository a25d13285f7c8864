"""Row X1: latent attention's decode kernel, with all of DeepSeek-V3's heads or an eighth."""

from dataclasses import asdict

from speed.attention_rows import DECODE_SECONDS
from speed.case import FLASH_MLA, Case, Timing
from speed.floors import Cost, Sequences
from speed.results import MICROSECONDS, Target
from speed.rig import Rig

SIZES = {"kv_heads": 1, "head_dim": 512, "rope_dim": 64}


def decode_case(heads: int, group: Sequences) -> Case:
    def ours(rig: Rig) -> Timing:
        sizes = {**SIZES, "query_heads": heads}
        reply = rig.ops(["attention"], [group], DECODE_SECONDS, sizes=sizes)
        return Timing(reply["seconds"], [Cost(reply["bytes"], reply["flops"])])

    def peer(rig: Rig) -> float:
        return rig.vllm_kernel("flash_mla", heads=heads, **asdict(group), seconds=DECODE_SECONDS)

    rows = f"{group.rows} row{'s' * (group.rows > 1)}"
    title = f"Latent decode, {heads} heads, {rows}, {group.count} × {group.context:,}"
    return Case("X1", title, MICROSECONDS, [Target(0.9, FLASH_MLA)], ours, {FLASH_MLA: peer})


def cases() -> list[Case]:
    return [
        decode_case(heads, Sequences(count, context, rows))
        for heads in (16, 128)
        for rows in (1, 4)
        for count, context in ((1, 65536), (64, 4096))
    ]
