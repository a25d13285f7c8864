"""The whole script on the CPU: the real engine with a tiny model, and a fake op_bench."""

import json
import re
import signal

import pytest

from support.bench_script import SLOW, TINY, Script
from support.reciter import write_reciter


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path)


def test_model_rows_get_our_figure_the_floor_and_every_peer(script):
    script.run("D3 D4 D5 D6 D7 D8 D9 H1 --scale 0.005", [1])
    sides = {result["row"]: set(result["seconds"]) for result in script.results()}
    served = {"Sailfin", "floor", "vLLM"}
    assert sides == {
        **dict.fromkeys(["D3", "D4"], served | {"PyTorch"}),
        **dict.fromkeys(["D5", "D6", "D9"], served),
        "D7": {"Sailfin", "vLLM"},
        "D8": {"Sailfin", "host-to-device copy"},
        "H1": {"Sailfin", "floor", "without waits"},
    }


def test_a_lone_request_is_timed_by_its_steps(script):
    script.run(f"D1 {SLOW}", [1])
    for result in script.results():
        assert set(result["seconds"]) == {"Sailfin", "floor", "vLLM", "PyTorch"}
        assert result["seconds"]["floor"] == pytest.approx(2 * 32e6 / 1e12, rel=0.01)
    assert len(script.results()) == 2


def test_attention_rows_are_judged_by_the_measured_ceilings_and_the_best_split(script):
    output = script.run("A --peers none", [1])
    assert "Ceilings: 1.00 TB/s and 100 TFLOP/s" in output
    by_row = {result["row"]: result for result in script.results()}
    assert by_row["A3"]["seconds"]["floor"] == pytest.approx((50000 + 127 * 200) * 64 / 1e12)
    assert by_row["A4"]["seconds"]["best fixed split"] == pytest.approx(8e-6)
    assert [by_row[row]["holds"] for row in ("A1", "A3", "A4")] == [None, False, False]


def test_verifying_drafts_is_judged_against_one_row(script):
    script.run("V4 --peers none", [0])
    assert [set(result["seconds"]) for result in script.results()] == [
        {"Sailfin", "floor", "one row"}
    ] * 3


def test_quantized_ops_are_judged_against_16_bits(script):
    script.run("A6 Q1 Q2 Q3 --peers none", [1])
    # The fake is 1.43 times as fast with an FP8 cache, and twice with 4-bit weights.
    verdicts = [True, False, False, True, False, False, False, True, True, True, True]
    assert [result["holds"] for result in script.results()] == verdicts
    assert script.results()[0]["seconds"]["floor"] == pytest.approx(32768 * 32 / 1e12)


def loaded_formats(log):
    """The scheme of all four layers, and the cache's bytes for a token."""
    tokens, size, unit = re.search(r"cache holds (\d+) \(([\d.]+) ([MG])iB", log).groups()
    cache_bytes = float(size) * {"M": 2**20, "G": 2**30}[unit]
    return re.search(r"layers in (\w+).*: 4\n", log)[1], round(cache_bytes / int(tokens))


@pytest.mark.parametrize(
    ("words", "our_logs", "formats"),
    [
        (f"Q4 Q5 Q6 {SLOW}", "sailfin-*", [("int4", 64), ("int4", 64), ("FP8", 64)]),
        ("Q7 --scale 0.002", "bench-throughput-1*", [("FP8", 32)]),
    ],
)
def test_quantized_models_load_in_their_formats_on_both_sides(script, words, our_logs, formats):
    assert " in FP8" in script.run(f"{words} --logs {script.folder}/logs", [0, 1])
    sides = [set(result["seconds"]) for result in script.results()]
    assert sides == [{"Sailfin", "floor", "vLLM"}] * 3
    for pattern in (our_logs, "vllm-*"):
        logs = [path.read_text() for path in sorted(script.folder.glob(f"logs/{pattern}"))]
        assert list(map(loaded_formats, logs)) == formats
        assert ("Qwen2ForCausalLM in float16" in logs[0]) == ("Q4" in words)


