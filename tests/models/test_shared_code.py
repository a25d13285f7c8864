"""What only one family has stays in that family's files."""

import re

from support.programs import ROOT

OF_MINIMAX = re.compile(
    r"minimax|sparse(?!_moe|_step)|indexer|index_(key|query|type)|select_blocks|\bselection\b",
    re.IGNORECASE,
)


def test_only_minimax_names_its_sparse_attention():
    files = sorted(path for path in (ROOT / "src/models").rglob("*") if path.is_file())
    naming = {path.name for path in files if OF_MINIMAX.search(path.read_text())}
    assert "minimax_m3_attention.cpp" in naming
    others = {name for name in naming if not name.startswith("minimax_m")}
    assert others == {"families.h", "towers.h", "registry.cpp"}, "these list the families"
