"""What makes the GPUs of one host leave peer memory for NCCL."""

import os

import pytest

from support.hosts import launched, make_hosts
from support.parallel import LIMITS, Layout, assert_serves, serve
from support.server import DEVICE, sailfin
from support.split_nccl import split_nccl

FLAG = "--disable-custom-all-reduce"
LOST_WRITES = {"SAILFIN_CUDA_TUNING": "lose_peer_writes=1"}
needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


@pytest.fixture(scope="module")
def nccl(tmp_path_factory):
    variables = split_nccl(tmp_path_factory.mktemp("nccl"), os.environ.get("LD_LIBRARY_PATH", ""))
    return variables | {"NCCL_DEBUG": "INFO"}


@needs_gpu
def test_sound_peer_memory_is_used(model):
    with serve(model("llama3"), Layout(tp=4), env={"NCCL_P2P_DISABLE": "0"}) as server:
        assert "communicate over peer memory\n" in server.log


@needs_gpu
@pytest.mark.parametrize(
    "name, layout, flags, variables, reason",
    [
        ("llama3", Layout(tp=2), [], LOST_WRITES, "their GPUs lose data"),
        ("qwen3_moe", Layout(tp=2, dp_attention=True), [], LOST_WRITES, "their GPUs lose data"),
        ("llama3", Layout(tp=2, overlap="all"), [FLAG], {}, FLAG),
        ("llama3", Layout(tp=2), [], {"NCCL_P2P_DISABLE": "true"}, "NCCL_P2P_DISABLE"),
    ],
)
def test_nccl_takes_over(model, nccl, name, layout, flags, variables, reason):
    with serve(model(name), layout, *flags, env=nccl | variables) as server:
        assert f"Ranks use NCCL, because {reason}" in server.log
        assert "communicate over NCCL" in server.log
        is_kept_off_peers = "NCCL_P2P_DISABLE set by environment to 1" in server.log
        assert is_kept_off_peers == (reason != FLAG)
        assert_serves(server, model(name), layout)


@needs_gpu
def test_without_a_usable_nccl_the_start_says_why_it_was_needed(model, tmp_path):
    (tmp_path / "libnccl.so.2").write_bytes(b"")
    paths = {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    flags = (model("llama3"), *LIMITS, *Layout(tp=2).flags())
    done = sailfin("serve", "--port=0", *flags, env=LOST_WRITES | paths)
    assert done.returncode == 1
    assert "the ranks need NCCL because their GPUs lose data" in done.stderr


def test_hosts_must_agree_on_the_flag(model):
    hosts = make_hosts(model("llama3"), Layout(tp=2))
    hosts[1].command.append(FLAG)
    with launched(hosts):
        assert [host.exit_status() for host in hosts] == [1, 1]
        assert FLAG in hosts[0].log
