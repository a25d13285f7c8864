"""One server prefills and another decodes. A failure costs time, and never an answer or a page."""

import contextlib
import hmac
import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from support.checkpoints import VOCAB_SIZE
from support.fleet import SECRET, WITH_SECRET, eventually, router, total, transfer_flags
from support.hand_over import (
    BYTES,
    ROUTE,
    TRANSFERS,
    USABLE,
    assert_nothing_is_held,
    decode,
    prefill,
    prompt_of,
    running,
    serve,
    two_turns,
)
from support.hosts import Host
from support.namespaces import ADDRESSES, loopback_only
from support.parallel import DTYPE, LIMITS, PAGE
from support.parity import Reference, random_prompts
from support.programs import program
from support.server import STOP_TIMEOUT, TINY, Server

# A nonce and a signature, which each end of a connection sends first.
GREETING_BYTES = 128


@pytest.fixture(scope="module")
def llama(checkpoint):
    return checkpoint("llama3")


@pytest.fixture(scope="module")
def pair(llama):
    with running(serve(llama, role="kv_producer"), serve(llama, role="kv_consumer")) as servers:
        yield servers


def test_either_side_may_ask_for_plain_tcp(pair, llama):
    with running(serve(llama, backends=["TCP"])) as (plain,):
        replies = two_turns(plain, pair[1], prompt_of(20), "TCP")
        replies += two_turns(pair[0], plain, prompt_of(21), "TCP")
    Reference(llama, DTYPE).check(replies)


def test_by_default_no_port_is_open_that_takes_no_secret(pair, llama):
    with running(serve(llama, backends=None)) as (unnamed,):
        two_turns(unnamed, pair[1], prompt_of(22), "TCP")
        two_turns(pair[0], unnamed, prompt_of(23), "TCP")
        assert "libucp" not in Path(f"/proc/{unnamed.process.pid}/maps").read_text()


def test_a_build_without_ucx_says_so(llama, tmp_path):
    (tmp_path / "bin").mkdir()
    alone = shutil.copy(program("sailfin"), tmp_path / "bin")
    libraries = {"LD_LIBRARY_PATH": str(program("sailfin").parent.parent / "lib")}
    result = subprocess.run(
        [alone, "serve", llama, "--port=0", *map(str, transfer_flags())],
        env=os.environ | WITH_SECRET | libraries,
        capture_output=True,
        text=True,
        timeout=STOP_TIMEOUT,
    )
    assert result.returncode == 1
    assert "libsailfin_ucx.so is missing" in result.stderr and '["TCP"]' in result.stderr


def test_on_loopback_one_users_servers_need_no_secret(pair, llama, tmp_path):
    env = {"SAILFIN_KV_TRANSFER_SECRET": "", "XDG_CACHE_HOME": str(tmp_path)}
    with running(serve(llama, env=env), serve(llama, env=env)) as (first, second):
        assert decode(second, prompt_of(22), prefill(first, prompt_of(22)))[1] == USABLE
        body = {"prompt": prompt_of(23), "kv_transfer_params": prefill(first, prompt_of(23))}
        assert pair[1].http.post(ROUTE, json=body).status_code == 400
    (secret,) = (tmp_path / "sailfin").iterdir()
    assert secret.stat().st_mode & 0o077 == 0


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
        connection.sendall(ticket["remote_request_id"][:GREETING_BYTES].encode())
        assert len(connection.makefile("rb").read()) == GREETING_BYTES // 2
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
def stalling(ticket, victim):
    """Gives a ticket for a relay, which freezes the victim just as the pages start to flow."""
    has_stalled = threading.Event()

    def pump(source, target, most=float("inf")):
        with contextlib.suppress(OSError):
            while data := source.recv(4096):
                if (most := most - len(data)) < 0 and not has_stalled.is_set():
                    victim.process.send_signal(signal.SIGSTOP)
                    os.waitpid(victim.process.pid, os.WUNTRACED)
                    has_stalled.set()
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def relay(*most):
        address = ("127.0.0.1", ticket["remote_port"])
        with listener.accept()[0] as near, socket.create_connection(address) as far:
            if not most:
                # The first connection is for the lease, and the second for the pages.
                pool.submit(relay, GREETING_BYTES)
            back = pool.submit(pump, far, near, *most)
            pump(near, far)
            back.result()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as pool:
        listener.settimeout(STOP_TIMEOUT)
        port, ids = listener.getsockname()[1], ticket["remote_request_id"][:128]
        parts = ["ticket", "127.0.0.1", str(port), ids[:64], ticket["remote_engine_id"], ids[64:]]
        signed = "".join(f"{len(part)}:{part}" for part in parts)
        ids += hmac.new(SECRET.encode(), signed.encode(), "sha256").hexdigest()
        pool.submit(relay)
        try:
            yield ticket | {"remote_port": port, "remote_request_id": ids}, has_stalled
        finally:
            victim.process.send_signal(signal.SIGCONT)


