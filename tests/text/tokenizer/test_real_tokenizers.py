"""The tokenizers of real models, against `tokenizers`."""

import json
import random
import re
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer

from support import harmony
from support.packages import package_file
from support.programs import ROOT
from support.templates import LLAMA_CPP
from text.tokenizer import real_tokenizers
from text.tokenizer.hard_texts import hard_texts

NAMES = ["smollm2", "llama_2", "llama_3", "qwen", "qwen3_5", "mistral"]
# A plain run has the tests of these two against their makers' ids.
NAMES += [pytest.param(name, marks=pytest.mark.full_matrix) for name in ("gemma_4", "gpt_oss")]
RUNS = ["a", " ", "\n", " \n", "7", "!", "ab ", "雪", "🦀", "\u0323\u0307", "<|im_", "'s"]


@pytest.fixture(scope="module", params=NAMES)
def real(request, tmp_path_factory, open_probe):
    path = tmp_path_factory.mktemp(request.param) / "tokenizer.json"
    getattr(real_tokenizers, request.param)().save(str(path), pretty=False)
    reference = Tokenizer.from_file(str(path))
    added = [token.content for token in reference.get_added_tokens_decoder().values()][:6]
    return SimpleNamespace(
        probe=open_probe(path.parent),
        path=path,
        reference=reference,
        texts=hard_texts(1500, extra=added + [token[:-1] for token in added]),
        has_byte_fallback=reference.model.byte_fallback,
    )


def encode(real, text):
    return real.reference.encode(text).ids


def test_hard_texts(real):
    real.probe.assert_encodes_like(real.reference, real.texts)
    real.probe.assert_encodes_like(real.reference, real.texts[:200], special=True)


def test_saved_by_tokenizers_1(real, open_probe, tmp_path):
    open_probe(tmp_path).assert_reads_format_2(real.path, real.texts[:600])


def test_prose_and_code(real):
    files = [ROOT / "LICENSE", *sorted((ROOT / "src" / "core").iterdir())]
    real.probe.assert_encodes_like(real.reference, [file.read_text() for file in files])


def test_only_what_is_new_in_a_text_is_encoded(real):
    """With no added token in it, and also where no word ends at a space."""
    chance = random.Random(0)
    clauses = ("".join(chance.choices("雪日本語の文很好", k=12)) for _ in range(3000))
    code = "".join(file.read_text() for file in sorted((ROOT / "src" / "core").iterdir()))
    texts = []
    for text in (code, "，".join(clauses)):
        middle = len(text) // 2
        texts += [text[:-300], text, text[:middle] + "new" + text[middle:], text[777:]]
    ours, found = real.probe.encode_with_cache(texts, chunk_bytes=1024)
    assert ours == [encode(real, text) for text in texts]
    new = [len(text.encode()) - count for text, count in zip(texts, found, strict=True)]
    assert min(new[::4]) > 40_000
    assert max(new[1:4] + new[5:]) < 12_000


