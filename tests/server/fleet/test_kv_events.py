"""A subscriber that follows the events knows what the server has cached."""

import hashlib
import time

import cbor2
import msgspec
import pytest
import zmq

from support.fleet import events_flags, eventually, router, samples, total
from support.parallel import cached_tokens, on_one_device
from support.parity import random_prompts
from support.server import TINY, Server

ROUTE = "/v1/completions"
CHAT = "/v1/chat/completions"
PAGE = 16
TOPIC = "kv@pod@model"
SMALL = ("--num-gpu-blocks-override", 32, "--max-model-len", 256)


@pytest.fixture(scope="module")
def server(model):
    flags = [*SMALL, "--kv-offloading-size", 0.001, "-dp", 2, *on_one_device(2)]
    with Server(model, *TINY, *flags, *events_flags(topic=TOPIC)) as running:
        running.wait_for(host_cache_pinned=1)
        yield running


@pytest.fixture
def connect(server):
    context = zmq.Context()
    context.rcvtimeo = 10_000

    def open_socket(kind, dp_rank, key):
        socket = context.socket(kind)
        socket.connect(server.http.get("/kv_event_sources").json()[str(dp_rank)][key])
        return socket

    yield open_socket
    context.destroy(linger=0)


def replay(connect, dp_rank, first=0):
    with connect(zmq.DEALER, dp_rank, "replay_endpoint") as socket:
        socket.send_multipart([b"", first.to_bytes(8, "big")])
        return [frames[1:] for frames in iter(socket.recv_multipart, [b"", b"", b"\xff" * 8, b""])]


def short_hash_of(prefix):
    """vLLM's `sha256_cbor`, as an integer."""

    def digest(value):
        return hashlib.sha256(cbor2.dumps(value, canonical=True)).digest()

    salts, *tokens = prefix
    block, keys = digest("vllm-none-hash"), [("cache_salt", salt) for salt in salts] or None
    for start in range(0, len(tokens), PAGE):
        block, keys = digest((block, tokens[start : start + PAGE], keys)), None
    return int.from_bytes(block[-8:], "big")


def index_of(batches, dp_rank):
    """The prefixes that each tier has, each after its salts."""
    prefixes, tiers = {}, {"GPU": set(), "CPU": set()}
    for wanted, (topic, number, payload) in enumerate(batches):
        _, events, rank = msgspec.msgpack.decode(payload)
        assert (topic.decode(), int.from_bytes(number, "big"), rank) == (TOPIC, wanted, dp_rank)
        for event in events:
            if event["type"] == "AllBlocksCleared":
                prefixes, tiers = {}, {"GPU": set(), "CPU": set()}
            elif event["type"] == "BlockRemoved":
                for block in event["block_hashes"]:
                    tiers[event["medium"]].remove(prefixes[block])
            else:
                parent, tokens = event["parent_block_hash"], event["token_ids"]
                salts = tuple(event.get("extra_keys", [[]])[0])
                prefix = (salts,) if parent is None else prefixes[parent]
                assert len(tokens) == len(event["block_hashes"]) * event["block_size"]
                for page, block in enumerate(event["block_hashes"]):
                    prefix += tuple(tokens[page * PAGE : (page + 1) * PAGE])
                    assert block == short_hash_of(prefix)
                    prefixes[block] = prefix
                    assert prefix not in tiers[event["medium"]]
                    tiers[event["medium"]].add(prefix)
    return tiers


def send(server, dp_rank, prompt, **fields):
    body = {"prompt": prompt, "max_tokens": 1, **fields}
    response = server.http.post(ROUTE, json=body, headers={"X-data-parallel-rank": str(dp_rank)})
    return cached_tokens(response.raise_for_status().json()["usage"])


def settled_index(server, connect, dp_rank, marker):
    """A page that is cached last shows that all earlier events have been published."""
    send(server, dp_rank, [marker] * (PAGE + 1))
    server.wait_for(running=0, host_cache_usage=0)

    def with_marker():
        tiers = index_of(replay(connect, dp_rank), dp_rank)
        return ((), *[marker] * PAGE) in tiers["GPU"] and tiers

    return eventually(with_marker)


def test_the_events_say_what_each_tier_has(server, connect):
    prompts = random_prompts(1, [5 * PAGE + 1] * 30, 1000)
    for prompt in prompts:
        send(server, 1, prompt)
    tiers = settled_index(server, connect, 1, marker=1)
    assert 0 < len(tiers["GPU"]) <= 32
    known = tiers["GPU"] | tiers["CPU"]
    on_host = next(it for it in reversed(prompts) if ((), *it[:PAGE]) not in tiers["GPU"])
    assert ((), *on_host[:-1]) in tiers["CPU"]
    assert ((), *prompts[0][:PAGE]) not in known
    assert send(server, 1, on_host) == 5 * PAGE
    assert send(server, 1, prompts[0]) == 0
    assert ((), *on_host[:-1]) in settled_index(server, connect, 1, marker=2)["GPU"]
    assert send(server, 0, on_host) == 0


