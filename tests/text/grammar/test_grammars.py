"""EBNF, Lark and structural tags. Random grammars are judged by Lark's own Earley parser."""

import itertools
import json
import random

import lark
import pytest

TEXTS = ["".join(letters) for size in range(6) for letters in itertools.product("ab", repeat=size)]


def random_rules(rng):
    """Most are recursive on the left, ambiguous, or have a rule that may be empty."""

    def part():
        return rng.choice(['"a"', '"b"', "x", "y", "z", "x"]) + rng.choice(["", "", "", "?", "*"])

    def way():
        return " ".join(part() for _ in range(rng.randint(1, 3)))

    return {name: " | ".join(way() for _ in range(rng.randint(1, 3))) for name in "xyz"}


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.LarkError:
        return False
    return True


def test_random_grammars_admit_what_lark_parses(probe):
    rng = random.Random(0)
    admitted = 0
    for _ in range(80):
        rules = random_rules(rng)
        as_lark = "start: x\n" + "".join(f"{name}: {body}\n" for name, body in rules.items())
        as_ebnf = as_lark.replace("start", "root").replace(":", " ::=")
        parser = lark.Lark(as_lark, ambiguity="forest")
        due = [parses(parser, text) for text in TEXTS]
        admitted += sum(due)
        for source in (as_lark, as_ebnf):
            answer = probe.ask("grammar", source, check=TEXTS)
            assert answer.get("admits", [False] * len(TEXTS)) == due, (source, answer)
    assert admitted > 1000


LARK = r"""
%import common (WS, SIGNED_NUMBER, ESCAPED_STRING)
%import common.CNAME -> NAME
%ignore WS
?start: pair ("," pair)~0..2  // A comment
pair.2: NAME "=" value -> assignment
value: SIGNED_NUMBER | ESCAPED_STRING
     | "yes"i | "α".."γ" | ["[" /x+/i "]"]
"""


def test_larks_notation_means_what_it_does_to_lark(probe):
    texts = ["a=1", 'a = "x\\"y" ,b=-.5e3 ', "a=YES", "a=β", "a=[ xX ]", "a=", "a=1,a=1,a=1,a=1"]
    texts += ["a b=1", "a=1 2", "a=δ", "a=[x x]", "1=1"]
    due = [parses(lark.Lark(LARK), text) for text in texts]
    assert due.count(True) == 6
    assert probe.ask("grammar", LARK, check=texts)["admits"] == due


CALLS = """start: call* tail
tail: TEXT
head[lazy]: TEXT "<f>"
call: head %json {"type": "integer"} "</f>"
TEXT: /(.|\\n)*/"""
A, B = ord("a"), ord("b")


@pytest.mark.parametrize(
    ("source", "admitted", "banned"),
    [
        ('root ::= [^a-c\\]] "\\x41\\n" ( "é" | "" ){1,2} # c\n', ["dA\n", "雪A\néé"], ["]A\n"]),
        ('root ::= a\n  b\na ::= "a" |\n "c"\nb ::= . (="x")', ["ab", "c\n"], ["a", "abx"]),
        ('root ::= "<" n ">"\nn[lazy, capture="n"] ::= [a-z]+', ["<a>"], ["<ab>"]),
        ('root ::= n "."\nn[max_chars=2] ::= [^.]*', ["é雪."], ["abc."]),
        ('root ::= n "."\nn[max_tokens=2] ::= [a-z]*', ["ababcdefgh.", "."], ["xyz."]),
        (r'root ::= Regex("a\\d.", flags="i") Substring("x", "yz")', ["A1b", "a1bxyz"], ["a1by"]),
        (
            'root ::= TagDispatch(("<a", x), excludes=("!",))\nx ::= ">"',
            ["", "z<a>z<", "<a><a>"],
            ["<az", "z!", "<a"],
        ),
        (f"root ::= Token({A}) ExcludeToken({A})", [[A, B]], [[A, A], "ab", [A]]),
        (f'root ::= TokenTagDispatch(({A}, x))\nx ::= "1"', ["xa1y", "ab"], ["a2"]),
        ('start: r "z"\nr[stop="!"]: /.*/', ["xy!z"], ["x!y!z"]),
        ('start: %regex {"substring_chars": "abc"} %lark {start: "x"}', ["bcx", "x"], ["acx"]),
        (f"start: <[{A}-{B}]> <[^{A}]>", [[B, B]], [[B, A]]),
        (CALLS, ["text <f>1</f> more <f", ""], ["<f>x</f>", "a<f>1"]),
    ],
)
def test_extensions(probe, source, admitted, banned):
    probe.assert_sorts("grammar", source, admitted, banned)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("root ::= missing", "missing is not defined"),
        ('root ::= "a"\nroot ::= "b"', "defined twice"),
        ("root ::= root", "no reply can match"),
        ('root ::= "a"\nb ::= [\\d]', r"\d is not supported; list the characters (line 2"),
        ('root[temperature=0.5] ::= "a"', "option temperature"),
        ('root[max_chars=3] ::= root "a" | "a"', "begins with itself"),
        ("root ::= Token(9999)", "no token 9999"),
        ("start: <|gone|>", "no token '<|gone|>'"),
        ("%import python.NAME\nstart: NAME", "only the library common"),
    ],
)
def test_faults_are_named(probe, source, message):
    assert message in probe.error("grammar", source)