class Doomed(Server):
    def __exit__(self, *error):
        self.http.close()
        self._stop()


def listening_hosts(server):
    """In the hexadecimal digits of /proc."""
    folder = f"/proc/{server.process.pid}"
    files = set()
    for name in os.listdir(f"{folder}/fd"):
        with contextlib.suppress(FileNotFoundError):
            files.add(os.readlink(f"{folder}/fd/{name}"))
    rows = []
    for table in filter(os.path.exists, [f"{folder}/net/tcp", f"{folder}/net/tcp6"]):
        with open(table) as file:
            rows += [line.split() for line in file]
    return [it[1].split(":")[0] for it in rows if it[3] == "0A" and f"socket:[{it[9]}]" in files]


@pytest.mark.parametrize("backend", ["UCX", "TCP"])
@pytest.mark.parametrize("fault", ["prefill dies", "decode dies", "prefill freezes"])
def test_a_transfer_that_breaks_leaks_no_page_and_hangs_no_client(pair, llama, fault, backend):
    freezes = fault == "prefill freezes"
    third = serve(llama, lease=1 if freezes else 30, backends=[backend])
    third.__class__ = Doomed
    first, second = (third, pair[1]) if fault == "prefill dies" else (pair[0], third)
    victim, witness = (second, first) if fault == "decode dies" else (first, second)
    prompt = prompt_of(100 + len(fault) + 10 * (backend == "TCP"))
    with (
        running(third),
        ThreadPoolExecutor(1) as pool,
        stalling(prefill(first, prompt), victim) as (ticket, has_stalled),
    ):
        client = pool.submit(decode, second, prompt, ticket)
        assert has_stalled.wait(STOP_TIMEOUT)
        assert witness.info()["host_cache_usage"] > 0
        if not freezes:
            victim.process.kill()
        if fault == "decode dies":
            assert isinstance(client.exception(5), httpx.TransportError)
        else:
            reply, cached = client.result(5)
            assert cached == 0
            Reference(llama, DTYPE).check([reply])
        assert_nothing_is_held(witness)
    assert_nothing_is_held(*pair)
    assert decode(pair[1], prompt[::-1], prefill(pair[0], prompt[::-1]))[1] == USABLE


def test_a_client_that_leaves_in_mid_transfer_leaves_no_page_held(pair):
    first, second = pair
    with stalling(prefill(first, prompt_of(27)), first) as (ticket, has_stalled):
        body = {"prompt": prompt_of(27), "kv_transfer_params": ticket}
        with pytest.raises(httpx.ReadTimeout):
            second.http.post(ROUTE, json=body, timeout=0.5)
        assert has_stalled.is_set()
        eventually(lambda: "it was cancelled" in second.log)
        assert_nothing_is_held(second)
    assert_nothing_is_held(first)


def test_ucx_listens_on_loopback_alone_and_only_during_a_transfer(pair, llama):
    loopback = "0100007F"
    second = serve(llama, role="kv_consumer", env=WITH_SECRET | {"UCX_NET_DEVICES": "all"})
    with running(second), ThreadPoolExecutor(1) as pool:
        assert listening_hosts(second) == [loopback]
        with stalling(prefill(pair[0], prompt_of(24)), second) as (ticket, has_stalled):
            client = pool.submit(decode, second, prompt_of(24), ticket)
            assert has_stalled.wait(STOP_TIMEOUT)
            # For HTTP and UCX, and on a prefill server for tickets.
            assert (listening_hosts(second), listening_hosts(pair[0])) == (
                [loopback] * 2,
                [loopback] * 3,
            )
        assert client.result()[1] == USABLE
        assert listening_hosts(second) == [loopback]


def test_a_decode_server_opens_no_port_at_an_address_that_it_was_not_given(llama):
    """The address is no loopback address, but is on the loopback of a namespace with no network."""
    address = ADDRESSES[0]
    given = WITH_SECRET | {"VLLM_NIXL_SIDE_CHANNEL_HOST": address}
    with loopback_only() as namespace, contextlib.ExitStack() as stack:
        namespace.ip(f"address add {address}/32 dev lo")
        servers = [
            Host(0, llama, *LIMITS, *transfer_flags(), env=it) for it in (given, given, WITH_SECRET)
        ]
        for server in servers:
            server.move_to(namespace)
            stack.enter_context(server).wait_until_ready()
            server.wait_for(host_cache_pinned=1)
        first, told, untold = servers
        two_turns(first, told, prompt_of(25), "UCX")
        two_turns(first, untold, prompt_of(26), "TCP")
        assert "for UCX, set VLLM_NIXL_SIDE_CHANNEL_HOST" in untold.log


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
