import xml.etree.ElementTree as xml

import pytest

import plots
from speed.floors import Ceilings
from speed.results import FLOOR, OURS, SECONDS, TIME_LIMIT, Report, Result, Target, Unit
from speed.step_rows import last_starters_step
from speed.tables import describe_setting, markdown_table

BOTH = [Target(0.8), Target(1.25, "vLLM")]


def served(seconds, **fields):
    return Result("D6", "Served", Unit("requests/s", 300, is_rate=True), BOTH, seconds, **fields)


@pytest.mark.parametrize(
    ("seconds", "holds"),
    [
        ({OURS: 10, FLOOR: 8, "vLLM": 12.5}, True),
        ({OURS: 10, FLOOR: 7.99, "vLLM": 20}, False),
        ({OURS: 10, FLOOR: 9, "vLLM": 12.4}, False),
        ({OURS: 10, FLOOR: 9}, None),
        ({OURS: 10, FLOOR: 7}, False),
        ({FLOOR: 9, "vLLM": 20}, None),
    ],
)
def test_a_row_holds_only_if_every_target_is_known_to(seconds, holds):
    assert served(seconds).holds is holds


def test_a_time_limit_is_an_upper_bound_and_no_target_gives_no_verdict():
    limit = [Target(5, TIME_LIMIT)]
    assert Result("D7", "", SECONDS, limit, {OURS: 5}).holds is True
    assert Result("D7", "", SECONDS, limit, {OURS: 5.1}).holds is False
    assert Result("D9", "", SECONDS, [], {OURS: 1}).holds is None


def test_the_table_shows_rates_and_does_not_hide_a_failed_peer():
    result = served({OURS: 10, FLOOR: 9, "PyTorch": 15}, errors={"vLLM": "no start"})
    assert markdown_table([result]).splitlines()[2] == (
        "| D6 | Served | 30.0 requests/s | 33.3 requests/s | 90.0% "
        "| PyTorch 20.0 requests/s (1.50 ×); vLLM failed | 80% and 1.25 × vLLM | unknown |"
    )


def test_a_report_survives_its_file(tmp_path):
    results = [served({OURS: 1}), served({OURS: 2}, ceilings=Ceilings(3, 4, 5))]
    report = Report("H200", {"layers": 2}, Ceilings(1, 2), {"vllm": "1"}, results)
    report.save(tmp_path / "rows.json")
    assert Report.load(tmp_path / "rows.json") == report


def test_rows_of_another_run_are_listed_with_their_ceilings():
    later = Ceilings(4.5e12, 680e12, 1300e12)
    results = [Result(row, "", SECONDS, [], ceilings=later) for row in ("Q1", "Q1", "Q7")]
    report = Report("H200", {}, Ceilings(4.6e12, 675e12), {"vllm": "1"}, [served({}), *results])
    assert describe_setting(report) == (
        "H200. Ceilings: 4.60 TB/s and 675 TFLOP/s. "
        "Ceilings: 4.50 TB/s and 680 TFLOP/s, or 1,300 in FP8, for Q1, Q7. vllm 1."
    )


def test_a_served_step_leaves_out_prefills_and_counts_merged_chunks():
    record = {
        "start_times": [0.2, 0.1],
        "ttfts": [1, 5],
        "itls": [[4, 1, 1], [1, 2]],
        "output_lens": [4, 4],
    }
    assert last_starters_step(record) == 1


def test_plots_draw_each_side_as_its_share_of_the_floor(tmp_path):
    result = served({OURS: 10, FLOOR: 9, "vLLM": 15})
    bars = plots.draw("", [result]).axes[0].patches
    assert [bar.get_width() for bar in bars] == pytest.approx([0.9, 0.6])

    plots.write_plots(Report("H200", {}, results=[result]), tmp_path)
    (file,) = tmp_path.iterdir()
    assert {"30.0 requests/s", "20.0 requests/s", "vLLM"} <= set(
        xml.parse(file).getroot().itertext()
    )
