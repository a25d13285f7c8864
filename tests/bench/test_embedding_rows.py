"""Row R3, on the CPU with tiny models."""

from support.bench_script import Script
from support.embedders import write_embedder


def test_both_shapes_are_served_by_both_engines(tmp_path):
    script = Script(tmp_path)
    script.run(f"R3 --scale 0.01 --logs {tmp_path}/logs", [0, 1])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin", "floor", "vLLM"}] * 2
    bert, qwen3 = (path.read_text() for path in sorted(tmp_path.glob("logs/sailfin-*")))
    assert "BertModel in float16" in bert and "Qwen3ForCausalLM in bfloat16" in qwen3


def test_the_cpu_is_judged_against_sentence_transformers_and_needs_no_gpu(tmp_path):
    script = Script(tmp_path)
    write_embedder(tmp_path / "model", "bert")
    output = script.run(f"R3C --scale 0.01 --embedder {tmp_path}/model", [0, 1])
    assert set(script.results()[0]["seconds"]) == {"Sailfin", "sentence-transformers"}
    assert "Ceilings" not in output
