"""Servers in a fleet on loopback, and vllm-router in front of them."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families

from support.judges import python_with
from support.server import POLL_INTERVAL, STOP_TIMEOUT

SECRET = "the secret of these tests"
WITH_SECRET = {"SAILFIN_KV_TRANSFER_SECRET": SECRET}
FREE_ENDPOINT = "tcp://127.0.0.1:*"


def events_flags(**settings):
    config = {"enable_kv_cache_events": True, "endpoint": FREE_ENDPOINT}
    return "--kv-events-config", json.dumps(config | {"replay_endpoint": FREE_ENDPOINT} | settings)


def transfer_flags(role="kv_both", lease=30, gibibytes=0.25, backends=("UCX",), **extra):
    """Loopback has no RDMA, so UCX runs only if it is named."""
    if backends:
        extra["backends"] = backends
    config = {"kv_connector": "NixlConnector", "kv_role": role}
    config["kv_connector_extra_config"] = {"kv_lease_duration": lease, **extra}
    return "--kv-transfer-config", json.dumps(config), "--kv-offloading-size", gibibytes


def samples(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    every = (sample for family in families for sample in family.samples)
    return [it for it in every if it.name == name and labels.items() <= it.labels.items()]


def total(server, name, **labels):
    return sum(sample.value for sample in samples(server, name, **labels))


def eventually(condition):
    deadline = time.monotonic() + STOP_TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(POLL_INTERVAL)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def router(*flags):
    """Gives a client of the router, once that is healthy."""
    port = free_port()
    command = [python_with("vllm-router==0.2.0").with_name("vllm-router"), *flags]
    command += ["--host", "127.0.0.1", "--port", port, "--worker-startup-check-interval", 1]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    with (
        tempfile.TemporaryFile("w+") as log,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=env | {"HF_HUB_OFFLINE": "1"}
        )

        def is_ready():
            assert process.poll() is None, "the router did not start"
            with contextlib.suppress(httpx.TransportError):
                return client.get("/health").status_code == 200

        try:
            eventually(is_ready)
            yield client
        finally:
            process.kill()
            process.wait()
            log.seek(0)
            print(log.read())
