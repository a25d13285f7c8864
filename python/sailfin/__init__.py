"""Runs open language models in this process, with the offline API of vLLM."""

from sailfin.engine.arg_utils import EngineArgs
from sailfin.inputs import TextPrompt, TokensPrompt
from sailfin.llm import LLM
from sailfin.logprobs import Logprob
from sailfin.lora.request import LoRARequest
from sailfin.outputs import (
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from sailfin.pooling_params import PoolingParams
from sailfin.sampling_params import SamplingParams, StructuredOutputsParams

# A test keeps this equal to the program's.
__version__ = "0.1.0"

__all__ = [
    "LLM",
    "CompletionOutput",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "LoRARequest",
    "Logprob",
    "PoolingParams",
    "RequestOutput",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "TextPrompt",
    "TokensPrompt",
    "__version__",
]
