"""Steps of 32 tokens, and a KV cache of 128."""

import pytest

from support.checkpoints import RECIPES, VOCAB_SIZE, write_checkpoint
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"


@pytest.mark.known_fault
def test_a_prompt_is_chunked_if_it_fits_the_pool_and_refused_if_not(tmp_path):
    folder = write_checkpoint(RECIPES["llama3"], tmp_path)
    limits = ["--max-num-batched-tokens", 32, "--max-num-seqs", 8]
    pool = ["--block-size", 16, "--num-gpu-blocks-override", 8]
    fitting, too_long, short = random_prompts(0, [100, 200, 3], VOCAB_SIZE)
    with Server(folder, "--device", DEVICE, "--dtype", DTYPE, *limits, *pool) as server:
        chunked, _ = complete(server, [fitting], 8)
        error = server.http.post("/v1/completions", json={"prompt": too_long}).json()["error"]
        assert error["code"] == 400 and "200" in error["message"] and "128" in error["message"]
        served, _ = complete(server, [short], 8)
        server.assert_still_serves()
    Reference(folder, DTYPE).check(chunked + served)
