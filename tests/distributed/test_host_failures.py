"""When a host dies, hangs or is cut off, clients get errors and every other host ends."""

import contextlib
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from support.hosts import EXIT_LIMIT, make_hosts, serving
from support.namespaces import ADDRESSES, CABLE, two_namespaces
from support.parallel import Layout
from support.server import DEVICE, POLL_INTERVAL

TP = Layout(tp=2)
DP_ATTENTION = Layout(tp=2, dp_attention=True, ep=True, overlap="all")
REPLICAS = Layout(dp=2)
# Far more than can be served before the fault.
ENDLESS = {"prompt": [[token] for token in range(512)], "max_tokens": 500, "ignore_eos": True}

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="on one GPU, NCCL is kept to loopback")


@contextlib.contextmanager
def busy(leader):
    """Gives the future of a reply that is being generated."""
    with ThreadPoolExecutor(1) as client:
        reply = client.submit(leader.http.post, "/v1/completions", json=ENDLESS, timeout=60)
        while leader.info()["running"] == 0:
            assert not reply.done(), reply.result().text
            time.sleep(POLL_INTERVAL)
        yield reply


def assert_leader_fails(leader, reply, since):
    response = reply.result(EXIT_LIMIT)
    assert response.status_code >= 500
    assert response.json()["error"]["message"]
    assert leader.http.get("/health").status_code == 503
    assert leader.exit_status(since) > 0


@contextlib.contextmanager
def serving_in_namespaces(folder, layout):
    hosts = make_hosts(folder, layout, address=ADDRESSES[0])
    with two_namespaces() as namespaces:
        for host, namespace in zip(hosts, namespaces, strict=True):
            host.move_to(namespace)
        with serving(hosts):
            yield hosts, namespaces


def kill_the_follower(leader, follower):
    with busy(leader) as reply:
        follower.process.kill()
        assert_leader_fails(leader, reply, time.monotonic())


def kill_the_leader(leader, follower):
    with busy(leader) as reply:
        leader.process.kill()
        assert follower.exit_status() > 0
        assert isinstance(reply.exception(), httpx.TransportError)


def children_of(host):
    threads = Path(f"/proc/{host.process.pid}/task").iterdir()
    return [child for thread in threads for child in (thread / "children").read_text().split()]


@pytest.mark.known_fault
def test_a_host_that_is_killed_in_mid_stream_leaves_an_error_event_and_no_orphan(model):
    with serving(make_hosts(model("mixtral"), TP)) as (leader, follower):
        assert children_of(leader) == children_of(follower) == []
        with leader.http.stream(
            "POST", "/v1/completions", json=ENDLESS | {"stream": True}
        ) as reply:
            events = (line.removeprefix("data: ") for line in reply.iter_lines() if line)
            assert json.loads(next(events))["choices"]
            follower.process.kill()
            since = time.monotonic()
            *_, fault, last = events
        assert json.loads(fault)["error"]["message"] and last == "[DONE]"
        assert leader.http.get("/health").status_code == 503
        assert leader.exit_status(since) > 0


@pytest.mark.parametrize(
    ("layout", "kill"),
    [
        pytest.param(TP, kill_the_follower, marks=pytest.mark.essential, id="tp-follower"),
        pytest.param(REPLICAS, kill_the_follower, id="replicas-follower"),
        pytest.param(DP_ATTENTION, kill_the_leader, id="dp_attention-leader"),
    ],
)
def test_a_killed_host(model, layout, kill):
    with serving(make_hosts(model("mixtral"), layout)) as hosts:
        kill(*hosts)


@on_cpu
@pytest.mark.parametrize(
    ("layout", "kill"),
    [(DP_ATTENTION, kill_the_follower), (TP, kill_the_leader)],
    ids=["follower", "leader"],
)
def test_a_killed_host_in_a_namespace(model, layout, kill):
    with serving_in_namespaces(model("mixtral"), layout) as (hosts, _):
        kill(*hosts)


@on_cpu
def test_an_idle_cluster_names_the_host_that_it_lost(model):
    with serving(make_hosts(model("llama2"), Layout(tp=3), count=3)) as (leader, first, second):
        second.process.kill()
        since = time.monotonic()
        for host in (first, leader):
            assert host.exit_status(since) > 0
            assert "node 2" in host.log