def test_every_old_character(real):
    """Characters that Unicode added lately depend on the version of each side's tables."""
    characters = [chr(code) for code in range(0x20000)]
    known = [c for c in characters if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")]
    sample = [c for c in known if not "\u3400" <= c <= "\ud7a3" or ord(c) % 50 == 0]
    texts = ["".join(f"a{c} {c}1" for c in sample[i : i + 20]) for i in range(0, len(sample), 20)]
    real.probe.assert_encodes_like(real.reference, texts)


def test_long_runs(real):
    real.probe.assert_encodes_like(real.reference, [run * 3000 + "x" for run in RUNS])


def test_very_long_runs_take_no_quadratic_time(real):
    """Each takes a fraction of a second, and would take minutes in quadratic time."""
    texts = ["|" + run * (400_000 // len(run.encode())) + "x" for run in RUNS]
    ours = real.probe.ask(({"encode": text, "special": False} for text in texts), timeout=60)
    decoded = real.probe.ask({"decode": ids, "skip": False} for ids in ours)
    assert [len(text) for text in decoded] == [len(text) for text in texts]


def test_decoding(real):
    real.probe.assert_decodes_like(real.reference, [encode(real, text) for text in real.texts])


def test_decoding_every_token_in_random_order(real):
    ids = list(range(real.reference.get_vocab_size()))
    if real.has_byte_fallback:
        # See test_a_stray_byte_spoils_only_itself.
        ids = [i for i in ids if not re.fullmatch("<0x[89A-F].>", real.reference.id_to_token(i))]
    random.Random(0).shuffle(ids)
    real.probe.assert_decodes_like(real.reference, [ids[i::1000] for i in range(1000)])


def test_a_stray_byte_spoils_only_itself(real):
    """With byte fallback `tokenizers` replaces the whole run of bytes, which no stream can do."""
    whole = encode(real, "a\U0010fffd\U0010fffd")
    (text,) = real.probe.ask([{"decode": whole[:-1], "skip": True}])
    assert text == "a\U0010fffd" + "\ufffd" * (3 if real.has_byte_fallback else 1)


def test_a_stream_sends_whole_characters_as_soon_as_it_can(real):
    sequences = [encode(real, text) for text in real.texts[:400] if "\ufffd" not in text]
    streams = real.probe.ask({"stream": ids, "prompt": [], "skip": False} for ids in sequences)
    for ids, pieces in zip(sequences, streams, strict=True):
        assert pieces[-1] == "" and "\ufffd" not in "".join(pieces)
        for count in range(len(ids) + 1):
            expected = real.reference.decode(ids[:count], skip_special_tokens=False)
            sent = "".join(pieces[:count])
            if expected.endswith("\ufffd"):
                assert sent.startswith(expected.rstrip("\ufffd")), (ids, count)
            else:
                assert sent == expected, (ids, count)


def test_a_stream_continues_its_prompt(real):
    ids = encode(real, "One two  three 🦀\U0010fffd four")
    cuts = range(len(ids) + 1)
    whole, *rests = real.probe.ask(
        {"stream": ids[c:], "prompt": ids[:c], "skip": True} for c in cuts
    )
    assert "".join(whole) == real.reference.decode(ids)
    assert rests == [whole[cut:] for cut in cuts[1:]]


def test_token_bytes_join_to_the_text(real):
    ids = encode(real, "Force 雪 café 🦀")
    parts = real.probe.ask({"bytes": token} for token in ids)
    assert b"".join(map(bytes, parts)).endswith("Force 雪 café 🦀".encode())


def test_an_id_that_the_tokenizer_lacks_decodes_to_nothing(real):
    lacking = [real.reference.get_vocab_size(), 2**31 - 1, -1]
    ids = encode(real, "a 🦀 b")
    mixed = [token for known in ids for token in (*lacking, known)]
    requests = [{"decode": mixed, "skip": False}, *({"bytes": token} for token in lacking)]
    assert real.probe.ask(requests) == [real.reference.decode(ids, False), [], [], []]


def assert_as_transformers(probe, folder, config, settings, texts):
    from transformers import AutoTokenizer

    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    probe.assert_encodes_like(reference, texts, special=True)
    probe.assert_decodes_like(reference, [reference.encode(text).ids for text in texts])


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("llama", {"legacy": True}),
        ("llama", {"add_prefix_space": False}),
        ("llama", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        ("llama", {"tokenizer_class": None}),
        ("mistral", {}),
    ],
    ids=str,
)
def test_llamas_class_rebuilds_the_steps(open_probe, tmp_path, family, settings):
    real_tokenizers.llama_2().save(str(tmp_path / "tokenizer.json"))
    settings = {"tokenizer_class": "LlamaTokenizer"} | settings
    texts = [*hard_texts(100, extra=["<s>", "</s>"]), "<s>[INST] Hi [/INST]</s>\n<|user|>", " a"]
    assert_as_transformers(open_probe(tmp_path), tmp_path, {"model_type": family}, settings, texts)


def test_fix_mistral_regex(open_probe, tmp_path):
    real_tokenizers.llama_3().save(str(tmp_path / "tokenizer.json"), pretty=False)
    config = {"model_type": "mistral", "transformers_version": "4.43.0"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "fix_mistral_regex": True}
    texts = [*hard_texts(200), "'The' camelCase 12345"]
    assert_as_transformers(open_probe(tmp_path), tmp_path, config, settings, texts)


def ids_of(probe, texts):
    return probe.ask({"encode": text, "special": False} for text in texts)


def test_gemma_4_gives_the_ids_that_were_recorded_from_its_release(open_probe, tmp_path):
    texts, ids = (
        package_file(LLAMA_CPP, f"{real_tokenizers.GEMMA_4_VOCABULARY}.{kind}").read_text()
        for kind in ("inp", "out")
    )
    reference = real_tokenizers.gemma_4()
    reference.save(str(tmp_path / "tokenizer.json"), pretty=False)
    probe = open_probe(tmp_path)
    wanted = [[int(word) for word in line.split()] for line in ids.splitlines()]
    assert ids_of(probe, texts.split("\n__ggml_vocab_test__\n")) == wanted
    probe.assert_encodes_like(reference, hard_texts(300, extra=['<|"|>', "<|turn>"]))


def test_gpt_oss_gives_the_ids_of_openais_library(open_probe, tmp_path):
    real_tokenizers.gpt_oss().save(str(tmp_path / "tokenizer.json"), pretty=False)
    texts = hard_texts(500, extra=["<|start|>", "<|channel|>", "<|call"])
    wanted = [harmony.encoding().encode(text, allowed_special="all") for text in texts]
    assert ids_of(open_probe(tmp_path), texts) == wanted


def test_smollm3_gives_the_ids_of_transformers(open_probe):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    folder = snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=["token*", "special*"])
    reference = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    texts = hard_texts(300, extra=["<think>", "<tool_call>", "<|im_end|>"])
    open_probe(Path(folder)).assert_encodes_like(reference, texts, special=True)
