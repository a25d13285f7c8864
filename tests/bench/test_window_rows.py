import pytest
import torch
import transformers

from speed.floors import Sequences
from speed.shape import Shape
from speed.window_rows import models
from speed.windowed import window_cost
from support.bench_script import TINY, Script


@pytest.mark.parametrize(("context", "rows"), [(3, 3), (20, 1), (20, 20), (20, 4), (9, 4), (7, 7)])
def test_a_window_costs_the_keys_that_its_mask_shows(context, rows):
    shape, window = Shape(query_heads=4, kv_heads=2, head_dim=16), 7
    mask = torch.ones(context, context).tril().triu(1 - window)[-rows:]
    cost = window_cost(shape, Sequences(3, context, rows), window)
    assert cost.flops == 3 * 4 * shape.query_width * mask.sum()
    assert cost.bytes == 3 * 4 * shape.kv_width * mask.any(0).sum()


@pytest.mark.parametrize(
    ("title", "billions"),
    [
        ("Gemma 4 31B", 30.7),
        ("Gemma 4 26B-A4B", 25.2),
        ("gpt-oss-20b", 20.9),
        ("gpt-oss-120b", 116.8),
    ],
)
def test_a_step_that_reaches_every_expert_reads_the_published_model(title, billions):
    model = models(Shape())[title]
    config = model.config()
    is_mxfp4 = config.pop("quantization_config", None)
    with torch.device("meta"):
        theirs = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config)
        )
    assert theirs.num_parameters() / 1e9 == pytest.approx(billions, abs=0.05)
    weights = sum(
        tensor.numel() * (17 / 32 if is_mxfp4 and "experts" in name else 2)
        for name, tensor in theirs.named_parameters(remove_duplicate=False)
        if name.endswith(("proj.weight", "proj", "router.weight", "lm_head.weight"))
    )

    def read(count):
        return sum(cost.bytes for cost in model.step_costs(Sequences(count, 1)))

    # Twice the sequences read the same weights, and twice the keys.
    assert 2 * read(1000) - read(2000) == pytest.approx(weights, rel=1e-6)


def test_gemma_and_gpt_oss_are_served(tmp_path):
    script = Script(tmp_path)
    shape = f"{TINY},layers=2,intermediate=96"
    script.run(f"E3 --shape {shape} --peers none --logs {tmp_path}/logs", [0])
    assert [set(each["seconds"]) for each in script.results()] == [{"Sailfin", "floor"}] * 4
    logs = [path.read_text() for path in sorted(tmp_path.glob("logs/sailfin-*"))]
    assert ["Gemma4ForCausalLM" in log for log in logs] == [True, True, False, False]
    assert ["MXFP4" in log for log in logs] == [False, False, True, True]
