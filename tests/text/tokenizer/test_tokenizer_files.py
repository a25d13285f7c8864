"""Each supported part of tokenizer.json against `tokenizers`, and errors for the rest."""

import itertools
import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from text.tokenizer.hard_texts import hard_texts

TEXTS = hard_texts(300)
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
SCHEMES = ["always", "first", "never"]
FLAGS = [False, True]


@pytest.fixture(scope="module")
def trained():
    """Its merges cross words, so a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=["<unk>", "<s>", "</s>"])
    spell_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    spelled = [word for text in TEXTS for word, _ in spell_bytes(text)]
    marked = [text.replace(" ", "▁") for text in TEXTS]
    decomposed = [norm.NFKD().normalize_str(text) for text in TEXTS]
    tokenizer.train_from_iterator(TEXTS + spelled + marked + decomposed, trainer)
    return tokenizer.to_str()


@pytest.fixture
def tokenizer(trained):
    return Tokenizer.from_str(trained)


@pytest.fixture
def saved(tmp_path, open_probe):
    """Sailfin's reading of a tokenizer, or of its JSON."""

    def save(content):
        text = content.to_str() if isinstance(content, Tokenizer) else json.dumps(content)
        (tmp_path / "tokenizer.json").write_text(text)
        return open_probe(tmp_path)

    return save


@pytest.mark.parametrize(
    "normalizer",
    [
        *(norm.NFC(), norm.NFD(), norm.NFKC(), norm.NFKD(), norm.Prepend("▁")),
        *(norm.Replace(" ", "▁"), norm.Replace(Regex(r"\s+"), ""), norm.Replace(Regex("a*"), "-")),
        norm.Sequence([norm.Replace("a", ""), norm.Sequence([norm.Prepend("x"), norm.NFC()])]),
    ],
    ids=str,
)
def test_normalizers(tokenizer, saved, normalizer):
    tokenizer.normalizer = normalizer
    saved(tokenizer).assert_encodes_like(tokenizer, TEXTS)


@pytest.mark.parametrize(
    "pre_tokenizer",
    [
        *(pre.Digits(individual) for individual in FLAGS),
        *(pre.ByteLevel(add_prefix_space=a, use_regex=b) for a in FLAGS for b in FLAGS),
        *(pre.Metaspace(prepend_scheme=a, split=b) for a in SCHEMES for b in FLAGS),
        *(pre.Split(" ", behavior, invert) for behavior in BEHAVIORS for invert in FLAGS),
        *(pre.Split(Regex(r"\p{L}*"), behavior) for behavior in BEHAVIORS),
        pre.Split(Regex(r"[\p{Han}\u3040-\u30ff]+|^.|\s$|\d{2}|[\p{Lu}\p{M}]+"), "isolated"),
        *(pre.Punctuation(), pre.Punctuation("contiguous"), pre.WhitespaceSplit()),
        pre.Sequence([pre.Digits(), pre.Metaspace(prepend_scheme="first")]),
    ],
    ids=str,
)
def test_pre_tokenizers(tokenizer, saved, pre_tokenizer):
    tokenizer.pre_tokenizer = pre_tokenizer
    saved(tokenizer).assert_encodes_like(tokenizer, TEXTS + ["a<s> b<s>c", "<s>a"])


@pytest.mark.parametrize("unk_token", ["<unk>", None])
@pytest.mark.parametrize("flag", ["fuse_unk", "byte_fallback", "ignore_merges", None])
def test_model_options(trained, saved, unk_token, flag):
    content = json.loads(trained)
    model = content["model"]
    # Byte tokens for é and ж, but not for 䶮.
    for byte in "éж䶮".encode()[:-1]:
        model["vocab"].setdefault(f"<0x{byte:02X}>", len(model["vocab"]))
    model.update({"unk_token": unk_token, "merges": model["merges"][::2]})
    if flag:
        model[flag] = True
    texts = hard_texts(300, extra=["ж", "䶮", "䶮䶮"])
    saved(content).assert_encodes_like(Tokenizer.from_str(json.dumps(content)), texts)


@pytest.mark.parametrize("flags", list(itertools.product(FLAGS, repeat=4)), ids=str)
def test_added_tokens(tokenizer, saved, flags):
    options = dict(zip(["single_word", "lstrip", "rstrip", "normalized"], flags, strict=True))
    contents = ["<x>", "<x><y>", "x><", "ab", "two words", "ﬁn", "雪"]
    tokenizer.normalizer = norm.NFKC()
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme="first")
    tokenizer.add_tokens([AddedToken(content, **options) for content in contents])
    tokenizer.add_special_tokens([AddedToken("<z>", **options)])
    texts = hard_texts(400, extra=[*contents, "<z>", "<s>", "fin"])
    probe = saved(tokenizer)
    probe.assert_encodes_like(tokenizer, texts)
    probe.assert_decodes_like(tokenizer, [tokenizer.encode(text).ids for text in texts])


