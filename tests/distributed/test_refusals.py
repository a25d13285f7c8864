"""A layout that cannot work is refused at the start."""

import pytest

from support.hosts import free_port
from support.loading import refusal


@pytest.mark.parametrize(
    ("name", "flags", "reasons"),
    [
        ("llama3", "--tp 3", ["8 attention heads", "1, 2, 4", "8"]),
        ("3_kv_heads", "--tp 2", ["3 KV heads", "1, 3", "6"]),
        ("mixtral", "--tp 9 --enable-dp-attention --enable-expert-parallel", ["8 experts"]),
        ("mixtral", "--tp 4 --dp 3 --enable-expert-parallel", ["8 experts"]),
        ("mixtral", "--tp 0", ["--tensor-parallel-size"]),
        ("mixtral", "--dp -1", ["--data-parallel-size"]),
        ("mixtral", "--tp 2 --devices 0,0,0", ["--devices"]),
        ("mixtral", "--tp 2 --devices 0,x", ["--devices"]),
        ("mixtral", "--tp 2 --enable-tbo sometimes", ["prefill", "all"]),
        ("mixtral", "--tp 2 --all-reduce-quantization int5", ["int5", "INT6"]),
        ("mixtral", "--tp 2 --watchdog-timeout -1", ["--watchdog-timeout"]),
        ("mixtral", "--tp 4 --nnodes 3 --node-rank 0 --master-addr 127.0.0.1", ["--nnodes"]),
        ("mixtral", "--tp 2 --nnodes 2 --node-rank 2 --master-addr 127.0.0.1", ["--node-rank"]),
        ("mixtral", "--tp 2 --node-rank 1 --master-addr 127.0.0.1", ["--node-rank"]),
        ("mixtral", "--tp 2 --nnodes 2 --dist-init-addr 127.0.0.1:port", ["--dist-init-addr"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_flags(model, name, flags, reasons):
    # If a host were to start after all, it must not call the default port.
    port = [f"--master-port={free_port()}"] if "--node-rank" in flags else []
    message = refusal(model(name), *flags.split(), *port)
    assert [reason for reason in reasons if reason not in message] == [], message


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("AITER_QUICK_REDUCE_QUANTIZATION", "INT5"),
        ("AITER_QUICK_REDUCE_MAX_SIZE_BYTES_MB", "lots"),
        ("ATOM_TBO_PREFILL_MIN_TOKENS", "many"),
    ],
)
def test_bad_variables(model, monkeypatch, variable, value):
    monkeypatch.setenv("AITER_QUICK_REDUCE_QUANTIZATION", "INT4")
    monkeypatch.setenv(variable, value)
    message = refusal(model("mixtral"), "--tp", "2", "--enable-tbo")
    assert variable in message
    assert value in message
