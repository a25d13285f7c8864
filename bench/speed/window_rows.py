"""Rows E1 to E4: Gemma 4 and gpt-oss, served."""

from dataclasses import replace

from speed.case import Case
from speed.hybrid_rows import CONTEXT, decode_case, prefill_case
from speed.model import PrefixCache
from speed.results import Target
from speed.rig import VLLM
from speed.shape import Experts, Shape
from speed.windowed import (
    GEMMA_26B,
    GEMMA_31B,
    GPT_OSS_20B,
    GPT_OSS_120B,
    Gemma4,
    GptOss,
    Windowed,
)

DENSE = "Gemma 4 31B"
LONG_CONTEXT = 32768
CACHE_GIB = 3.8
LONE_TARGET = Target(0.89)
LEADS = {1: 1.5, 8: 1.25, 64: 1.15}


def models(shape: Shape) -> dict[str, Windowed]:
    """Any shape but the default replaces the models' own."""
    published: dict[str, Windowed] = {
        DENSE: Gemma4(GEMMA_31B),
        "Gemma 4 26B-A4B": Gemma4(GEMMA_26B, experts=Experts(128, 8)),
        "gpt-oss-20b": GptOss(GPT_OSS_20B),
        "gpt-oss-120b": GptOss(GPT_OSS_120B, experts=Experts(128, 4)),
    }
    if shape == Shape():
        return published
    return {title: replace(model, shape=shape) for title, model in published.items()}


def titled(title: str, case: Case) -> Case:
    return replace(case, work=f"{title}: {case.work}")


def small_cache_case(model: Windowed) -> Case:
    """It has no target for its time. It fails unless the cache holds the sequence."""
    cache = PrefixCache(device_bytes=int(CACHE_GIB * 2**30))
    model = replace(model, prefix_cache=cache)
    case = decode_case("E4", model, 1, LONG_CONTEXT, LONE_TARGET, model.sampling)
    return replace(case, work=f"{case.work}, in a cache of {CACHE_GIB} GiB", targets=[], peers={})


def cases(shape: Shape) -> list[Case]:
    served = models(shape)
    dense = served[DENSE]
    return [
        *(
            titled(DENSE, decode_case("E1", dense, 1, context, LONE_TARGET, dense.sampling))
            for context in (CONTEXT, LONG_CONTEXT)
        ),
        *(
            titled(
                title,
                decode_case("E2", model, clients, CONTEXT, Target(lead, VLLM), model.sampling),
            )
            for title, model in served.items()
            if model.experts
            for clients, lead in LEADS.items()
        ),
        *(
            titled(title, prefill_case("E3", model, Target(1.05, VLLM), model.sampling))
            for title, model in served.items()
        ),
        titled(DENSE, small_cache_case(dense)),
    ]
