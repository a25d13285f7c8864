"""A server that has started survives the largest steps that its limits allow.

On a GPU it is given all the memory, so nothing else may run beside this test.
"""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.parity import random_prompts
from support.server import DEVICE, Server

IS_GPU = DEVICE != "cpu"
pytestmark = pytest.mark.skipif(
    IS_GPU and "PYTEST_XDIST_WORKER" in os.environ, reason="it takes the whole GPU: run it alone"
)
MOST_BIASES = 4096
TINY = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "moe_intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 5000,
}
# The shapes of Llama-3.1-8B and Qwen3-30B-A3B.
DENSE = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
EXPERTS = DENSE | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "hidden_size": 2048,
    "head_dim": 128,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "num_hidden_layers": 48,
    "num_key_value_heads": 4,
    "vocab_size": 151936,
}


def free_memory():
    query = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader", "--id=0"]
    return subprocess.check_output(query, text=True).strip() if IS_GPU else "plenty"


@pytest.mark.parametrize(
    ("config", "flags"),
    [
        pytest.param(DENSE, [], id="dense"),
        pytest.param(DENSE, ["--quantization", "fp8", "--kv-cache-dtype", "fp8"], id="fp8"),
        pytest.param(EXPERTS, [], id="experts"),
        pytest.param(EXPERTS, ["--deterministic"], id="deterministic"),
    ],
)
def test_worst_steps(config, flags, tmp_path):
    config = config | {"max_position_embeddings": 32768 if IS_GPU else 1024}
    config |= {} if IS_GPU else TINY
    (tmp_path / "config.json").write_text(json.dumps(config))
    whole = ("--gpu-memory-utilization", 1, "--no-enable-prefix-caching")
    with Server(tmp_path, "--device", DEVICE, "--load-format", "dummy", *whole, *flags) as server:
        info, at_start = server.info(), free_memory()
        rows, sequences = info["max_num_batched_tokens"], info["max_num_seqs"]

        def complete(lengths, new_tokens, **fields):
            reply = server.post(
                "/v1/completions",
                prompt=random_prompts(0, lengths, info["vocab_size"]),
                max_tokens=new_tokens,
                ignore_eos=True,
                return_tokens_as_token_ids=True,
                **fields,
            )
            assert reply["usage"]["completion_tokens"] == len(lengths) * new_tokens

        costly = {
            "logprobs": 20,
            "top_p": 0.9,
            "top_k": 1000,
            "repetition_penalty": 1.1,
            "logit_bias": dict.fromkeys(range(MOST_BIASES), 1),
            "allowed_token_ids": list(range(MOST_BIASES)),
        }
        loads = [
            lambda: complete([rows], 1, echo=True, logprobs=20),
            lambda: complete([info["max_model_len"] - 2], 2, **costly),
            lambda: complete([rows // sequences] * sequences, 4, echo=True, **costly),
        ]
        for load in loads:
            load()
        # cuBLASLt loads other kernels for other numbers of rows.
        for length in sorted({round(1.25**power) for power in range(50)}):
            if length <= rows:
                complete([length], 1)
                complete([1] * min(length, sequences), 2)
        with ThreadPoolExecutor() as clients:
            for reply in [clients.submit(load) for load in loads]:
                reply.result()

        server.wait_for(running=0, kv_cache_usage=0)
        server.http.get("/health_generate").raise_for_status()
        print(f"Free memory: {at_start} at the start, {free_memory()} at the end")
