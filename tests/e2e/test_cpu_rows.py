"""bench/cpu_rows.py drives this build and judges rightly. No test here depends on a speed."""

import importlib
from pathlib import Path

import pytest

from support.programs import ROOT, program


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module("cpu_rows")


def test_every_row_measures_sailfin(script, model, monkeypatch):
    for length in ("DECODE", "PREFILL", "SERVED_INPUT", "SERVED_OUTPUT"):
        monkeypatch.setattr(script, f"{length}_TOKENS", 2)
    sailfin = script.Sailfin(program("sailfin"), Path(model))
    assert [row.measure(sailfin) > 0 for row in script.all_rows(sailfin)] == [True] * 4


@pytest.mark.parametrize(("config", "least"), [("{}", 150), ('{"quantization_config": {}}', 140)])
def test_a_rate_is_judged_against_the_peer_and_the_start_against_a_second(
    script, tmp_path, config, least
):
    (tmp_path / "config.json").write_text(config)
    *rates, start = script.all_rows(script.Sailfin(program("sailfin"), tmp_path))
    assert len(rates) == 3
    for row in rates:
        assert row.holds(least, 100) and not row.holds(least - 1, 100)
    assert start.holds(0.9, 0.1) and not start.holds(1.1, 5)


def test_a_server_that_does_not_start_is_reported_with_its_log(script, tmp_path):
    with pytest.raises(script.BenchError, match="config.json"):
        script.start_seconds(script.Sailfin(program("sailfin"), tmp_path))