def test_expert_layers_are_judged_by_the_chosen_experts_and_by_our_other_calls(script):
    script.run("M2 M4 M5", [1])
    few, _, grouped, channelwise, huge, _ = script.results()
    assert set(few["seconds"]) == {"Sailfin", "floor", "PyTorch"}
    assert few["seconds"]["floor"] == pytest.approx(2 * (128 * 32 + 64 * 3 * 32 * 32) / 1e12)
    for result, seconds in [(grouped, 5e-6), (channelwise, 10e-6)]:
        assert result["seconds"]["Sailfin"] == pytest.approx(seconds)
        assert result["seconds"]["bf16 layer"] == pytest.approx(10e-6) and not result["holds"]
    assert huge["seconds"]["calls of 8,192"] == pytest.approx(16 * 10e-6) and huge["holds"]


def test_fp8_expert_layers_get_the_fp8_rate(script):
    script.run("M1 M3 --peers none", [0, 1])
    rate = json.loads(script.json.read_text())["ceilings"]["fp8_flops_per_second"]
    floors = [result["seconds"]["floor"] for result in script.results()[:3]]
    flops = [2 * 3 * 32 * 32 * 2 * tokens for tokens in (16, 128, 8192)]
    assert floors == pytest.approx([each / rate for each in flops], rel=0.01)


