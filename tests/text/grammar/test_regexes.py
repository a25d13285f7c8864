"""Regular expressions, judged by Python's `re`."""

import itertools
import json
import random
import re

import pytest

from support.grammars import Probe
from support.programs import real_model_folder

TEXTS = [
    "".join(letters) for size in range(5) for letters in itertools.product("ab 1", repeat=size)
]
ATOMS = ["a", "b", "ab", ".", r"\w", r"\s", r"\D", "[^a]", "[a-b1]", r"[\W\d]"]
ASSERTIONS = ["^", "$", r"\b", r"\A", r"\Z"]
REPEATS = ["", "", "", "?", "*", "+", "{2}", "{1,3}", "{2,}", "*?"]


def random_pattern(rng, depth):
    def part():
        kind = rng.random()
        if kind < 0.12:
            return rng.choice(ASSERTIONS)
        if depth == 0 or kind < 0.65:
            return rng.choice(ATOMS) + rng.choice(REPEATS)
        if kind < 0.75:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth - 1)})"
        return f"({rng.choice(['', '?:'])}{random_pattern(rng, depth - 1)}){rng.choice(REPEATS)}"

    ways = ["".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2))]
    return "|".join(ways)


@pytest.mark.parametrize("seed", range(2))
def test_random_patterns_match_and_search_as_in_python(probe, seed):
    rng = random.Random(seed)
    for _ in range(200):
        pattern = random_pattern(rng, 2)
        compiled = re.compile(pattern)
        whole = probe.ask("regex", pattern, check=TEXTS)
        due = [bool(compiled.fullmatch(text)) for text in TEXTS]
        if "error" in whole:
            assert ("no reply can match" in whole["error"], any(due)) == (True, False), pattern
        else:
            assert whole["admits"] == due, pattern
        found = probe.ask("schema", {"pattern": pattern}, check=list(map(json.dumps, TEXTS)))
        assert found["admits"] == [bool(compiled.search(text)) for text in TEXTS], pattern


@pytest.mark.parametrize(
    "pattern",
    [r"\W{3}", r"\S\s\D", r"[^\w\s]{2}", r"(?i)[a-cé]ß[^k]", ".{3}", r"[]a]\x41\u00e9\U0001F980"],
)
def test_replies_beyond_ascii_match_in_python(probe, pattern):
    for text in probe.ask("regex", pattern, samples=300)["samples"]:
        assert re.fullmatch(pattern, text)


@pytest.mark.parametrize(
    ("pattern", "admitted", "banned"),
    [
        (r"\Aab\Z", ["ab"], ["AabZ"]),
        ("[[:alpha:]]{3}", ["abC"], ["p]]]", "ab1"]),
        (r"\p{Lu}\p{Script=Greek}\P{Letter}", ["Éλ1"], ["éλ1", "Éa1", "Éλa"]),
        (r"\ud83e\udd80\u{1F980}\cJ\0", ["🦀🦀\n\0"], []),
        (r"(?<year>\d{4})-(?P<m>\d\d)", ["2024-05"], []),
        ("a{,2}b{x}", ["b{x}", "aab{x}"], ["aaab{x}"]),
        (r"[^][\s\S](?s:.).", ["\n\ufeff\na"], ["aaa\n"]),
        ("(?i:a)a", ["Aa"], ["AA"]),
        ("a{1000000000}|b", ["b"], ["a"]),
    ],
)
def test_other_dialects(probe, pattern, admitted, banned):
    probe.assert_sorts("regex", pattern, admitted, banned)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\h", r"the escape \h"),
        (r"(a)\1", "backreferences"),
        ("(?<=a)b", "lookbehind"),
        ("(?m)^a", "flag 'm'"),
        ("a++", "possessive"),
        ("(?>a)", "kind of group"),
        (r"\p{Banana}", "property"),
        ("[[:banana:]]", "banana"),
        ("[b-a]", "out of order"),
        ("ab(c", ") is missing (column 5)"),
        ("*", "nothing that it could repeat"),
        ("(" * 100_000, "nests too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_understood_is_refused(probe, pattern, message):
    assert message in probe.error("regex", pattern)


def test_each_token_of_a_real_vocabulary_is_judged_as_in_python():
    """Most tokens are allowed from a table, by their length."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(real_model_folder() / "tokenizer.json"))
    texts = {id: tokenizer.decode([id]) for id in range(20, tokenizer.get_vocab_size(), 7)}
    texts = {id: text for id, text in texts.items() if "\ufffd" not in text}
    with Probe(real_model_folder()) as real:
        for pattern in [r"[^\r]{1,5}", r"[^\r]{0,40}", r"[^\r]{3}[a-m]*", r"[^e]*"]:
            answer = real.ask("regex", pattern, check=[[id] for id in texts])
            assert answer["admits"] == [bool(re.fullmatch(pattern, t)) for t in texts.values()]
