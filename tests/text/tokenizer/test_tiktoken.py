"""Kimi's tiktoken file against tiktoken, with Qwen's ranks in place of its own."""

import base64
from types import SimpleNamespace

import pytest
import tiktoken

from support.latent import write_tiktoken
from support.packages import package_file
from text.tokenizer.hard_texts import hard_texts

BYTES = [bytes([byte]) for byte in range(256)]
SPECIAL = {0: ("[BOS]", True), 2: ("<|im_end|>", True), 22: ("<think>", False)}
# Kimi's rule, with the subtractions that it is written with.
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
WORD = r"[^\r\n\p{L}\p{N}]?%s(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
RULE = "|".join(
    [r"\p{Han}+", WORD % f"{UPPER}*{LOWER}+", WORD % f"{UPPER}+{LOWER}*"]
    + [r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
)


def like_tiktoken(folder, tokens):
    write_tiktoken(folder, tokens, SPECIAL)
    special = {
        SPECIAL.get(index, [f"<|reserved_token_{id}|>"])[0]: id
        for index, id in enumerate(range(len(tokens), len(tokens) + 256))
    }
    ranks = {token: rank for rank, token in enumerate(tokens)}
    theirs = tiktoken.Encoding("", pat_str=RULE, mergeable_ranks=ranks, special_tokens=special)
    return SimpleNamespace(
        encode=lambda text, **_: SimpleNamespace(ids=theirs.encode(text, allowed_special="all"))
    )


def test_hard_texts(tmp_path, open_probe):
    lines = package_file("qwen-agent==0.0.34", "qwen_agent/utils/qwen.tiktoken").read_text()
    tokens = [base64.b64decode(line.split()[0]) for line in lines.splitlines()]
    extra = ["<think>", "<|im_end|>", f"<|reserved_token_{len(tokens) + 255}|>", "〇々⺀", "ー。"]
    texts = [*hard_texts(1500, extra), "Ab" + "c" * 20_000]
    open_probe(tmp_path).assert_encodes_like(like_tiktoken(tmp_path, tokens), texts)


def test_of_two_ways_to_one_token_the_left_one_wins(tmp_path, open_probe):
    tokens = [*BYTES, b"bb", b"ba", b"ab", b"aba", b"bab", b"bbb", b"abb"]
    texts = [f"{number:b}".translate({48: "a", 49: "b"})[1:] for number in range(2, 1024)]
    open_probe(tmp_path).assert_encodes_like(like_tiktoken(tmp_path, tokens), texts)


def test_decoding_skips_what_the_settings_call_special(tmp_path, open_probe):
    write_tiktoken(tmp_path, BYTES, SPECIAL)
    ids = [256, 278, *"雪".encode(), 258]
    answers = open_probe(tmp_path).ask({"decode": ids, "skip": skip} for skip in (False, True))
    assert answers == ["[BOS]<think>雪<|im_end|>", "<think>雪"]


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("tiktoken.model", "YQ== 97", "YQ== 98", "line 98 of"),
        ("tiktoken.model", "YQ== 97", "Y!== 97", "line 98 of"),
        ("tiktoken.model", "YQ== 97", "Yg== 97", "twice"),
        ("tiktoken.model", "YQ== 97", "YWE= 97", "no token for the byte 97"),
        ("tokenizer_config.json", "TikTokenTokenizer", "Other", "does not name Kimi's class"),
    ],
)
def test_faulty_files(tmp_path, open_probe, file, old, new, words):
    write_tiktoken(tmp_path, BYTES, SPECIAL)
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new))
    assert words in open_probe(tmp_path).error()
