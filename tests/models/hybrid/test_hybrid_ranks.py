"""Each way to divide a model with a recurrent state."""

import pytest

from support.hybrid import DTYPE, serve
from support.parallel import KINDS_OF_LAYOUT, Layout, apply_load, assert_reports_layout, case
from support.parity import Reference


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *(case("qwen3_5_moe", layout) for layout in KINDS_OF_LAYOUT),
        case("qwen3_5", Layout(tp=2, overlap="prefill")),
        case("qwen3_next", Layout(tp=2, overlap="all")),
    ],
)
def test_layouts(hybrid, name, layout):
    with serve(hybrid(name), *layout.flags(), env=layout.env) as server:
        sequences = apply_load(server, shared=130, cached=112)
        assert_reports_layout(server, hybrid(name), layout)
    Reference(hybrid(name), DTYPE).check(sequences)
