"""Images between hosts, between servers, and in the events for a router."""

import pytest

from support.fleet import WITH_SECRET, free_port, transfer_flags
from support.hosts import Host, serving
from support.pictures import picture, user
from support.server import DEVICE
from support.vision import DTYPE, see, serve

CHAT, OTHER = ([user(picture(333, 217, seed), "What is this? Say it briefly.")] for seed in (0, 1))


def test_a_prompt_is_handed_over_only_with_its_own_image(seer, reference, processor):
    def ticket():
        asks = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
        return first.post("/v1/chat/completions", messages=CHAT, **asks)["kv_transfer_params"]

    first, second = (serve(seer("qwen3_vl"), *transfer_flags(), env=WITH_SECRET) for _ in range(2))
    with first, second:
        for server in (first, second):
            server.wait_for(host_cache_pinned=1)
        (same,) = see(second, processor("qwen3_vl"), CHAT, kv_transfer_params=ticket())
        assert same.cached_tokens > 0 == second.info()["encoded_image_tokens"]
        (other,) = see(second, processor("qwen3_vl"), OTHER, kv_transfer_params=ticket())
        assert other.cached_tokens == 0
    reference("qwen3_vl").check([same, other])


@pytest.mark.skipif(DEVICE != "cpu", reason="the pixels travel alike on every device")
def test_pixels_reach_a_rank_on_another_host(seer, reference, processor):
    flags = [seer("qwen3_vl"), "--device", DEVICE, "--dtype", DTYPE, "--data-parallel-size", 2]
    flags += ["--num-gpu-blocks-override", 64, "--nnodes", 2]
    flags += ["--dist-init-addr", f"127.0.0.1:{free_port()}"]
    hosts = [Host(number, *flags) for number in range(2)]
    with serving(hosts):
        hosts[0].http.headers["X-data-parallel-rank"] = "1"
        seen = see(hosts[0], processor("qwen3_vl"), CHAT, scored_end=20)
        assert [rank["requests"] for rank in hosts[0].info()["ranks"]] == [0, 1]
    reference("qwen3_vl").check(seen)