def test_post_processor(tokenizer, saved):
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> <s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    for special in FLAGS:
        saved(tokenizer).assert_encodes_like(tokenizer, ["", "Hello", "<s>"], special)


@pytest.mark.parametrize(
    "decoder",
    [
        *(None, decoders.ByteLevel(), decoders.Fuse(), decoders.Replace("▁", " ")),
        *(decoders.Metaspace(prepend_scheme=scheme) for scheme in SCHEMES),
        decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse(), decoders.Strip(" ", 2)]),
    ],
    ids=str,
)
def test_decoders(tokenizer, saved, decoder):
    tokenizer.decoder = decoder
    chance = random.Random(0)
    ids = [*range(tokenizer.get_vocab_size()), *[1, tokenizer.token_to_id("▁")] * 500]
    sequences = [chance.choices(ids, k=chance.randint(0, 8)) for _ in range(500)]
    saved(tokenizer).assert_decodes_like(tokenizer, sequences)


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": {"eos_token": "</s>", "additional_special_tokens": ["<a>"]}},
        {"tokenizer_config.json": {"eos_token": "<b>", "bos_token": "<a>"}},
        {
            "tokenizer_config.json": {"eos_token": "<s>"},
            "special_tokens_map.json": {"eos_token": {"content": "<b>", "lstrip": True}},
        },
        {
            "tokenizer_config.json": {
                "eos_token": "<b>",
                "added_tokens_decoder": {
                    "3001": {"content": "<b>", "special": True, "rstrip": True},
                    "3000": {"content": "<a>", "special": False},
                },
            }
        },
    ],
)
def test_tokens_from_the_config_files_match_transformers(tokenizer, saved, tmp_path, files):
    from transformers import PreTrainedTokenizerFast

    probe = saved(tokenizer)
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    reference = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    text = "a <a> b <b> c</s>"
    assert probe.ask([{"eos": None}]) == [[reference.eos_token_id]]
    probe.assert_encodes_like(reference.backend_tokenizer, [text])
    probe.assert_decodes_like(reference.backend_tokenizer, [reference.encode(text)])


def split_on(regex):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}


def fancy(regex):
    return {"pattern": regex, "syntax": "fancy_regex"}


def marks(prepend, whitespace):
    step = {"type": "Metaspace", "replacement": "▁", "prepend": prepend}
    return {"piece_normalizer": step | {"whitespace_match": whitespace}}


@pytest.mark.parametrize(
    "steps",
    [
        *(marks(a, b) for a in SCHEMES for b in ("only_space", "any_unicode")),
        {"piece_normalizer": {"type": "PrefixSpace"}, "byte_level": True},
        {"pre_tokenizer": split_on(fancy(r"^\p{L}|.$|\d{1,2}+|\s{2,}?")), "byte_level": True},
        {"pre_tokenizer": split_on({"pattern": r"^\p{L}|.$", "syntax": "oniguruma"})},
        {"pre_tokenizer": {"type": "Split", "pattern": {"String": "a"}}},
    ],
    ids=str,
)
def test_format_2(tokenizer, tmp_path, open_probe, steps):
    is_byte_level = steps.get("byte_level", False)
    if is_byte_level:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"special_tokens": ["<s>"], "initial_alphabet": pre.ByteLevel.alphabet()}
        tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=2000, **options))
        tokenizer.pre_tokenizer = None
    content = json.loads(tokenizer.to_str())
    vocabulary = content["model"]["vocab"]
    content["model"]["byte_level"] = is_byte_level
    added = content["added_tokens"]
    added.append({**added[0], "id": len(vocabulary), "content": "<é>", "special": False})
    for token in added:
        token["control"] = False
    content |= {"version": "2.0", **steps}
    content.pop("byte_level", None)
    source = tmp_path / "source.json"
    source.write_text(json.dumps(content))
    open_probe(tmp_path).assert_reads_format_2(source, [*TEXTS, "a<s> b<é>c\nd\n", "<s>a", " \t"])


def test_format_2_may_name_the_end_of_a_text(trained, saved):
    content = json.loads(trained) | {"version": "2.0", "role_to_token": {"eos_token": "</s>"}}
    assert saved(content).ask([{"eos": None}]) == [[2]]


