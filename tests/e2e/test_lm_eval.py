"""lm-eval scores the server as it scores the same model under transformers."""

import json
import os
import subprocess

import pytest

from support.judges import on_request, python_with
from support.server import Server

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "a large blue fish"]),
    ("Water freezes at zero degrees", ["Celsius", "of freedom", "雪"]),
    ("One, two, three,", ["four", "seven", "café"]),
    ("A sailfin is a kind of", ["fish", "cloud", "spoon"]),
    ("The opposite of hot is", ["cold", "green", "Tuesday"]),
]
TASKS = {
    "choose": {
        "output_type": "multiple_choice",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    },
    "write": {
        "output_type": "generate_until",
        "doc_to_target": " {{choices[0]}}",
        "generation_kwargs": {"until": list(".,\n!?"), "max_gen_toks": 8, "do_sample": False},
        "metric_list": [{"metric": "exact_match"}],
    },
}
# Both sides compute in float32, and differ in the order of their sums.
TOLERANCE = 1e-3


def write_tasks(folder):
    data = folder / "questions.jsonl"
    data.write_text("\n".join(json.dumps({"text": q, "choices": c}) for q, c in QUESTIONS))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    for name, task in TASKS.items():
        task = {"task": name, **source, "test_split": "test", "doc_to_text": "text", **task}
        (folder / f"{name}.yaml").write_text(json.dumps(task))


def evaluate(folder, back_end, arguments):
    """The scores of each task, and the model's answers."""
    python = python_with("lm-eval[api]==0.4.13", "accelerate==1.16.0")
    output = folder / back_end
    command = [python, "-m", "lm_eval", "--model", back_end, "--model_args", arguments]
    command += ["--tasks", *(folder / f"{name}.yaml" for name in TASKS), "--device", "cpu"]
    command += ["--batch_size", "4", "--log_samples", "--output_path", output]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache")}
    subprocess.run(command, check=True, cwd=folder, env=os.environ | offline)
    (results,) = output.rglob("results_*.json")
    answers = {}
    for name in TASKS:
        (samples,) = output.rglob(f"samples_{name}_*.jsonl")
        rows = map(json.loads, samples.read_text().splitlines())
        answers[name] = [answer for row in rows for answer in row["filtered_resps"]]
    return json.loads(results.read_text())["results"], answers


@on_request
def test_local_completions_gives_the_scores_of_the_hf_back_end(model, tmp_path):
    write_tasks(tmp_path)
    expected_scores, expected = evaluate(tmp_path, "hf", f"pretrained={model},dtype=float32")
    flags = ["--device", "cpu", "--dtype", "float32", "--served-model-name", "small"]
    with Server(model, *flags) as server:
        arguments = f"model=small,base_url={server.url}/v1/completions,tokenizer_backend=remote"
        scores, answers = evaluate(tmp_path, "local-completions", arguments)
    assert scores == expected_scores
    assert answers["write"] == expected["write"] and len(answers["write"]) == len(QUESTIONS)
    for ours, theirs in zip(answers["choose"], expected["choose"], strict=True):
        assert float(ours[0]) == pytest.approx(float(theirs[0]), abs=TOLERANCE)
        assert ours[1] == theirs[1]
