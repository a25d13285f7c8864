#!/usr/bin/env python3
"""Measures each parser on an input of the usual size and on one ten times as large.

    cmake --build build --target parser_bench && bench/parsers.py MODEL_FOLDER

The model gives a byte-level tokenizer and a chat template. It prints a table of CPU time and of the
memory that the work adds, and fails if either grows much faster than the input.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# About 25,000 tokens.
USUAL_BYTES = 100_000
RUNS = 3
# Caches and logarithms account for some. Quadratic growth would give 100.
MOST_GROWTH = 30
# Less than these is noise.
LEAST_SECONDS = 0.001
LEAST_BYTES = 500_000

PROSE = "The quick brown fox's 12 kits naïvely jump over 雪.\n"
# How Llama 3 and Qwen split words.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
MARK = "]<]minimax[>["

Files = dict[str, Any]


@dataclass
class Case:
    name: str
    kind: str
    # From a size in bytes to `input`, and to any JSON files that go with it.
    files: Callable[[int], Files]


def filled(piece: str, size: int) -> str:
    return piece * (size // len(piece.encode()))


def names(size: int, bytes_each: int) -> list[str]:
    return [f"k{number:07}" for number in range(size // bytes_each)]


def tokenizer_cases(model: Path) -> list[Case]:
    own = json.loads((model / "tokenizer.json").read_text())
    split = {"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated"}
    spelling = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
    pipeline = {
        **own,
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, spelling]},
    }

    def case(name: str, piece: str, added: Callable[[int], Any] = lambda _: []) -> Case:
        return Case(
            f"Tokenize {name}",
            "tokenize",
            lambda size: {
                "input": filled(piece, size) + "x",
                "tokenizer.json": {**pipeline, "added_tokens": added(size)},
            },
        )

    spaces = [{"content": " ", "rstrip": True}, {"content": "\n"}]
    return [
        case("prose", PROSE),
        case("one long word", "inter"),
        case("a run of spaces", " "),
        case("a run of combining marks", "\u0301\u0323"),
        case(
            "added tokens, 1,000 kinds for each 100 KB",
            "k0000999 k00000",
            lambda size: [{"content": name} for name in names(size, 100)],
        ),
        case("added tokens that swallow spaces", " \n", lambda _: spaces),
    ]


def chat(size: int, bytes_each: int) -> Files:
    turn = [{"role": role, "content": filled(PROSE, bytes_each)} for role in ("user", "assistant")]
    return {"input": json.dumps(turn * (size // bytes_each // 2))}


def reply(text: str, properties: list[str] | None = None) -> Files:
    schema = {"properties": {name: {"type": "string"} for name in properties or []}}
    return {"input": text, "tools.json": {"f": schema}}


def json_call(size: int) -> str:
    return json.dumps({"name": "f", "arguments": {"text": filled(PROSE, size)}})


def minimax_call(size: int) -> Files:
    keys = names(size, 50)
    elements = "".join(f"{MARK}<{key}>1{MARK}</{key}>" for key in keys)
    return reply(f'{MARK}<tool_call>{MARK}<invoke name="f">{elements}{MARK}</invoke>', keys)


CASES = [
    Case("Template, messages of 200 bytes", "template", lambda size: chat(size, 200)),
    Case("Template, two long messages", "template", lambda size: chat(size, size // 2)),
    Case(
        "Stop strings, 40 for each 100 KB",
        "stop",
        lambda size: {
            "input": filled("k00000", size),
            "stops.json": {"stop": [f"{name}!" for name in names(size, 2500)]},
        },
    ),
    Case(
        "A long stop string that nearly matches",
        "stop",
        lambda size: {"input": "a" * size, "stops.json": {"stop": ["a" * (size // 20) + "b"]}},
    ),
    Case("JSON, token ids", "json", lambda size: {"input": json.dumps([123] * (size // 5))}),
    Case(
        "JSON, one wide object",
        "json",
        lambda size: {"input": json.dumps(dict.fromkeys(names(size, 15), 1))},
    ),
    Case("Reasoning", "hermes", lambda size: reply(f"<think>{filled(PROSE, size)}</think>")),
    Case("A reply of spaces", "hermes", lambda size: reply(" " * size)),
    Case("Hermes, one long call", "hermes", lambda size: reply("<tool_call>" + json_call(size))),
    Case("Hermes, broken calls", "hermes", lambda size: reply(filled('<tool_call>{"a"', size))),
    Case("Llama 3, many calls", "llama3", lambda size: reply(filled(json_call(0) + "; ", size))),
    Case("Mistral, many calls", "mistral", lambda size: reply(filled("[TOOL_CALLS]f{}", size))),
    Case("MiniMax-M3, one wide call", "minimax", minimax_call),
]


def measure(program: Path, model: Path, case: Case, size: int) -> tuple[float, float]:
    """The least CPU seconds and bytes of several runs."""
    with tempfile.TemporaryDirectory() as folder:
        if case.kind == "template":
            for path in (*model.glob("tokenizer_config.json"), *model.glob("chat_template.*")):
                shutil.copy(path, folder)
        for name, content in case.files(size).items():
            Path(folder, name).write_text(content if name == "input" else json.dumps(content))
        runs = [subprocess.check_output([program, case.kind, folder]).split() for _ in range(RUNS)]
    return min(float(run[0]) for run in runs), min(float(run[1]) for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "bin" / "parser_bench")
    arguments = parser.parse_args()
    print("| Input | 100 KB: ms | MB | 1 MB: ms | MB |\n|---|--:|--:|--:|--:|")
    too_steep = []
    for case in tokenizer_cases(arguments.model) + CASES:
        usual, large = (
            measure(arguments.program, arguments.model, case, size)
            for size in (USUAL_BYTES, 10 * USUAL_BYTES)
        )
        cells = (f"{seconds * 1e3:.1f} | {size / 1e6:.1f}" for seconds, size in (usual, large))
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)
        growth = max(large[0] / max(usual[0], LEAST_SECONDS), large[1] / max(usual[1], LEAST_BYTES))
        if growth > MOST_GROWTH:
            too_steep.append(case.name)
    for name in too_steep:
        print(f"worse than linear: {name}", file=sys.stderr)
    return 1 if too_steep else 0


if __name__ == "__main__":
    sys.exit(main())
