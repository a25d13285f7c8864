"""Rows L2 and W, on the CPU with tiny models."""

import pytest

from support.bench_script import TINY, Script
from support.programs import real_model_folder

# Whole groups of 128, and a layer of each of a hybrid's kinds.
GROUPED = f"--shape {TINY},layers=4,hidden=128,intermediate=128,head_dim=64"


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def logs_of(script, pattern):
    return [path.read_text() for path in sorted(script.folder.glob(f"logs/{pattern}"))]


def test_a_turn_is_timed_by_the_servers_own_clock(script):
    script.run(f"L2 --scale 0.05 --tokenizer {real_model_folder()}", [0, 1])
    (result,) = script.results()
    assert "repeats 20 kB" in result["work"] and result["note"].startswith("81 messages")
    assert 1e-5 < result["seconds"]["Sailfin"] < 1


def test_each_request_brings_a_new_picture(script):
    script.run(f"I2 {GROUPED},layers=1 --scale 0.01 --peers none", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin"}] * 2


@pytest.mark.full_matrix
def test_a_tower_is_timed_against_its_floor(script):
    script.run(f"I1 {GROUPED} --scale 0.01", [0, 1])
    small, large = (each["seconds"] for each in script.results())
    assert all(large[side] > small[side] for side in ("Sailfin", "floor"))


def test_one_start_serves_all_batch_sizes_of_a_model(script):
    script.run(f"W3 {GROUPED},layers=1 --peers none --logs {script.folder}/logs", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin", "floor"}] * 6
    blocks, awq = logs_of(script, "bench-one-batch-*")
    assert "FP8 in blocks of 128 x 128" in blocks
    assert "Qwen3ForCausalLM" in awq and "int4" in awq


def test_sampling_and_masks_are_judged_against_requests_without_them(script):
    script.run(f"W5 W6 --scale 0.02 --tokenizer {real_model_folder()}", [0, 1])
    top_p, schema = script.results()
    assert top_p["note"].endswith("µs without")
    assert set(schema["seconds"]) == {"Sailfin", "no schema"}


def test_written_fp8_checkpoints_load(script):
    script.run(f"W7 {GROUPED},layers=1 --logs {script.folder}/logs", [0, 1])
    sides = [set(each["seconds"]) for each in script.results()]
    assert sides == [{"Sailfin", "host-to-device copy"}] * 2
    assert all("FP8 in blocks" in log for log in logs_of(script, "bench-one-batch-*"))


@pytest.mark.full_matrix
def test_the_hybrid_with_experts_is_served_in_both_formats(script):
    script.run(f"W9 {GROUPED} --peers none --logs {script.folder}/logs", [0])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin", "floor"}] * 6
    blocks, mixed = logs_of(script, "sailfin-*")
    assert "Qwen3_5MoeForCausalLM" in blocks and "FP8 in blocks" in blocks
    assert "NVFP4" in mixed
