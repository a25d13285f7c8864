"""One server prefills and another decodes. A failure costs time, and never an answer or a page."""

import contextlib
import hmac
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from support import hybrid, parallel
from support.checkpoints import VOCAB_SIZE
from support.fleet import SECRET, WITH_SECRET, eventually, router, total, transfer_flags
from support.mtp import add_mtp
from support.parallel import DTYPE, PAGE, Layout
from support.parity import Reference, random_prompts
from support.server import STOP_TIMEOUT, TINY, Server

ROUTE = "/v1/completions"
TRANSFERS = "sailfin:kv_transfers_total"
BYTES = "sailfin:kv_transfer_bytes_total"
ONE = Layout(runs_ahead=True)
LENGTH = 290
USABLE = (LENGTH - 1) // PAGE * PAGE


def prompt_of(seed):
    return random_prompts(seed, [LENGTH], VOCAB_SIZE)[0]


def serve(folder, *flags, layout=ONE, **settings):
    return parallel.serve(folder, layout, *transfer_flags(**settings), *flags, env=WITH_SECRET)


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


@pytest.fixture(scope="module")
def llama(checkpoint):
    return checkpoint("llama3")


@pytest.fixture(scope="module")
def pair(llama):
    with running(serve(llama, role="kv_producer"), serve(llama, role="kv_consumer")) as servers:
        yield servers


def check_two_turns(folder, first, second):
    """The second turn sends only what the decode server lacks."""
    with running(first, second):
        prompt = prompt_of(0)
        reply, cached = decode(second, prompt, prefill(first, prompt))
        assert cached == USABLE
        sent = total(first, BYTES)
        longer = reply.tokens + prompt[:40]
        again, cached = decode(second, longer, prefill(first, longer))
        assert cached == (len(longer) - 1) // PAGE * PAGE
        assert sent < total(first, BYTES) == total(second, BYTES) < 2 * sent
        assert_nothing_is_held(first, second)
    Reference(folder, DTYPE).check([reply, again])


@pytest.mark.parametrize(
    ("name", "layout"), [("gemma4", ONE), ("llama3", Layout(tp=2, dp=2))], ids=str
)
def test_pages_that_have_travelled_give_transformers_logprobs(checkpoint, name, layout):
    folder = checkpoint(name)
    check_two_turns(folder, serve(folder, layout=layout), serve(folder, layout=layout))


def test_so_do_recurrent_states_beside_a_drafter(checkpoint, tmp_path):
    folder = add_mtp(shutil.copytree(checkpoint("qwen3_5"), tmp_path / "mtp"), False)
    env = WITH_SECRET | hybrid.RUN_AHEAD
    check_two_turns(folder, *(hybrid.serve(folder, *transfer_flags(), env=env) for _ in range(2)))