def text(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def arguments(style, schema, **more):
    return {"type": "json_schema", "json_schema": schema, "style": style, **more}


ANY = {"type": "any_text"}
TAGS = [tag("<f=a>", text("1"), "</f>"), tag("<f=b>", ANY, ["</f>", "!"])]
TRIGGERED = {"type": "triggered_tags", "triggers": ["<f="], "tags": TAGS}
TOKEN_TAG = tag({"type": "token", "token": "a"}, {"type": "any_tokens"}, {"token": B})
PARAMETERS = {
    "type": "object",
    "properties": {
        "s": {"type": "string", "minLength": 2},
        "n": {"type": ["integer", "null"]},
        "l": {"type": "array", "items": {"enum": ["x"]}},
        "o": {"type": "object"},
    },
    "required": ["s"],
}


def parameters(**values):
    return "".join(f"<parameter={key}>{value}</parameter>\n" for key, value in values.items())


def elements(xml):
    return xml.replace("<", "]<]minimax[>[<")


@pytest.mark.parametrize(
    ("format", "admitted", "banned"),
    [
        (TRIGGERED, ["", "x<f=a>1</f>y<f=b>z!<f"], ["<f=c>", "<f=a>2</f>", "<f=b>z"]),
        (TRIGGERED | {"at_least_one": True}, ["<f=a>1</f>y"], ["", "x<f=a>1</f>"]),
        (TRIGGERED | {"stop_after_first": True}, ["x", "x<f=a>1</f>"], ["<f=a>1</f>y"]),
        (
            {"type": "tags_with_separator", "tags": TAGS, "separator": ","},
            ["", "<f=b>!,<f=a>1</f>"],
            ["<f=b>!!", "<f=b>!,"],
        ),
        (
            {"type": "dispatch", "rules": [["aa", text("!")]], "loop": False, "excludes": ["z"]},
            ["a", "baa!"],
            ["aaa!", "aa!b", "z"],
        ),
        ({"type": "repeat", "min": 2, "max": -1, "content": text("x")}, ["xx", "xxx"], ["x"]),
        (tag("<", ANY | {"max_chars": 2, "excludes": ["z"]}, ">"), ["<é雪>"], ["<abc>", "<z>"]),
        (TOKEN_TAG, [[A, A, B]], [[A, B, B]]),
        ({"type": "grammar", "grammar": 'start: "x"+'}, ["xx"], [""]),
        (arguments("json", {}, max_whitespace_cnt=0, excludes=["x"]), ['["a"]'], ["[ ]", '"x"']),
        (
            arguments("qwen_xml", PARAMETERS),
            [parameters(s='\n"a\n\n', n="\nNone\n", l='["x"]'), parameters(s="ab", n="1")],
            [parameters(s="\na\n"), parameters(n="1"), parameters(s="ab", l='["y"]')],
        ),
        (
            arguments("qwen_xml", {"properties": {"a": {"minimum": 5}, "b": {}}}),
            [parameters(a="7", b="[x]"), parameters(a="1 cat", b="1")],
            [parameters(a="1"), parameters(a="\n1.5\n")],
        ),
        (
            arguments("minimax_m3_xml", PARAMETERS),
            [elements("<s>ab</s><l><item>x</item></l><o><k><j>1</j></k></o>")],
            [elements("<s>a</s>"), elements("<s>ab</s><o><k>1</j></o>")],
        ),
    ],
    ids=lambda case: str(case)[:50],
)
def test_structural_tags(probe, format, admitted, banned):
    probe.assert_sorts("tag", format, admitted, banned)


@pytest.mark.parametrize(
    ("format", "message"),
    [
        (TRIGGERED | {"at_least_once": True}, "at_least_once in a format of type triggered_tags"),
        (TRIGGERED | {"excludes": "a"}, "format.excludes must be an array, not a string"),
        (TRIGGERED | {"triggers": ["<g"]}, "must each begin with a trigger"),
        (arguments("json", {}, any_order=True), "any_order"),
        (arguments("glm_xml", {}), "style 'glm_xml'"),
        (arguments("json", {"pattern": r"\1"}, tool="f"), "in the tool 'f', pattern at #"),
        (arguments("json", {"type": 7}, tool="f", strict=False), "in the tool 'f', type at #"),
        (arguments("json", {"enum": []}, tool="f"), "no arguments can match the tool 'f'"),
    ],
    ids=lambda case: str(case)[:50],
)
def test_faults_in_tags_are_named(probe, format, message):
    assert message in probe.error("tag", format)


def test_a_tool_that_is_not_strict_keeps_all_that_can_be_enforced(probe):
    schema = {
        "type": "object",
        "properties": {
            "a": {"type": "string", "pattern": r"(.)\1", "maxLength": 2},
            "b": {"$ref": "other.json", "enum": [1]},
        },
        "required": ["a"],
        "dependentRequired": {f"a{i}": [f"b{i}"] for i in range(30)},
    }
    admitted = [json.dumps({"a": "xy", "b": 1})]
    banned = [json.dumps(value) for value in [{}, {"a": 1}, {"a": "xyz"}, {"a": "", "b": 2}]]
    probe.assert_sorts("tag", arguments("json", schema, tool="f", strict=False), admitted, banned)


def test_the_constraint_begins_where_reasoning_ends(probe):
    markers = {"start": "<t>", "end": "</t>", "answer_starts": ["<c>"]}
    admitted = ["1", "<t>any</t>\n\n1", "</t>1", "<t>no end<c>2", "<t><</t><c>2"]
    banned = ["<t>1", "<t></t>x</t>1", "<t><c>x</t>1", "x<t></t>1"]
    probe.assert_sorts("regex", "1|<c>2", admitted, banned, reasoning=markers)
    probe.assert_sorts("regex", "1", ["x</t>1"], ["1"], reasoning=markers | {"start": ""})
    probe.assert_sorts("regex", ".*1", ["<t1", "<t></t>1"], ["<t>1"], reasoning=markers)