def test_a_reset_clears_all_and_a_salt_is_an_extra_key(server, connect):
    send(server, 0, [7] * 40)
    server.post("/reset_prefix_cache")
    send(server, 0, [8] * 20, cache_salt="a:3")
    tiers = settled_index(server, connect, 0, marker=3)
    assert tiers["GPU"] == {(("a:3",), *[8] * PAGE), ((), *[3] * PAGE)}


def test_a_subscriber_gets_what_a_replay_gives(server, connect):
    with connect(zmq.SUB, 0, "endpoint") as socket:
        socket.subscribe(TOPIC)
        # A subscription takes a moment to reach the publisher.
        prompts = iter(random_prompts(2, [PAGE + 1] * 500, 1000))
        eventually(lambda: send(server, 0, next(prompts)) or socket.poll(50))
        frames = socket.recv_multipart()
    with connect(zmq.DEALER, 0, "replay_endpoint") as socket:
        socket.send_multipart([b"", b"no number"])
        assert not socket.poll(50)
    assert replay(connect, 0, int.from_bytes(frames[1], "big"))[0] == frames


def test_each_dp_rank_has_its_own_series(server):
    names = ["prompt_tokens_total", "prefix_cache_queries_total", "request_prompt_tokens_sum"]

    def read():
        return [[it.value for it in samples(server, f"vllm:{name}")] for name in names]

    def of(dp_rank):
        return [total(server, f"vllm:{name}", engine=str(dp_rank)) for name in names]

    assert all(len(series) == 2 for series in read())
    before = of(0), of(1)
    send(server, 1, [5] * 9)
    assert (of(0), of(1)) == (before[0], [count + 9 for count in before[1]])
    assert (server.info()["dp_size"], server.info()["kv_block_size"]) == (2, PAGE)


@pytest.mark.parametrize("rank", ["2", "-1", "first"])
def test_a_rank_that_does_not_exist_is_refused(server, rank):
    response = server.http.post(ROUTE, json={"prompt": "a"}, headers={"X-data-parallel-rank": rank})
    assert response.status_code == 400
    assert "from 0 to 1" in response.text


def test_render_gives_the_ids_that_the_model_gets(server):
    asks = {"max_tokens": 1, "return_token_ids": True}
    chat = {"messages": [{"role": "user", "content": "Hello"}], **asks}
    assert (
        server.post(f"{CHAT}/render", **chat)["token_ids"]
        == server.post(CHAT, **chat)["prompt_token_ids"]
    )
    texts = {"prompt": ["One two three", "Four"], "truncate_prompt_tokens": 2, **asks}
    wanted = [choice["prompt_token_ids"] for choice in server.post(ROUTE, **texts)["choices"]]
    assert [it["token_ids"] for it in server.post(f"{ROUTE}/render", **texts)] == wanted
    refused = server.http.post(f"{ROUTE}/render", json={"prompt": [-1]})
    assert (refused.status_code, refused.json()["error"]["param"]) == (400, "prompt")


@pytest.mark.parametrize("tier", ["device", "host"])
def test_vllm_router_sends_each_turn_to_the_server_that_has_the_last(model, tier):
    """The first turns go straight to the servers, so only the events can tell the router."""
    flags = [*TINY, "--served-model-name", "tiny", "--max-model-len", 400]
    flags += [*events_flags(topic=TOPIC), "--kv-offloading-size", 0.1]
    flags += ["--num-gpu-blocks-override", 32] if tier == "host" else []
    env = {"VLLM_KV_EVENTS_USE_INT_BLOCK_HASHES": "0"}
    with Server(model, *flags, env=env) as one, Server(model, *flags, env=env) as other:
        homes = [one, other, other, one, other, other, one, one, other, one]
        chats = [
            [{"role": "system", "content": f"{n} " + "word " * 150}] for n in range(len(homes))
        ]
        turn = [{"role": "user", "content": "And?"}, {"role": "assistant", "content": "Yes. " * 9}]
        with router("--policy", "kv_aware", "--worker-urls", one.url, other.url) as client:
            lengths = [
                home.post(CHAT, messages=chat + turn[:1], max_tokens=1)["usage"]["prompt_tokens"]
                for home, chat in zip(homes, chats, strict=True)
            ]
            # Nothing shows when the router has subscribed and caught up.
            time.sleep(1)
            for turns in range(1, 4):
                for index, chat in enumerate(chats):
                    messages = chat + turn * turns + turn[:1]
                    body = {"model": "tiny", "messages": messages, "max_tokens": 1}
                    usage = client.post(CHAT, json=body).raise_for_status().json()["usage"]
                    assert cached_tokens(usage) > lengths[index] - PAGE
                    lengths[index] = usage["prompt_tokens"]
        for server in one, other:
            assert total(server, "vllm:request_success_total") == 4 * homes.count(server)
            assert (server.info()["host_hit_tokens"] > 0) == (tier == "host")