def test_a_crowd_that_outgrows_both_caches(pair, llama):
    first, second = pair
    lengths = [1, PAGE, PAGE + 1, *range(100, 400, 15)]
    prompts = [prompt_of(9)[:40] + it for it in random_prompts(1, lengths[3:], VOCAB_SIZE)]
    prompts += random_prompts(2, lengths[:3], VOCAB_SIZE)
    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda it: decode(second, it, prefill(first, it)), prompts))
    assert [cached for _, cached in results] == [(len(it) - 1) // PAGE * PAGE for it in prompts]
    Reference(llama, DTYPE).check([reply for reply, _ in results])
    assert_nothing_is_held(*pair)


def test_a_ticket_serves_one_prompt_once(pair, llama):
    first, second = pair
    failed = total(second, TRANSFERS, outcome="failed")
    ticket = prefill(first, prompt_of(3))
    results = [
        decode(second, prompt_of(4), ticket),
        decode(second, prompt_of(3), ticket),
        decode(second, prompt_of(5), prefill(first, prompt_of(5), cache_salt="another")),
    ]
    assert [cached for _, cached in results] == [0, 0, 0]
    assert total(second, TRANSFERS, outcome="failed") == failed + 3
    Reference(llama, DTYPE).check([reply for reply, _ in results])
    assert_nothing_is_held(*pair)


def test_a_changed_ticket_makes_the_server_connect_nowhere(pair):
    first, second = pair
    ticket = prefill(first, prompt_of(6))
    with socket.create_server(("127.0.0.1", 0)) as own:
        own.setblocking(False)
        port = own.getsockname()[1]
        changes = [{"remote_port": port}, {"remote_request_id": ""}, {"remote_engine_id": "a"}]
        for change in changes:
            body = {"prompt": prompt_of(6), "kv_transfer_params": ticket | change}
            response = second.http.post(ROUTE, json=body)
            assert response.status_code == 400
            assert "is not signed" in response.text
        with pytest.raises(BlockingIOError):
            own.accept()
    # The lease's id is no secret from the client, but it opens nothing.
    with socket.create_connection(("127.0.0.1", ticket["remote_port"])) as connection:
        connection.sendall(ticket["remote_request_id"].encode())
        assert connection.recv(1) == b""
    assert decode(second, prompt_of(6), ticket)[1] == USABLE


def test_what_a_server_cannot_do_is_refused(pair):
    first, second = pair
    for server, params, fields, words in [
        (first, {"do_remote_prefill": True}, {}, "kv_consumer"),
        (second, {"do_remote_decode": True}, {}, "kv_producer"),
        (first, {"do_remote_decode": True}, {"stream": True}, "stream must be false"),
        (second, {"do_remote_prefill": True}, {}, "remote_request_id"),
    ]:
        response = server.http.post(
            ROUTE, json={"prompt": [1], "kv_transfer_params": params, **fields}
        )
        assert response.status_code == 400
        assert words in response.text


def test_another_model_gets_no_page_and_an_unused_lease_ends(pair, llama):
    other = ("--hf-overrides", '{"rms_norm_eps": 0.001}')
    with running(serve(llama, *other, lease=1)) as (first,):
        reply, cached = decode(pair[1], prompt_of(7), prefill(first, prompt_of(7)))
        assert (cached, total(first, BYTES)) == (0, 0)
        assert "another model" in pair[1].log
        Reference(llama, DTYPE).check([reply])

        prefill(first, prompt_of(8))
        eventually(lambda: first.info()["host_cache_usage"] > 0)
        assert_nothing_is_held(first)
        assert total(first, TRANSFERS, outcome="expired") == 1


def test_a_tier_without_room_costs_only_time(pair, llama):
    with running(serve(llama, gibibytes=0.0001)) as (small,):
        assert 0 < small.info()["host_cache_tokens"] < USABLE
        for seed, first, second in [(10, small, pair[1]), (11, pair[0], small)]:
            assert decode(second, prompt_of(seed), prefill(first, prompt_of(seed)))[1] == 0
            assert "--kv-offloading-size" in second.log.splitlines()[-1]
        assert_nothing_is_held(small, *pair)


@contextlib.contextmanager
def stalling(ticket):
    """Gives a ticket for a relay that passes on only the start of the pages, once it is there."""
    has_stalled = threading.Event()

    def pump(source, target, most):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                target.sendall(data[: max(most, 0)])
                if (most := most - len(data)) <= 0:
                    has_stalled.set()
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def relay():
        address = ("127.0.0.1", ticket["remote_port"])
        with listener.accept()[0] as near, socket.create_connection(address) as far:
            back = pool.submit(pump, far, near, 20_000)
            pump(near, far, 20_000)
            back.result()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(2) as pool:
        listener.settimeout(STOP_TIMEOUT)
        port, ids = listener.getsockname()[1], ticket["remote_request_id"][:128]
        parts = ["ticket", "127.0.0.1", str(port), ids[:64], ticket["remote_engine_id"], ids[64:]]
        signed = "".join(f"{len(part)}:{part}" for part in parts)
        ids += hmac.new(SECRET.encode(), signed.encode(), "sha256").hexdigest()
        pool.submit(relay)
        yield ticket | {"remote_port": port, "remote_request_id": ids}, has_stalled


class Doomed(Server):
    def __exit__(self, *error):
        self.http.close()
        self._stop()


@pytest.mark.parametrize("fault", ["prefill dies", "decode dies", "silence"])
def test_a_transfer_that_breaks_leaks_no_page_and_hangs_no_client(pair, llama, fault):
    third = serve(llama, lease=1 if fault == "silence" else 30)
    third.__class__ = Doomed
    first, second = (third, pair[1]) if fault == "prefill dies" else (pair[0], third)
    prompt = prompt_of(len(fault) + 100)
    with (
        running(third),
        ThreadPoolExecutor(1) as pool,
        stalling(prefill(first, prompt)) as (ticket, has_stalled),
    ):
        client = pool.submit(decode, second, prompt, ticket)
        assert has_stalled.wait(STOP_TIMEOUT)
        assert min(it.info()["host_cache_usage"] for it in (first, second)) > 0
        if fault != "silence":
            third.process.kill()
        if fault == "decode dies":
            assert isinstance(client.exception(5), httpx.TransportError)
        else:
            reply, cached = client.result(5)
            assert cached == 0
            Reference(llama, DTYPE).check([reply])
        assert_nothing_is_held(*pair, *([third] if fault == "silence" else []))
    for server in pair:
        server.assert_still_serves()


def test_vllm_router_splits_requests_and_gives_one_servers_tokens(model):
    flags = [*TINY, "--max-model-len", 1024, "--served-model-name", "tiny", "--deterministic"]
    first, second = (Server(model, *flags, *transfer_flags(), env=WITH_SECRET) for _ in range(2))
    text = "word " * 200
    asks = {"model": "tiny", "max_tokens": 12, "temperature": 1, "seed": 3, "ignore_eos": True}
    requests = [
        (ROUTE, {"prompt": text, **asks}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": text}], **asks}),
    ]
    with (
        running(first, second),
        router(
            "--vllm-pd-disaggregation", "--prefill", first.url, "--decode", second.url
        ) as client,
    ):
        for route, body in requests:
            # The router shows the prefill server's `cached_tokens`, so only a counter tells.
            before = total(second, "vllm:iteration_tokens_total_sum")
            reply = client.post(route, json=body).raise_for_status().json()
            computed = total(second, "vllm:iteration_tokens_total_sum") - before
            assert 0 < computed - asks["max_tokens"] <= PAGE < reply["usage"]["prompt_tokens"]
            assert reply["choices"] == first.post(route, **body, cache_salt="alone")["choices"]

        streamed = client.post(ROUTE, json={"prompt": "other " * 99, "stream": True, **asks})
        assert streamed.text.endswith("data: [DONE]\n\n")
        assert total(second, TRANSFERS, side="decode", outcome="done") == 3
        assert client.post(ROUTE, json={"prompt": ["a", "b"], **asks}).status_code == 200
        assert_nothing_is_held(first, second)
