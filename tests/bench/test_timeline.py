import json
import subprocess
import sys

from support.programs import ROOT


def run(tmp_path, spans):
    (tmp_path / "log").write_text("a line of the log\n" + json.dumps({"timeline": spans}))
    command = [sys.executable, ROOT / "bench/timeline.py", tmp_path / "log", tmp_path / "plot.svg"]
    return subprocess.run(command, capture_output=True, text=True)


def test_only_the_links_time_beside_an_op_counts(tmp_path):
    links = [["link: dispatch", 10, 30], ["link: combine", 50, 70]]
    result = run(tmp_path, [["attention", 0, 25], ["embed", 30, 45], ["moe", 55, 90], *links])
    assert "75.0%" in result.stdout
    assert "Simulated link" in (tmp_path / "plot.svg").read_text()


def test_a_step_without_a_link_is_refused(tmp_path):
    assert "no timeline with a link" in run(tmp_path, [["moe", 0, 1]]).stderr
