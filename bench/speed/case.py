"""One line of a row: the work, its targets, and how each side is timed."""

from collections.abc import Callable
from dataclasses import dataclass, field

from speed.floors import Cost
from speed.results import Target, Unit
from speed.rig import VLLM, Rig

PYTORCH = "PyTorch"
CUDNN = "cuDNN"
COPY = "host-to-device copy"
CUBLAS = "cuBLAS"
MARLIN = "Marlin"
MACHETE = "Machete"
FLASH_MLA = "FlashMLA"
SENTENCE_TRANSFORMERS = "sentence-transformers"

# The peers that each value of --peers brings.
PEER_PACKAGES = {
    "torch": (CUDNN, COPY, PYTORCH),
    "vllm": (VLLM, MARLIN, MACHETE, FLASH_MLA),
    SENTENCE_TRANSFORMERS: (SENTENCE_TRANSFORMERS,),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    # What the floor is made of.
    costs: list[Cost] = field(default_factory=list)
    # The seconds of peers that are Sailfin itself, run in another way.
    references: dict[str, float] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Case:
    row: str
    work: str
    unit: Unit
    targets: list[Target]
    ours: Callable[[Rig], Timing]
    # Each gives seconds.
    peers: dict[str, Callable[[Rig], float]] = field(default_factory=dict)
    # Peers that need no package, and so are timed after ours in every run.
    baselines: dict[str, Callable[[Rig], float]] = field(default_factory=dict)
    needs_fp8_rate: bool = False
    needs_ceilings: bool = True
    # Its baselines need another server, so they wait until all of ours are timed, and share it.
    defers_baselines: bool = False
