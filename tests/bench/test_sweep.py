"""The sweep, on the CPU with tiny models."""

import time

import pytest

from speed.sweep_cells import whole_batch_step
from support.bench_script import TINY, Script

# Whole groups of 128, a layer of each of a hybrid's kinds, and steps that reach the client alone.
SHAPE = f"--shape {TINY},layers=4,hidden=128,intermediate=128,head_dim=64,vocab=100000"


@pytest.fixture
def sweep(tmp_path):
    return Script(tmp_path, "sweep.py")


def test_every_model_starts_and_the_worst_cells_come_first(sweep):
    output = sweep.run(f"/prefill-512 {SHAPE},vocab=256 --worst 100", [0])
    shares = {
        f"{each['row']}/{each['work']}": each["seconds"]["floor"] / each["seconds"]["Sailfin"]
        for each in sweep.results()
    }
    table = output.partition("Of floor\n")[2].splitlines()[:-1]
    assert len(shares) > 20
    assert [line.split()[0] for line in table] == sorted(shares, key=shares.get)


def test_cells_share_a_server_and_a_second_run_adds_only_what_is_missing(sweep):
    logs, picture = sweep.folder / "logs", sweep.folder / "map.svg"
    sweep.run(f"1.7b/bf16/(4x128|1x8192|logprobs-1)$ {SHAPE} --logs {logs}", [0])
    assert len(list(logs.glob("sailfin-*"))) == 1
    first = sweep.results()
    output = sweep.run(f"1.7b/bf16/(4x128|python-1)$ {SHAPE} --heat-map {picture}", [0])
    assert "2 of 2 cells are timed" in output
    assert sweep.results()[:3] == first and len(sweep.results()) == 4
    assert all(label in picture.read_text() for label in ("1x8192", "qwen3-1.7b/bf16, python"))


def test_run_batch_is_timed_without_its_start(sweep):
    sweep.run("run-batch", [0])
    (result,) = sweep.results()
    assert set(result["seconds"]) == {"Sailfin", "floor"}


def test_the_time_limit_interrupts_a_cell_and_keeps_the_others(sweep):
    started = time.monotonic()
    output = sweep.run(f"1.7b/bf16/(1|512)x128 {SHAPE},vocab=1000000 --seconds 6", [0])
    assert time.monotonic() - started < 15
    assert "of 2 cells are timed, and 0 failed" in output and "2 of 2" not in output


def test_a_pattern_that_finds_nothing_is_an_error(sweep):
    assert "no cell has 'gpt-17'" in sweep.run("gpt-17", [2])


def test_a_step_counts_only_while_all_decode():
    early, late = [5.0] * 2 + [1.0] * 10, [1.0] * 10 + [0.5] * 2
    record = {"start_times": [0, 0], "ttfts": [1, 11], "itls": [early, late]}
    assert whole_batch_step(record) == 1
    assert whole_batch_step(record | {"ttfts": [1, 19]}) is None