def test_special_tokens_cannot_be_split(tokenizer, saved, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text('{"split_special_tokens": true}')
    assert "tokenizer_config.json: split_special_tokens is not" in saved(tokenizer).error()


LONG_FRAME = {
    "type": "TemplateProcessing",
    "single": [{"Sequence": {}}] + [{"SpecialToken": {"id": "<s>"}}] * 40,
    "special_tokens": {"<s>": {"ids": [1] * 40}},
}


@pytest.mark.parametrize(
    ("place", "value", "complaint"),
    [
        ("version", "3.0", 'version is "3.0", which is not supported'),
        ("pre_tokenizer", split_on(fancy("[a-z--b]")), "-- inside a character class"),
        ("pre_tokenizer", split_on(fancy(r"\<a")), r"\< is not supported"),
        ("model", None, "model is null, but it must be an object"),
        ("model.type", "WordLevel", 'model.type is "WordLevel", which is not supported'),
        ("model.dropout", 0.1, "model.dropout makes tokens random"),
        ("model.end_of_word_suffix", "</w>", "model.end_of_word_suffix is not supported"),
        ("model.vocab.a", -1, "model.vocab.a is -1, but it must be an integer from 0"),
        ("model.vocab.a", 2**31, "model.vocab.a is 2147483648, but it must be an integer"),
        ("model.merges", [["a", "b"], "a"], "model.merges[1] must hold two tokens"),
        ("model.merges", [["a", "䶮"]], 'model.merges[0] needs the token "䶮"'),
        ("added_tokens", [{"id": 1}], "added_tokens[0].content is missing"),
        ("normalizer", {"type": "Nmt"}, 'normalizer.type is "Nmt"'),
        ("pre_tokenizer", split_on("("), "pre_tokenizer.pattern cannot be used"),
        ("pre_tokenizer", split_on(r"\h"), r"\h is not supported"),
        ("pre_tokenizer", split_on("[a&&b]"), "&& inside a character class"),
        ("pre_tokenizer", split_on(r"\u1}\C"), r"\u needs four hexadecimal digits"),
        ("post_processor", LONG_FRAME, "post_processor.single may add at most 1024 tokens"),
        ("post_processor", {"type": "Other"}, 'post_processor.type is "Other"'),
        ("decoder", {"type": "CTC"}, 'decoder.type is "CTC"'),
    ],
)
def test_a_bad_field_is_named(trained, saved, place, value, complaint):
    content = parent = json.loads(trained)
    *parents, key = place.split(".")
    for name in parents:
        parent = parent[name]
    parent[key] = value
    error = saved(content).error()
    assert "tokenizer.json" in error and complaint in error


def test_a_missing_or_truncated_file_is_named(trained, tmp_path, open_probe):
    assert "tokenizer.json: No such file" in open_probe(tmp_path).error()
    (tmp_path / "tokenizer.json").write_text(trained[:1000])
    assert "tokenizer.json is not valid JSON" in open_probe(tmp_path).error()


@pytest.mark.parametrize("raw", [b"a\xff", b"\xf0\x9f\xa6", b"\xc0\x80", b"\xed\xa0\x80"])
def test_text_that_is_not_utf8_is_refused(tokenizer, saved, raw):
    assert "not valid UTF-8" in saved(tokenizer).error([{"encode_bytes": list(raw)}])


def test_a_regex_that_backtracks_without_end_fails_the_request(trained, saved):
    probe = saved({**json.loads(trained), "pre_tokenizer": split_on("(?:a+)+[bc]")})
    assert "cannot split this text" in probe.error([{"encode": "a" * 100, "special": False}])


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
SPELLING = {"type": "ByteLevel", "use_regex": False}


@pytest.mark.parametrize(
    "section",
    [
        {"normalizer": {"type": "Sequence", "normalizers": [DOUBLING] * 40}},
        {"normalizer": {**DOUBLING, "content": "a" * 100_000}},
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [SPELLING] * 40}},
        {"decoder": {"type": "Sequence", "decoders": [DOUBLING] * 40}},
    ],
)
def test_steps_cannot_multiply_a_text(trained, saved, section):
    probe = saved({**json.loads(trained), **section})
    assert "32 times as long" in probe.error([{"encode": "aé" * 100_000, "special": False}])


def test_the_character_that_grows_most_is_within_the_limit(tokenizer, saved):
    tokenizer.normalizer = norm.Sequence([norm.NFKD(), norm.Replace(" ", "▁")])
    saved(tokenizer).assert_encodes_like(tokenizer, ["\ufdfa" * 1000])


def test_an_added_token_has_a_longest_length(tokenizer, saved):
    tokenizer.add_tokens(["a" * 1024])
    saved(tokenizer).assert_encodes_like(tokenizer, ["a" * 1030])
    tokenizer.add_tokens(["a" * 1025])
    assert "has 1025 bytes, but may have at most 1024" in saved(tokenizer).error()
