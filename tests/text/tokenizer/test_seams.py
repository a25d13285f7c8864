"""Random pipelines give the same ids in remembered chunks as for a whole text."""

import contextlib
import json
import os
import random
import sys
import unicodedata

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

from text.tokenizer.hard_texts import revisions

# So few that any rule meets every neighbourhood.
LETTERS = [*"aabbA1  \n.,▁雪。é\u0301?ж", "<s>"]
ATOMS = [*"ab1 ,雪.", r"\.", r"\n", r"\s", r"\S", r"\p{L}", r"\p{P}", r"\d", "[^a ]", r"[b\s]"]
REPEATS = ["", "", "", "", "+", "+", "*", "?", "+?", "*+", "?+", "{2}", "{1,3}", "{0,2}"]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
PIPELINES = int(os.environ.get("SAILFIN_TEST_PIPELINES", 400))


def draw_text(chance, longest, shortest=1):
    return "".join(chance.choices(LETTERS, k=chance.randint(shortest, longest)))


def draw_regex(chance, depth=2):
    def item():
        kind = chance.random()
        if kind < 0.03:
            return chance.choice(["^", "$", r"\z", r"\A", "(?<=a.)", "(?<! )"])
        if kind < 0.15 and depth:
            return f"({chance.choice(['?=', '?!'])}{draw_regex(chance, 0)})"
        if kind < 0.3 and depth:
            group = f"({chance.choice(['', '?:', '?i:', '?>'])}{draw_regex(chance, depth - 1)})"
            return group + chance.choice(["", "?"])
        return chance.choice(ATOMS) + chance.choice(REPEATS)

    lengths = chance.choices([1, 1, 2, 3], k=chance.randint(1, 3))
    return "|".join("".join(item() for _ in range(length)) for length in lengths)


def draw_pattern(chance):
    if chance.random() < 0.3:
        return draw_text(chance, 2)
    while True:
        # Oniguruma refuses to repeat a group that holds only an anchor.
        with contextlib.suppress(Exception):
            return Regex(draw_regex(chance))


def draw_normalizer(chance):
    simple = [norm.NFC(), norm.NFD(), norm.NFKC(), norm.Prepend("▁"), norm.Replace(" ", "▁")]
    replace = norm.Replace(draw_pattern(chance), draw_text(chance, 2, shortest=0))
    return chance.choice([*simple, replace, replace, replace])


def draw_pre_tokenizer(chance):
    def flag():
        return chance.random() < 0.5

    if flag():
        return pre.Split(draw_pattern(chance), chance.choice(BEHAVIORS), invert=flag())
    scheme = chance.choice(["always", "first", "never"])
    return chance.choice(
        [
            pre.ByteLevel(add_prefix_space=flag(), use_regex=flag()),
            pre.Metaspace(prepend_scheme=scheme, split=flag()),
            *(pre.Digits(flag()), pre.Punctuation(chance.choice(BEHAVIORS)), pre.WhitespaceSplit()),
        ]
    )


def draw_tokenizer(chance, trained):
    content = json.loads(trained)
    model = content["model"]
    for flag in ("fuse_unk", "byte_fallback", "ignore_merges"):
        model[flag] = chance.random() < 0.4
    # With few merges, some seams inside words are safe.
    share = chance.choice([0.1, 0.5, 1])
    model["merges"] = [merge for merge in model["merges"] if chance.random() < share]
    for byte in chance.choice(["ж".encode(), range(256)]):
        model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])
    tokenizer = Tokenizer.from_str(json.dumps(content))
    normalizers = [draw_normalizer(chance) for _ in range(chance.randint(0, 2))]
    tokenizer.normalizer = norm.Sequence(normalizers)
    steps = [draw_pre_tokenizer(chance) for _ in range(chance.randint(0, 3))]
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    content = json.loads(tokenizer.to_str())
    for text in sorted({draw_text(chance, 3, shortest=2) for _ in range(chance.randint(0, 2))}):
        names = ("single_word", "lstrip", "rstrip", "normalized")
        token = AddedToken(text, **{name: chance.random() < 0.5 for name in names})
        id_ = model["vocab"].get(text, len(model["vocab"]) + len(content["added_tokens"]))
        content["added_tokens"].append({"id": id_, **token.__getstate__()})
    return content


@pytest.fixture(scope="module")
def trained():
    """Its merges cross words, and it lacks "?" and "ж"."""
    chance = random.Random(0)
    texts = [draw_text(chance, 20).replace("?", "").replace("ж", "") for _ in range(300)]
    spell_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    texts += [word for text in texts for word, _ in spell_bytes(text)]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    trainer = trainers.BpeTrainer(vocab_size=400, special_tokens=["<unk>", "<s>"])
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()


def test_random_pipelines(trained, tmp_path, open_probe):
    probe = open_probe(tmp_path)
    were_cut = 0
    for seed in range(PIPELINES):
        chance = random.Random(seed)
        (tmp_path / "tokenizer.json").write_text(json.dumps(draw_tokenizer(chance, trained)))
        texts = revisions([draw_text(chance, 30) for _ in range(200)], count=10, seed=seed)
        plain = draw_text(chance, 600, shortest=600).replace("<s>", "")
        found = probe.assert_cache_changes_nothing([*texts, plain, plain + "a"])
        were_cut += found[-1] > len(plain) // 2
    assert were_cut > PIPELINES // 2


def test_unicode_composes_nothing_across_a_seam():
    """What the rule for the four normal forms takes for granted."""
    for code in range(sys.maxunicode):
        parts = unicodedata.decomposition(chr(code)).split()
        if len(parts) != 2 or parts[0].startswith("<"):
            continue
        first, second = (chr(int(part, 16)) for part in parts)
        assert unicodedata.category(first)[0] not in "PZC", hex(code)
        assert unicodedata.category(second)[0] == "M" or second > "\uffff", hex(code)
