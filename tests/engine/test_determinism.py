"""With --deterministic, a request gets the same bits however the server comes to compute it."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.checkpoints import MAX_LENGTH, RECIPES, VOCAB_SIZE, write_checkpoint
from support.hybrid import HYBRIDS
from support.minimax import prompts_of, write_released
from support.parallel import Layout, cached_tokens
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

PAGE = 16
NEW_TOKENS = 40
LENGTHS = [1, 7, 16, 33, 100, 129, 255, 300, 450]
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1, "seed": 7},
    {"temperature": 0.8, "seed": None, "top_p": 0.9, "repetition_penalty": 1.2},
]
on_a_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="a CPU has no other path for this case")


def serve(folder, *flags, length=MAX_LENGTH, step=2048, env=None):
    """The cache holds little more than the longest sequence."""
    return Server(
        *(folder, "--device", DEVICE, "--max-model-len", length, "--max-num-seqs", 32),
        *("--max-num-batched-tokens", step, "--block-size", PAGE),
        *("--num-gpu-blocks-override", length // PAGE + 8, *flags),
        env=env,
    )


def ask(server, prompt, index, echo=False):
    (scored,), usage = complete(server, [prompt], NEW_TOKENS, echo, **SAMPLINGS[index % 3])
    return scored, usage


def alone(server, prompts):
    answers = []
    for index, prompt in enumerate(prompts):
        server.http.post("/reset_prefix_cache").raise_for_status()
        answers.append(ask(server, prompt, index)[0])
    return answers


def crowded(server, prompts, copies=3):
    """The answers of each copy of the prompts."""
    with ThreadPoolExecutor(copies * len(prompts)) as clients:
        replies = [
            [clients.submit(ask, server, prompt, index) for index, prompt in enumerate(prompts)]
            for _ in range(copies)
        ]
    return [[reply.result()[0] for reply in copy] for copy in replies]


def check(
    folder, *flags, prompts=None, length=MAX_LENGTH, env=None, scores_alike=True, preempts=True
):
    """Returns sequences that were served with their prompts' logprobs."""
    prompts = prompts or random_prompts(0, LENGTHS, VOCAB_SIZE)
    with serve(folder, "--deterministic", *flags, length=length, env=env) as server:
        wanted = alone(server, prompts)
        again, usage = ask(server, prompts[-1], len(prompts) - 1)
        assert cached_tokens(usage) > 0
        assert again == wanted[-1]
        assert crowded(server, prompts, copies=1) == [wanted]

        # What was decoded gets the same scores as a part of a prompt.
        echoed, _ = complete(server, [answer.tokens for answer in wanted], 2)
        for scored, answer in zip(echoed, wanted, strict=True):
            assert scored.logprobs[-NEW_TOKENS - 2 : -2] == answer.logprobs or not scores_alike

    # Another process, which cuts prompts into odd chunks.
    env = {**(env or {}), "VLLM_BATCH_INVARIANT": "1"}
    with serve(folder, *flags, length=length, step=37, env=env) as server:
        assert crowded(server, prompts) == [wanted] * 3
        sampling = SAMPLINGS[(len(prompts) - 1) % 3]
        copies, _ = complete(server, [prompts[-1]] * 32, NEW_TOKENS, echo=False, **sampling)
        assert copies == [wanted[-1]] * 32
        assert server.info()["preemptions"] > 0 or not preempts
    return echoed


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return functools.cache(
        lambda name: write_checkpoint(RECIPES[name], tmp_path_factory.mktemp(name))
    )


@pytest.mark.parametrize("name", ["llama3", "qwen2", "mixtral", "qwen3_moe"])
def test_families(model, name):
    dtype = "float32" if DEVICE == "cpu" else "bfloat16"
    Reference(model(name), dtype).check(check(model(name), "--dtype", dtype))


@pytest.mark.parametrize(
    "flags",
    [
        ("--quantization", "fp8", "--kv-cache-dtype", "fp8"),
        pytest.param(("--dtype", "float16", "--enforce-eager"), marks=on_a_gpu),
    ],
    ids=" ".join,
)
def test_types(model, flags):
    check(model("mixtral"), *flags)


@on_a_gpu
def test_the_kernels_of_other_gpus(model):
    check(model("mixtral"), env={"SAILFIN_CUDA_TUNING": "portable=1"})


@pytest.mark.parametrize(
    ("base", "form"),
    [
        ("", "gptq-act-order"),
        ("mixtral-", "awq"),
        pytest.param("", "fp8-tensors", marks=on_a_gpu),
        pytest.param("qwen3_moe-", "fp8-blocks", marks=on_a_gpu),
        pytest.param("qwen3_moe-", "mxfp8", marks=on_a_gpu),
        pytest.param("mixtral-", "quark-mxfp4", marks=on_a_gpu),
    ],
)
def test_quantized_checkpoints(base, form, tmp_path):
    pytest.importorskip("compressed_tensors")
    from support.quantized import BASES, CASES, MOE_BASES

    recipe = (BASES | MOE_BASES)[base + CASES[form].base]
    CASES[form].write(write_checkpoint(recipe, tmp_path / "base"), tmp_path)
    check(tmp_path / "quantized")


def test_ranks_whose_all_reduces_would_be_quantized(model):
    env = {"AITER_QUICK_REDUCE_QUANTIZATION": "INT4", "SAILFIN_COMPRESS_MIN_BYTES": "4096"}
    check(model("mixtral"), *Layout(tp=2, overlap="all").flags(), env=env)


@pytest.mark.parametrize("layout", [Layout(), Layout(tp=2, dp_attention=True, ep=True)], ids=str)
def test_sparse_attention_and_a_shared_expert(tmp_path, layout):
    block = 16 if DEVICE == "cpu" else 128
    prompts = prompts_of(0, [3, 2 * block, 3 * block - 3, 5 * block, 9 * block + 1, 13 * block])
    folder = write_released(tmp_path, has_near_ties=True)
    # A longer prompt may go to another rank, whose shared expert is rounded with other experts.
    scores_alike = not layout.dp_attention
    check(folder, *layout.flags(), prompts=prompts, length=16 * block, scores_alike=scores_alike)


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_next"])
def test_a_recurrent_state(tmp_path, name):
    folder = write_checkpoint(HYBRIDS[name], tmp_path)
    pool = "--num-gpu-blocks-override", 100
    # Short replies fit into what the states leave over of the pool.
    check(folder, *pool, preempts=False)
    with serve(folder, "--deterministic", *pool) as server:
        reply = functools.partial(complete, server, echo=False, **SAMPLINGS[1])
        prompts = random_prompts(1, [20] * 4, VOCAB_SIZE)
        assert reply(prompts, 400)[0] == [reply([prompt], 400)[0][0] for prompt in prompts]
        assert server.info()["preemptions"] > 0


def test_without_the_flag_requests_without_a_seed_differ(model):
    with serve(model("llama3")) as server:
        assert ask(server, [1], 2)[0].tokens != ask(server, [1], 2)[0].tokens


@on_a_gpu
def test_without_the_flag_a_gpu_scores_a_prompt_and_a_reply_differently(model):
    with serve(model("llama3")) as server:
        decoded, _ = ask(server, random_prompts(0, LENGTHS, VOCAB_SIZE)[-1], 0)
        (echoed,), _ = complete(server, [decoded.tokens], 2)
    assert echoed.logprobs[-NEW_TOKENS - 2 : -2] != decoded.logprobs