def test_a_follower_that_is_told_to_stop_ends_the_leader(model):
    hosts = make_hosts(model("mixtral"), TP, "--shutdown-timeout", 0)
    with serving(hosts) as (leader, follower), busy(leader) as reply:
        follower.process.terminate()
        assert_leader_fails(leader, reply, time.monotonic())
        assert follower.process.poll() is not None


@pytest.mark.parametrize("told", [1, 2], ids=["leader", "all"])
def test_busy_hosts_stop_in_good_order(model, told):
    hosts = make_hosts(model("mixtral"), DP_ATTENTION, "--shutdown-timeout", 0.5)
    with serving(hosts), busy(hosts[0]) as reply:
        for host in reversed(hosts[:told]):
            host.process.terminate()
        assert [host.exit_status() for host in hosts] == [0, 0]
        assert "shut down" in reply.result().json()["error"]["message"]


@pytest.mark.parametrize(("timeout", "status"), [(30, 500), (0, 503)])
def test_a_step_that_hangs_during_a_shutdown_fails_the_exit(model, timeout, status):
    hosts = make_hosts(model("mixtral"), TP, "--watchdog-timeout", 2, "--shutdown-timeout", timeout)
    with serving(hosts) as (leader, follower), busy(leader) as reply:
        follower.process.send_signal(signal.SIGSTOP)
        time.sleep(0.5)
        leader.process.terminate()
        assert reply.result(EXIT_LIMIT).status_code == status
        assert leader.exit_status() > 0
        assert "--watchdog-timeout" in leader.log


def test_a_stopped_host(model):
    """One cluster loses its follower and another its leader, at once, as each takes long."""
    with (
        serving(make_hosts(model("mixtral"), TP)) as (leader, stopped_follower),
        serving(make_hosts(model("mixtral"), DP_ATTENTION)) as (stopped_leader, follower),
        busy(leader) as reply,
        busy(stopped_leader),
    ):
        for host in (stopped_follower, stopped_leader):
            host.process.send_signal(signal.SIGSTOP)
        since = time.monotonic()
        assert_leader_fails(leader, reply, since)
        assert follower.exit_status(since) > 0

        for host in (stopped_follower, stopped_leader):
            host.process.send_signal(signal.SIGCONT)
        assert stopped_follower.exit_status() > 0
        assert stopped_leader.exit_status() > 0


def test_the_watchdog_ends_a_step_that_hangs(model):
    """Well before heartbeats are missed, which a rank that hangs alone would go on sending."""
    hosts = make_hosts(model("mixtral"), TP, "--watchdog-timeout", 3)
    with serving(hosts) as (leader, follower), busy(leader) as reply:
        follower.process.send_signal(signal.SIGSTOP)
        since = time.monotonic()
        assert_leader_fails(leader, reply, since)
        assert 3 <= reply.result().elapsed.total_seconds() < 8


@on_cpu
def test_a_cut_cable(model):
    with serving_in_namespaces(model("mixtral"), DP_ATTENTION) as ((leader, follower), namespaces):
        with busy(leader) as reply:
            namespaces[1].ip(f"link set {CABLE} down")
            since = time.monotonic()
            assert_leader_fails(leader, reply, since)
        assert follower.exit_status(since) > 0


@on_cpu
def test_hosts_that_are_stopped_together_serve_on(model):
    """For longer than the watchdog's time and the heartbeats'."""
    hosts = make_hosts(model("mixtral"), TP, "--watchdog-timeout", 4)
    with serving(hosts) as (leader, follower):
        with leader.http.stream("POST", "/v1/completions", json={**ENDLESS, "stream": True}):
            while leader.info()["running"] == 0:
                time.sleep(POLL_INTERVAL)
            # The pauses leave the leader waiting in a collective, both before and after.
            for number, pause in [(signal.SIGSTOP, 11), (signal.SIGCONT, 0)]:
                first, second = (follower, leader) if pause else (leader, follower)
                first.process.send_signal(number)
                time.sleep(0.3)
                second.process.send_signal(number)
                time.sleep(pause)
        leader.assert_still_serves()
