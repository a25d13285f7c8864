"""WordPiece, Unigram and their steps, against `tokenizers` and transformers."""

import base64
import json
import random
import shutil
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer, models, normalizers
from transformers import AutoTokenizer

from support.embedders import MINILM, MULTILINGUAL, edit_json
from text.tokenizer.hard_texts import hard_texts

CASED = "google-bert/bert-base-cased"
ROBERTA = "FacebookAI/roberta-base"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
TEXTS = hard_texts(1500, ["[SEP]", "[MASK]", "<mask>", "</s>", "<unk>", "##", "a" * 101, "!" * 9])
# Those that Unicode 3.2 had. The tables of `tokenizers` are older than the system's.
OLD = [
    character
    for character in map(chr, range(0x30000))
    if unicodedata.ucd_3_2_0.category(character) == unicodedata.category(character) != "Cn"
    and unicodedata.category(character) != "Cs"
]
EVERY_CHARACTER = [" ".join(f"a{c}" for c in OLD[i : i + 50]) for i in range(0, len(OLD), 50)]


def files_of(name):
    patterns = ["token*.json", "special*.json", "config.json"]
    return Path(snapshot_download(name, allow_patterns=patterns))


def reference_of(folder):
    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    reference.no_truncation()
    reference.no_padding()
    return reference


@pytest.mark.parametrize("name", [MINILM, CASED, MULTILINGUAL, XLM_ROBERTA, ROBERTA])
def test_a_real_tokenizer_gives_the_ids_of_transformers(open_probe, name):
    folder = files_of(name)
    reference, probe = reference_of(folder), open_probe(folder)
    texts = TEXTS + (EVERY_CHARACTER if name in (MINILM, MULTILINGUAL) else [])
    wanted = reference.encode_batch(texts)
    pairs = list(zip(TEXTS[:100], TEXTS[-100:], strict=True))
    decoded = [] if name == ROBERTA else wanted[: len(TEXTS)]
    answers = probe.ask(
        [
            *({"encode": text, "special": True} for text in texts),
            *({"pair": pair} for pair in pairs),
            *({"decode": one.ids, "skip": False} for one in decoded),
        ]
    )
    expected = [
        *(one.ids for one in wanted),
        *([one.ids, one.type_ids] for one in reference.encode_batch(pairs)),
        *(reference.decode(one.ids, skip_special_tokens=False) for one in decoded),
    ]
    for ours, theirs, asked in zip(answers, expected, texts + pairs + TEXTS, strict=False):
        assert ours == theirs, ascii(asked)


@pytest.mark.parametrize(
    "settings",
    [
        {"do_lower_case": False},
        {"strip_accents": False, "tokenize_chinese_chars": False},
        {"do_lower_case": False, "strip_accents": True},
    ],
)
def test_berts_settings_win_over_the_file(open_probe, tmp_path, settings):
    shutil.copytree(
        files_of(MINILM), tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["model.safetensors"]
    )
    edit_json(tmp_path / "tokenizer_config.json", **settings)
    open_probe(tmp_path).assert_encodes_like(reference_of(tmp_path), TEXTS[:500])


def small_unigram(byte_fallback=False, unk_id=0):
    """Its scores tie often, and a third of the texts' characters are unknown to it."""
    chance = random.Random(0)
    pieces = {text[i : i + size] for text in TEXTS[:400] for i in range(6) for size in (1, 2, 3)}
    known = [(piece, -chance.randint(1, 4)) for piece in sorted(pieces - {""})]
    bytes_ = [(f"<0x{byte:02X}>", 0) for byte in range(0xF0)]
    vocabulary = [("<unk>", 0), *chance.sample(known, len(known) * 2 // 3), *bytes_]
    return Tokenizer(models.Unigram(vocabulary, unk_id, byte_fallback))


@pytest.mark.parametrize(
    ("byte_fallback", "normalizer"),
    [
        (False, None),
        (True, None),
        (True, normalizers.Lowercase()),
        (True, normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()])),
        (True, normalizers.Strip(left=False)),
        (True, normalizers.Strip(right=False)),
        (True, normalizers.BertNormalizer(clean_text=False, lowercase=False)),
    ],
)
def test_unigram_and_the_normalizers(open_probe, tmp_path, byte_fallback, normalizer):
    tokenizer = small_unigram(byte_fallback)
    tokenizer.normalizer = normalizer
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    open_probe(tmp_path).assert_encodes_like(tokenizer, TEXTS)


def test_a_character_is_an_error_without_an_unknown_token(open_probe, tmp_path):
    small_unigram(unk_id=None).save(str(tmp_path / "tokenizer.json"))
    assert "no unk_id" in open_probe(tmp_path).error([{"encode": "䶮", "special": False}])


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL])
def test_a_long_word_takes_linear_time(open_probe, name):
    requests = [{"encode": part * 500_000, "special": False} for part in ("ab", "\u0301", "🇳")]
    assert open_probe(files_of(name)).ask(requests, timeout=30)[0]


@pytest.mark.parametrize(
    ("blob", "complaint"),
    [
        ("!", "not base64"),
        ("", "do not hold a trie"),
        (base64.b64encode(b"\x08\0\0\0abcd").decode(), "trie of 8"),
    ],
)
def test_a_damaged_character_map_is_named(open_probe, tmp_path, blob, complaint):
    content = json.loads(small_unigram().to_str())
    content["normalizer"] = {"type": "Precompiled", "precompiled_charsmap": blob}
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    error = open_probe(tmp_path).error()
    assert "normalizer.precompiled_charsmap" in error and complaint in error