def test_both_models_with_experts_are_served(script):
    script.run(f"M6 {SLOW} --logs {script.folder}/logs", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin", "floor", "vLLM"}] * 2
    mixtral, qwen3 = (path.read_text() for path in sorted(script.folder.glob("logs/sailfin-*")))
    assert "MixtralForCausalLM" in mixtral and "layers in FP8" in mixtral
    assert "Qwen3MoeForCausalLM in bfloat16" in qwen3


def test_adapters_are_judged_against_a_server_without_any(script):
    script.run(f"R1 R2 --scale 0.01 --logs {script.folder}/logs", [0, 1])
    sides = [set(result["seconds"]) for result in script.results()]
    assert sides == [{"Sailfin", "the base model", "vLLM"}] * 4
    for pattern, counts in [("sailfin-*", [8, 0]), ("vllm-*", [8])]:
        logs = [path.read_text() for path in sorted(script.folder.glob(f"logs/{pattern}"))]
        assert [log.count("Loaded the adapter") for log in logs] == counts


def test_minimax_is_served_and_projected_to_its_whole_depth(script):
    script.run("S1 --peers none", [0, 1])
    (result,) = script.results()
    assert set(result["seconds"]) == {"Sailfin", "floor"}
    assert result["note"].startswith("60 layers project to")


def test_delta_net_is_judged_by_published_times_and_by_its_traffic(script):
    script.run("G5 --peers none", [1])
    *prefills, decode = script.results()
    assert [result["seconds"]["Sailfin"] for result in prefills] == pytest.approx([10e-6] * 2)
    assert decode["seconds"] == pytest.approx({"Sailfin": 10e-6, "floor": 5e-6})


def test_qwen3_5_is_served_in_block_fp8_and_with_its_head(script):
    script.run(f"G2 G3 --shape {TINY},layers=4 --peers none --logs {script.folder}/logs", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin", "floor"}] * 3
    drafting, plain = (path.read_text() for path in sorted(script.folder.glob("logs/sailfin-*")))
    assert "pinned at 3.39" in drafting
    assert "Qwen3_5ForCausalLM" in plain and "FP8 in blocks of 128 x 128 (dynamic): 16" in plain


def test_sparse_attention_is_judged_with_its_indexer_against_dense_attention(script):
    script.run("S2 --peers none", [1])
    results = script.results()
    assert len(results) == 3
    for result in results:
        assert result["seconds"]["Sailfin"] == pytest.approx(20e-6)
        assert result["seconds"]["our dense attention"] == pytest.approx(10e-6)


def test_overlap_is_judged_by_the_share_of_the_link_that_it_hides(script):
    script.run("P --peers none", [1])
    results = script.results()
    assert [result["holds"] for result in results] == [True, False, True, True, True, True]
    assert [result["note"][:3] for result in results[:3]] == ["85%", "75%", "85%"]
    assert all("simulated" in result["work"] for result in results)


def test_drafters_are_served_on_both_sides_with_pinned_acceptance(script):
    script.run(f"V1 V2 V3 --shape {TINY},layers=8 --scale 0.05 --logs {script.folder}/logs", [0, 1])
    sides = [set(result["seconds"]) for result in script.results()]
    served = {"Sailfin", "vLLM"}
    assert sides == [served | {"floor"}, served, served, *[served | {"floor"}] * 2]
    for pattern in ("sailfin-*", "vllm-*"):
        logs = "".join(path.read_text() for path in sorted(script.folder.glob(f"logs/{pattern}")))
        assert re.findall(r"pinned at ([\d.]+)", logs) == ["3", "4.5"]


def test_failing_drafts_are_judged_against_a_server_without_any(script):
    script.run(f"V5 --shape {TINY},layers=8 --scale 0.002 --logs {script.folder}/logs", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [
        {"Sailfin", "no speculation"}
    ] * 6
    logs = [path.read_text() for path in sorted(script.folder.glob("logs/sailfin-*"))]
    assert ["pinned at 1.05" in log for log in logs] == [True, True, False]


def test_each_side_gets_its_own_keys_for_the_drafter(script):
    keys = '--drafter-keys {"synthetic_acceptance_length":2}'
    keys += ' --vllm-drafter-keys {"synthetic_acceptance_length":4}'
    script.run(f"V1 --shape {TINY},layers=8 --logs {script.folder}/logs {keys}", [0, 1])
    logs = [(script.folder / f"logs/{name}-1.log").read_text() for name in ("sailfin", "vllm")]
    assert re.findall(r"pinned at ([\d.]+)", "".join(logs)) == ["2", "4"]


def test_real_text_is_timed_with_and_without_speculation(script, tmp_path):
    # A short reply can reach the client in one read, which leaves no time between its tokens.
    reply = " ".join(map(str, range(100, 270)))
    model = write_reciter(tmp_path / "reciter", "{{ messages[0].content }}", reply, context=16384)
    script.run(f"V6 --real-model {model}", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [
        {"Sailfin", "no speculation"}
    ] * 2


def test_cached_and_shared_contexts_need_one_server_on_each_side(script):
    script.run(f"L1 L3 --scale 0.1 --logs {script.folder}/logs", [0, 1])
    sides = [set(result["seconds"]) for result in script.results()]
    assert sides == [{"Sailfin", "floor", "vLLM"}] * 4 + [{"Sailfin", "vLLM"}] * 2
    assert len(list(script.folder.glob("logs/[sv]*"))) == 2


def test_a_prefix_that_is_computed_again_gives_no_figure(script):
    script.run("L1 --only-peers --vllm-flags=--no-enable-prefix-caching", [2])
    assert all("found 0 tokens" in result["errors"]["vLLM"] for result in script.results())


def test_steady_tokens_are_judged_from_one_run_and_against_an_idle_server(script):
    # The wide head makes the clients' replies outlast a busy machine's delays.
    script.run(f"L6 --shape {TINY},vocab=32000 --logs {script.folder}/logs", [0, 1])
    served = {"Sailfin", "vLLM"}
    sides = [set(result["seconds"]) for result in script.results()]
    assert sides == [served, served, served | {"idle server"}]
    assert len(list(script.folder.glob("logs/bench-serve*"))) == 3


def test_prefill_over_an_fp8_cache_is_judged_against_16_bits_for_both_heads(script):
    script.run("L7 --peers none", [0])
    assert [result["holds"] for result in script.results()] == [True] * 6
    assert "heads of 256" in script.run("L7 --peers none", [2], "error:head_dim=256")


def test_a_failing_kernel_spares_the_other_sides(script):
    with (script.folder / "vllm/_custom_ops.py").open("a") as module:
        module.write("del marlin_gemm")
    script.run("Q1", [2], "error:weights=w4")
    for result in script.results():
        assert set(result["seconds"]) == {"cuBLAS", "Machete"}
        assert "marlin_gemm" in result["errors"]["Marlin"]


def test_kernels_that_cannot_be_imported_are_tried_once(script):
    (script.folder / "vllm/_custom_ops.py").write_text("raise ImportError('no driver')")
    script.run(f"Q1 --logs {script.folder}/logs", [2])
    assert all("no driver" in result["errors"]["Machete"] for result in script.results())
    assert len(list(script.folder.glob("logs/vllm_kernel_peer*"))) == 1


def test_without_an_fp8_rate_only_the_fp8_rows_lack_a_floor(script):
    (script.folder / "torch.py").write_text("raise SystemExit('no PyTorch')")
    script.run(f"Q5 Q6 --peers none {SLOW}", [2])
    spared, fp8 = script.results()
    assert set(spared["seconds"]) == {"Sailfin", "floor"} and list(fp8["seconds"]) == ["Sailfin"]
    assert "no PyTorch" in fp8["errors"]["floor"]


def test_merged_rows_leave_the_earlier_ones_and_their_ceilings(script):
    script.run("A3 --peers none", [1])
    earlier = json.loads(script.json.read_text())
    earlier["ceilings"]["bytes_per_second"] = 2e12
    script.json.write_text(json.dumps(earlier))
    script.run("Q1 --merge", [1])
    old, new, _ = script.results()
    assert json.loads(script.json.read_text())["ceilings"] == earlier["ceilings"]
    assert [old] == earlier["results"] and new["ceilings"]["bytes_per_second"] == 1e12
    assert set(new["seconds"]) == {"Sailfin", "floor", "cuBLAS", "Marlin", "Machete"}


def test_peers_join_an_earlier_run_of_the_same_model_only(script):
    script.run("A1 --peers none", [0])
    script.run("A1 --only-peers --merge", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [
        {"Sailfin", "floor", "cuDNN"}
    ] * 2
    assert None not in [result["holds"] for result in script.results()]
    assert "give a new file" in script.run("A1 --merge --shape layers=2", [2])
    assert len(script.results()) == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("error", "no such kernel"), ("crash", "illegal memory"), ("hang", "ran past --timeout 3")],
)
def test_a_failing_case_says_why_and_spares_the_next(script, fault, cause):
    assert cause in script.run("A1 --peers none --timeout 3", [2], f"{fault}:1x2048")
    failed, spared = script.results()
    assert cause in failed["errors"]["Sailfin"] and not failed["seconds"]
    assert spared["seconds"]["Sailfin"] == pytest.approx(10e-6)


def test_without_ceilings_there_are_figures_but_no_verdict(script):
    script.run("A3 --peers none", [2], "error:bandwidth")
    (result,) = script.results()
    assert list(result["seconds"]) == ["Sailfin"] and result["holds"] is None
    assert "no such kernel" in result["errors"]["floor"]


def test_a_peer_that_does_not_start_is_tried_once(script):
    script.install_vllm("raise SystemExit('no CUDA here')")
    script.run(f"D7 D4 D3 --peers vllm --logs {script.folder}/logs", [2])
    start, *steps = script.results()
    assert "no CUDA here" in start["errors"]["vLLM"] and "Sailfin" in start["seconds"]
    assert all("did not start" in result["errors"]["vLLM"] for result in steps)
    assert len(list(script.folder.glob("logs/vllm*"))) == 1


def test_a_stopped_run_keeps_what_it_had(script):
    with script.start("A1 --peers none", "hang:1x4096") as process:
        assert any("2,048" in line for line in process.stdout)
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert script.results()[0]["seconds"]["Sailfin"] == pytest.approx(10e-6)


def test_the_breakdown_sets_each_op_and_their_sum_beside_the_floor(script):
    script.run("breakdown 4x128 --shape layers=3", [0])
    parts = {part["name"]: part for part in json.loads(script.json.read_text())["steps"]["4x128"]}
    assert [parts[name]["calls"] for name in ("add_norm", "qkv", "head")] == [7, 3, 1]
    assert parts["qkv"]["floor"] == pytest.approx(10e-6)
    assert parts["whole step"]["floor"] == pytest.approx((3 * 8 + 3) * 10e-6)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("D1 Z9", "there is no row 'Z9'"),
        ("breakdown 12", "'12' is not COUNTxCONTEXT"),
        ("--scale 0", "not a positive number"),
        ("--shape width=3", "'width=3' is not NAME=SIZE"),
    ],
)
def test_bad_arguments_are_named(script, words, complaint):
    assert complaint in script.run(words, [2])
