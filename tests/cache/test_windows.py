"""A sliding window gives its pages back, and still gives transformers' result and prefix hits."""

import pytest

from support.checkpoints import VOCAB_SIZE, Recipe, heads, write_checkpoint
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

DTYPE = "float32" if DEVICE == "cpu" else "float16"
LENGTH = 3000
SETTINGS = {**heads(4, 2, 64), "sliding_window": 48, "max_position_embeddings": 4096}


def serve(folder, cache_tokens, block_size):
    return Server(
        folder,
        *("--device", DEVICE, "--dtype", DTYPE, "--block-size", block_size),
        *("--num-gpu-blocks-override", cache_tokens // block_size),
    )


def check_a_long_conversation(server, folder, block_size):
    def turn(prompt, new_tokens):
        (scored,), usage = complete(server, [prompt], new_tokens, echo=False)
        return scored, usage["prompt_tokens_details"]["cached_tokens"]

    assert server.info()["max_model_len"] == 4096
    prompt, question = random_prompts(1, [LENGTH, 30], VOCAB_SIZE)
    (first,), _ = complete(server, [prompt], 20)
    again, cached = turn(prompt, 100)
    assert cached == LENGTH - LENGTH % block_size
    follow_up, cached = turn(again.tokens + question, 600)
    assert cached == LENGTH + 99 - (LENGTH + 99) % block_size
    # The window at this length is long gone, though its prefix is still known.
    branch, cached = turn(prompt[:1000] + question, 5)
    assert cached == 0
    Reference(folder, DTYPE).check([first, again, follow_up, branch])
    assert server.info()["preemptions"] == 0


@pytest.mark.parametrize("block_size", [16, 64])
def test_a_window_serves_far_more_than_the_cache_holds(tmp_path, block_size):
    folder = write_checkpoint(Recipe("mistral", SETTINGS), tmp_path)
    with serve(folder, 512, block_size) as server:
        assert server.info()["kv_cache_tokens"] == 512
        check_a_long_conversation(server, folder, block_size)


def test_full_layers_get_the_pages_that_window_layers_give_back(tmp_path):
    kinds = ["sliding_attention"] * 4
    kinds[2] = "full_attention"
    settings = {**SETTINGS, "num_hidden_layers": 4, "layer_types": kinds}
    folder = write_checkpoint(Recipe("ministral", settings), tmp_path)
    with serve(folder, 1280, 16) as server:
        check_a_long_conversation(server, folder, 16)
