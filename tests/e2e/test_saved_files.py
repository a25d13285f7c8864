"""Files give the same result however they were saved. Python's codecs do the saving."""

import json
from pathlib import Path

import jinja2
import pytest

from support.server import TINY, sailfin

SAVERS = {
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "marked big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "returns": lambda text: text.replace("\n", "\r").encode(),
}
TEMPLATE = "Café 😀\n\n{% for message in messages %}{{ message.content }}\n{% endfor %}"
REQUEST = {"messages": [{"role": "user", "content": "naïve 😀"}], "return_token_ids": True}


@pytest.fixture(scope="module")
def small_files(model):
    """The real model's files, but for most of its vocabulary."""
    names = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
    files = {name: json.loads((Path(model) / name).read_text()) for name in names}
    pieces = files["tokenizer.json"]["model"]
    pieces["vocab"] = {piece: id for piece, id in pieces["vocab"].items() if id < 512}
    pieces["merges"] = []
    files["config.json"]["vocab_size"] = 512
    return {name: json.dumps(data, indent=1, ensure_ascii=False) for name, data in files.items()}


def results_with(save, files, folder):
    line = {"custom_id": "é", "url": "/v1/chat/completions", "body": REQUEST | {"max_tokens": 2}}
    files = files | {
        "chat_template.jinja": TEMPLATE,
        "flags.yaml": "# Café\n\nserved-model-name: modèle\nchat-template: chat_template.jinja\n",
        "in.jsonl": f"\n{json.dumps(line, ensure_ascii=False)}\n\n",
        "text.txt": "Café 😀\n\nsecond line\n",
    }
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_bytes(save(text))
    flags = ["--config", "flags.yaml", "-i", "in.jsonl", "-o", "/dev/stdout"]
    batch = sailfin("run-batch", ".", *TINY, *flags, cwd=folder)
    score = sailfin("eval", "perplexity", ".", "text.txt", *TINY[:6], cwd=folder)
    assert batch.returncode == score.returncode == 0, batch.stderr + score.stderr
    record = json.loads(batch.stdout)
    body = record["response"]["body"]
    return record["id"], body["model"], body["prompt_token_ids"], body["choices"], score.stdout


def test_every_way_of_saving_gives_the_same(small_files, tmp_path):
    clean = results_with(str.encode, small_files, tmp_path / "clean")
    for name, save in SAVERS.items():
        assert results_with(save, small_files, tmp_path / name) == clean, name


def test_characters_and_line_ends_may_straddle_reads(tmp_path):
    # Reads of a power of two end at every place in lines of five code units.
    count = 70_000
    path = tmp_path / "in.jsonl"
    path.write_bytes(("😀a\r\n" * count).encode("utf-16") + b"\x00\xd8")
    log = sailfin("run-batch", "unused", "-i", path, "-o", tmp_path / "out").stderr
    assert f"line {count + 1} is cut short" in log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("one\ntwo\n".encode("utf-32"), "UTF-32"),
        ("one\ntwo\n".encode("utf-16") + b"3", "line 3"),
        ("one\ntwo\n".encode("utf-16-le"), "no byte-order mark"),
        ("one".encode("utf-16-be"), "no byte-order mark"),
        ("да\nнет\n".encode("utf-16-le"), "no byte-order mark"),
        ("one\ncafé\n".encode("cp1252"), "line 2"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, cause):
    path = tmp_path / "text.txt"
    path.write_bytes(content)
    result = sailfin("eval", "perplexity", "unused", path)
    assert result.returncode == 1
    assert str(path) in result.stderr and cause in result.stderr and "UTF-8" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("hf-overrides:\n\ta: 1\n", "tabs"), ("tp: 1\nseed:\u00a01\ndevice: cpu\n", "no-break space")],
)
def test_what_cannot_be_seen_in_a_config_is_named(tmp_path, text, cause):
    (tmp_path / "flags.yaml").write_text(text)
    log = sailfin("serve", "unused", "--config", tmp_path / "flags.yaml").stderr
    assert "line 2" in log and cause in log


@pytest.mark.parametrize("last_line", ["{{ 1 }}", "{% if 1 %}1{% endif %}", "{{ 1 -}}"])
def test_blank_lines_that_change_the_prompt_get_a_warning(small_files, tmp_path, last_line):
    for name, text in small_files.items():
        (tmp_path / name).write_text(text)
    for count in (1, 2, 3):
        template = "first\n" + last_line + "\n" * count
        (tmp_path / "chat_template.jinja").write_text(template)
        log = sailfin("inspect", tmp_path, "--device", "cpu").stderr
        prompt = jinja2.Template(template, trim_blocks=True).render()
        assert ("blank lines after line 2" in log) == prompt.endswith("\n")
