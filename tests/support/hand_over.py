"""Hands prompts over between two servers, as a router would."""

import contextlib

from support import hybrid, parallel
from support.checkpoints import VOCAB_SIZE
from support.fleet import WITH_SECRET, total, transfer_flags
from support.parallel import PAGE, Layout
from support.parity import random_prompts

ROUTE = "/v1/completions"
TRANSFERS = "sailfin:kv_transfers_total"
BYTES = "sailfin:kv_transfer_bytes_total"
ONE = Layout(runs_ahead=True)
LENGTH = 290
USABLE = (LENGTH - 1) // PAGE * PAGE


def prompt_of(seed):
    return random_prompts(seed, [LENGTH], VOCAB_SIZE)[0]


def serve(folder, *flags, layout=ONE, env=WITH_SECRET, **settings):
    return parallel.serve(folder, layout, *transfer_flags(**settings), *flags, env=env)


@contextlib.contextmanager
def running(*servers):
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.enter_context(server).wait_for(host_cache_pinned=1)
        yield servers


def prefill(server, prompt, **fields):
    asks = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
    return server.post(ROUTE, prompt=prompt, **asks, **fields)["kv_transfer_params"]


def decode(server, prompt, ticket, **fields):
    """The reply with its logprobs, and how many tokens of the prompt were not computed."""
    return hybrid.turn(server, prompt, 8, kv_transfer_params=ticket, **fields)


def assert_nothing_is_held(*servers):
    for server in servers:
        server.wait_for(running=0, waiting=0, kv_cache_usage=0, host_cache_usage=0)


def two_turns(first, second, prompt, backend="UCX"):
    """Gives both replies. The second turn sends only what the decode server lacks."""

    def counts():
        sides = [(first, "prefill"), (second, "decode")]
        return [total(server, BYTES, side=side, backend=backend) for server, side in sides]

    def moved():
        sent, received = (now - then for now, then in zip(counts(), before, strict=True))
        assert sent == received
        return sent

    before = counts()
    reply, cached = decode(second, prompt, prefill(first, prompt))
    assert cached == (len(prompt) - 1) // PAGE * PAGE, second.log
    sent = moved()
    longer = reply.tokens + prompt[-40:]
    again, cached = decode(second, longer, prefill(first, longer))
    assert cached == (len(longer) - 1) // PAGE * PAGE
    assert sent < moved() < 2 * sent
    assert_nothing_is_held(first, second)
    return [reply, again]
