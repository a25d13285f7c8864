"""Requests go to schedulers by load and by cached prefix."""

import pytest

from support.checkpoints import VOCAB_SIZE
from support.parallel import PAGE, Layout, cached_tokens, serve
from support.parity import complete, random_prompts

ROUTE = "/v1/completions"
LAYOUTS = [Layout(dp=4), Layout(tp=4, dp_attention=True), Layout(tp=2, dp=2, ep=True)]


@pytest.fixture(scope="module", params=LAYOUTS, ids=str)
def layout(request):
    return request.param


@pytest.fixture(scope="module")
def server(model, layout):
    with serve(model("mixtral"), layout) as server:
        yield server


def routed(server, layout):
    """For each scheduler. All ranks of one report the same count."""
    counts = [rank["requests"] for rank in server.info()["ranks"]]
    width = layout.ranks // layout.schedulers
    assert counts == [count for count in counts[::width] for _ in range(width)]
    return counts[::width]


def route(server, layout, prompts, new_tokens=8):
    """How many of the prompts each scheduler got, and how many of their tokens were cached."""
    before = routed(server, layout)
    _, usage = complete(server, prompts, new_tokens, echo=False)
    server.wait_for(running=0, waiting=0)
    gains = [now - then for now, then in zip(routed(server, layout), before, strict=True)]
    return gains, cached_tokens(usage)


def test_equal_requests_are_spread_evenly(server, layout):
    prompts = random_prompts(0, [20] * 3 * layout.schedulers, VOCAB_SIZE)
    assert route(server, layout, prompts) == ([3] * layout.schedulers, 0)


def test_a_prefix_leads_back_to_its_cache(server, layout):
    prompts = random_prompts(1, [6 * PAGE] * layout.schedulers, VOCAB_SIZE)
    assert route(server, layout, prompts)[0] == [1] * layout.schedulers
    visited = set()
    for prompt in reversed(prompts):
        gains, cached = route(server, layout, [[*prompt, 1, 2, 3]])
        assert cached == len(prompt)
        visited.add(gains.index(1))
    assert len(visited) == layout.schedulers


def test_a_popular_prefix_does_not_leave_the_others_idle(server, layout):
    prefix, *tails = random_prompts(2, [2 * PAGE] + [PAGE] * 32, VOCAB_SIZE)
    route(server, layout, [prefix])
    gains, _ = route(server, layout, [prefix + tail for tail in tails])
    assert min(gains) > 0
    assert sum(gains) == len(tails)


def test_a_client_that_leaves_frees_every_scheduler(server, layout):
    prompts = random_prompts(3, [4] * 64, VOCAB_SIZE)
    request = {"prompt": prompts, "max_tokens": 500, "ignore_eos": True, "stream": True}
    with server.http.stream("POST", ROUTE, json=request) as response:
        assert next(response.iter_lines()).startswith("data: ")
    server.wait_for(running=0, waiting=0, kv_cache_usage=0)
    assert route(server, layout, prompts[: layout.schedulers])[0] == [1] * layout.schedulers
