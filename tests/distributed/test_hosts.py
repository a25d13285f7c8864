"""Hosts that serve one model together, and hosts that must not."""

import shutil

import pytest

from support.checkpoints import edit_config, edit_tensors
from support.hosts import Host, free_port, launched, make_hosts, serving
from support.namespaces import ADDRESSES, two_namespaces
from support.parallel import LIMITS, Layout, assert_serves, case
from support.server import DEVICE

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="on one GPU, NCCL is kept to loopback")


def assert_serve_and_stop(hosts, folder, layout):
    with serving(hosts) as (leader, *followers):
        assert_serves(leader, folder, layout)
        assert not any("Ready at" in follower.log for follower in followers)
        leader.process.terminate()
        assert [host.exit_status() for host in hosts] == [0] * len(hosts)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("llama3", Layout(tp=2), essential=True),
        case("11_experts", Layout(tp=4, ep=True, overlap="all", runs_ahead=True)),
        case("qwen3_moe", Layout(tp=2, dp_attention=True, overlap="prefill")),
        case("11_experts", Layout(2, dp_attention=True, ep=True, overlap="all"), essential=True),
        case("mixtral", Layout(tp=4, dp_attention=True, ep=True, runs_ahead=True)),
        case("mixtral", Layout(tp=2, dp=2, ep=True)),
        case("qwen2", Layout(tp=2, dp=2)),
    ],
)
def test_two_hosts(model, name, layout):
    hosts = make_hosts(model(name), layout)
    if DEVICE != "cpu" and layout.ranks > 2 and (layout.dp == 1 or layout.ep):
        pytest.skip("NCCL refuses two ranks of one process on one GPU")
    assert_serve_and_stop(hosts, model(name), layout)


@on_cpu
@pytest.mark.parametrize("layout", [Layout(tp=3, ep=True), Layout(tp=3, dp=2)], ids=str)
def test_three_hosts(model, layout):
    """In the second, each replica has a host to itself and half of another."""
    folder = model("3_kv_heads")
    assert_serve_and_stop(make_hosts(folder, layout, count=3), folder, layout)


def test_sglangs_address_and_a_copy_of_the_model(model, tmp_path):
    layout = Layout(tp=2)
    flags = (*LIMITS, *layout.flags(2), "--nnodes=2", f"--dist-init-addr=localhost:{free_port()}")
    copy = shutil.copytree(model("mistral"), tmp_path / "copy")
    hosts = [Host(0, model("mistral"), *flags), Host(1, copy, *flags)]
    assert_serve_and_stop(hosts, model("mistral"), layout)


@on_cpu
@pytest.mark.parametrize("address", [ADDRESSES[0], "leader"])
def test_in_namespaces(model, address):
    layout = Layout(tp=4, dp_attention=True, ep=True, overlap="all")
    hosts = make_hosts(model("11_experts"), layout, address=address)
    with two_namespaces() as namespaces:
        # Debian gives a machine's own name a loopback address.
        known_as = ("127.0.1.1", ADDRESSES[0])
        for host, namespace, leader in zip(hosts, namespaces, known_as, strict=True):
            namespace.set_names(f"127.0.0.1 localhost\n{leader} leader\n")
            host.move_to(namespace)
        assert_serve_and_stop(hosts, model("11_experts"), layout)


def assert_refused(hosts, *reasons):
    with launched(hosts):
        for host in hosts:
            assert host.exit_status() == 1
            message = host.log.splitlines()[-1]
            assert [reason for reason in reasons if reason not in message] == [], message


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--enable-expert-parallel"], "--enable-expert-parallel"),
        (["--enable-tbo", "all"], "--enable-tbo"),
        (["--quantization", "fp8"], "quantization"),
        (["--hf-overrides", '{"rope_theta": 1000}'], "config"),
    ],
)
def test_other_settings_are_refused(model, flags, reason):
    hosts = make_hosts(model("mixtral"), Layout(tp=2))
    hosts[1].command += flags
    assert_refused(hosts, "differ", reason)


def negate_weights(folder):
    def negate(tensors):
        tensors["model.layers.1.mlp.down_proj.weight"] *= -1

    edit_tensors(folder / "model.safetensors", negate)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda folder: edit_config(folder, {"rms_norm_eps": 0.1}), "config"),
        (negate_weights, "weights"),
    ],
    ids=["config", "weights"],
)
def test_another_model_is_refused(model, tmp_path, change, reason):
    other = shutil.copytree(model("mistral"), tmp_path / "other")
    change(other)
    hosts = make_hosts(model("mistral"), Layout(tp=2))
    hosts[1].command[hosts[1].command.index(str(model("mistral")))] = str(other)
    assert_refused(hosts, "differ", reason)
