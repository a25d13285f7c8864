"""Pages and states reach a server that divides them otherwise, on one node or on several."""

import contextlib
import shutil

import pytest

from support import hybrid, minimax
from support.checkpoints import Recipe, heads, write_checkpoint
from support.fleet import SECRET, WITH_SECRET, total, transfer_flags
from support.hand_over import (
    BYTES,
    ONE,
    USABLE,
    assert_nothing_is_held,
    decode,
    prefill,
    prompt_of,
    running,
    serve,
    two_turns,
)
from support.hosts import launched, make_hosts, serving
from support.mtp import add_mtp
from support.parallel import DTYPE, Layout
from support.parity import Reference
from support.rounding import RoundedCache
from support.server import DEVICE

TP2, TP4 = Layout(tp=2), Layout(tp=4)
on_cpus = pytest.mark.skipif(DEVICE != "cpu", reason="nodes exchange host pages alike everywhere")


def both_ways(one, other, prompts=None):
    there, back = prompts or (prompt_of(0), prompt_of(1))
    return two_turns(one, other, there) + two_turns(other, one, back)


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("llama3", Layout(tp=2, dp=2), Layout(tp=2, dp=2)),
        # It has 2 KV heads, so 4 ranks repeat them.
        ("llama3", ONE, TP4),
        # Its window layers have 4 and the others 1, so ranks divide some and repeat others.
        ("gemma4", ONE, TP2),
        ("gemma4", TP2, TP4),
        ("mixtral", Layout(tp=2, dp_attention=True, ep=True), TP2),
        # Every rank holds the whole latent.
        ("deepseek_v3", Layout(tp=2, dp_attention=True, ep=True), TP4),
    ],
    ids=str,
)
def test_pages_that_have_travelled_give_transformers_logprobs(checkpoint, name, one, other):
    folder = checkpoint(name)
    with running(serve(folder, layout=one), serve(folder, layout=other)) as servers:
        replies = both_ways(*servers)
    Reference(folder, DTYPE).check(replies)


@pytest.mark.parametrize("backend", ["UCX", "TCP"])
def test_so_does_a_prompt_that_takes_several_streams(tmp_path, backend):
    """Its 18 MiB or more go as whole pages to one server, and in gathered pieces to the other."""
    folder = write_checkpoint(Recipe("llama", {**heads(64, 64, 128), "hidden_size": 128}), tmp_path)
    servers = [serve(folder, layout=it, backends=[backend]) for it in (ONE, ONE, TP4)]
    with running(*servers) as (first, *others):
        prompt = prompt_of(5)
        results = [decode(second, prompt, prefill(first, prompt)) for second in others]
    assert [cached for _, cached in results] == [USABLE] * 2
    Reference(folder, DTYPE).check([reply for reply, _ in results])


def test_so_does_an_fp8_cache_and_a_repeated_head_travels_once(checkpoint):
    folder = checkpoint("llama3")
    flags = ("--kv-cache-dtype", "fp8", "--speculative-config", "none")
    with running(*(serve(folder, *flags, layout=it) for it in (TP2, TP4))) as (first, second):
        reply, _ = decode(second, prompt_of(2), prefill(first, prompt_of(2)))
        layers, heads, head_dim = 2, 2, 128
        assert total(second, BYTES) == USABLE * layers * 2 * heads * head_dim
        replies = [reply, *both_ways(first, second)]
    Reference(folder, DTYPE).check(replies, rounding=RoundedCache([(1, 1)]))


def test_so_do_recurrent_states_beside_a_drafter(checkpoint, tmp_path):
    folder = add_mtp(shutil.copytree(checkpoint("qwen3_5"), tmp_path / "mtp"), False)
    env = WITH_SECRET | hybrid.RUN_AHEAD
    servers = [hybrid.serve(folder, *transfer_flags(), *it.flags(), env=env) for it in (ONE, TP2)]
    with running(*servers):
        replies = both_ways(*servers)
    Reference(folder, DTYPE).check(replies)


def test_so_do_planes_that_every_rank_has_whole(tmp_path):
    """Those are the keys of MiniMax-M3's indexer, and the token ids of lookup."""
    folder = minimax.write_released(tmp_path)
    flags = ("--language-model-only", "--speculative-config", '{"method": "ngram"}')
    flags += ("--max-model-len", minimax.MAX_LENGTH)
    prompts = minimax.prompts_of(0, [minimax.MAX_LENGTH - 80] * 2)
    with running(*(serve(folder, *flags, layout=it) for it in (ONE, TP2))) as servers:
        replies = both_ways(*servers, prompts)
    minimax.reference_of(folder).check(replies)


def test_a_deterministic_server_takes_no_pages_of_another_layout(checkpoint):
    servers = [serve(checkpoint("llama3"), "--deterministic", layout=it) for it in (ONE, TP2)]
    with running(*servers) as (first, second):
        assert decode(second, prompt_of(3), prefill(first, prompt_of(3)))[1] == 0
        assert "another model, version or layout" in second.log


def hosts_of(folder, layout):
    hosts = make_hosts(folder, layout, *transfer_flags())
    for host in hosts:
        host.env |= WITH_SECRET
    return hosts


@contextlib.contextmanager
def group(folder, layout):
    with serving(hosts_of(folder, layout)) as hosts:
        hosts[0].wait_for(host_cache_pinned=1)
        yield hosts


@on_cpus
def test_each_node_moves_its_own_pages(checkpoint):
    folder = checkpoint("gemma4")
    with group(folder, TP4) as (wide, _), group(folder, Layout(dp=2)) as (split, follower):
        # Its DP rank 1 is wholly on the other node.
        split.http.headers["X-data-parallel-rank"] = "1"
        replies = both_ways(wide, split)

        ticket = prefill(split, prompt_of(4))
        follower.process.kill()
        reply, cached = decode(wide, prompt_of(4), ticket)
        assert cached == 0
        assert_nothing_is_held(wide)
    Reference(folder, DTYPE).check([*replies, reply])


@on_cpus
def test_a_node_without_the_secret_is_turned_away(checkpoint, tmp_path):
    leader, follower = make_hosts(checkpoint("llama3"), TP2)
    (tmp_path / "secret").write_text(SECRET + "\n")
    leader.command += ["--kv-transfer-secret-file", str(tmp_path / "secret")]
    with launched([leader]):
        with follower:
            assert follower.exit_status() == 1
            assert "node 0 has a secret" in follower.log
        follower.env |= WITH_SECRET
        with follower:
            leader.wait_until_ready()
            leader.assert_still_serves()


@on_cpus
def test_all_nodes_need_the_flag(checkpoint):
    leader, follower = hosts_of(checkpoint("llama3"), TP2)
    at = follower.command.index("--kv-transfer-config")
    del follower.command[at : at + 2]
    with launched([leader, follower]):
        assert leader.exit_status() == 1
        assert "does not suit node 1: it was started without that flag" in leader.log
        follower.exit_status()
