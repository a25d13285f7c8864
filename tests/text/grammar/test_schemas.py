"""JSON Schemas, judged by jsonschema: on chosen texts, and on random schemas and values."""

import datetime
import ipaddress
import json
import random
import uuid
from fractions import Fraction

import jsonschema
import pytest

from support.everyday_schemas import EVERYDAY
from support.grammars import Probe
from support.programs import real_model_folder

NAMES = ["a", "b", "ab"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["a", "^a", "b$", "^[ab]*$", r"^(?!ab)", r'["\n]', "^(a|b.)+$", "é"]
SCALARS = [None, True, False, 0, 1, 2, -1, 3, 12, 0.5, -2.25, 1.5, "", "a", "b", "ab", 'é"\n', "ba"]


def random_value(rng, depth=2):
    kind = rng.random()
    if depth == 0 or kind < 0.5:
        return rng.choice(SCALARS)
    if kind < 0.75:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {name: random_value(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}


def random_schema(rng, depth, is_within=False):
    if rng.random() < 0.05:
        return rng.random() < 0.7

    def inner():
        return random_schema(rng, depth - 1, is_within=True)

    def beside():
        return random_schema(rng, depth - 1, is_within)

    def some():
        return [beside() for _ in range(rng.randint(1, 3))]

    plain = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([0.5, 0.25, 2, 3]),
        "required": lambda: rng.sample(NAMES, rng.randint(1, 2)),
        "dependentRequired": lambda: {rng.choice(NAMES): [rng.choice(NAMES)]},
        "$ref": lambda: "#" if is_within else "#/$defs/small",
    }
    for keyword in ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]:
        plain[keyword] = lambda: rng.choice([-2.25, -1, 0, 0.5, 1, 2, 12])
    for keyword in ["Length", "Items", "Properties"]:
        plain[f"min{keyword}"] = plain[f"max{keyword}"] = lambda: rng.randrange(4)
    nested = {
        "properties": lambda: {name: inner() for name in rng.sample(NAMES, 2)},
        "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
        "prefixItems": lambda: [inner(), inner()],
        "dependentSchemas": lambda: {rng.choice(NAMES): beside()},
        "uniqueItems": lambda: True,
        **dict.fromkeys(["additionalProperties", "propertyNames", "items", "contains"], inner),
        **dict.fromkeys(["unevaluatedProperties", "unevaluatedItems"], inner),
        **dict.fromkeys(["not", "if", "then", "else"], beside),
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], some),
    }
    makers = plain | nested if depth > 0 else plain
    return {key: makers[key]() for key in rng.sample(sorted(makers), rng.randint(1, 4))}


def has_object(value):
    return isinstance(value, dict) or (isinstance(value, list) and any(map(has_object, value)))


@pytest.mark.parametrize("seed", range(4))
def test_random_schemas_let_through_only_what_is_valid(probe, seed):
    rng = random.Random(seed)
    accepted = admitted = replies = 0
    for _ in range(300):
        schema = {"allOf": [random_schema(rng, 2)], "$defs": {"small": {"maxLength": 1}}}
        values = SCALARS + [random_value(rng) for _ in range(25)]
        texts = [json.dumps(value, ensure_ascii=rng.random() < 0.5) for value in values]
        answer = probe.ask("schema", schema, check=texts, samples=4, seed=seed)
        if "admits" not in answer:
            continue
        accepted += 1
        validator = jsonschema.Draft202012Validator(schema)
        for value, is_admitted in zip(values, answer["admits"], strict=True):
            admitted += is_admitted
            # An object may be out of order, and no array is made to repeat an item.
            if is_admitted or not (has_object(value) or "uniqueItems" in json.dumps(schema)):
                assert is_admitted == validator.is_valid(value), (schema, value)
        for text in filter(None, answer["samples"]):
            replies += 1
            assert validator.is_valid(json.loads(text)), (schema, text)
    assert (accepted > 260, admitted > 4000, replies > 1000) == (True, True, True)


def test_random_bounds_and_factors_are_exact(probe):
    rng = random.Random(0)

    def number():
        return float(f"{rng.randint(-999, 999)}e{rng.choice([-9, -3, -2, -1, 0, 0, 1, 17])}")

    for _ in range(150):
        low, high = sorted([number(), number()])
        factor = rng.choice([None, None, 0.01, 0.3, 7, 1000])
        keys = rng.choice([("minimum", "maximum"), ("exclusiveMinimum", "exclusiveMaximum")])
        schema = {"type": ["number", "null"], **dict(zip(keys, [low, high], strict=True))}
        schema |= {"multipleOf": factor} if factor else {}

        def is_valid(text, low=low, high=high, factor=factor, keys=keys):
            if text == "null":
                return True
            value = float(text)
            is_within = low <= value <= high if keys[0] == "minimum" else low < value < high
            return is_within and (not factor or Fraction(text) % Fraction(str(factor)) == 0)

        texts = [repr(value) for value in [low, high, 0.0, *(number() for _ in range(20))]]
        texts = [text for text in texts if not (factor and "e" in text)]
        answer = probe.ask("schema", schema, check=texts, samples=5)
        assert answer["admits"] == [is_valid(text) for text in texts], (schema, texts)
        assert all(map(is_valid, filter(None, answer["samples"]))), (schema, answer["samples"])


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TAGGED = [record(kind={"const": "a"}, x={"type": "null"}), record(kind={"const": "b"})]
CASES = [
    (
        {"type": "string", "minLength": 2, "maxLength": 3},
        [r'"a\n"', r'"\"\\"', r'"\ud83e\udd80é"', '"🦀雪🦀"', r'"\u0041\/"'],
        ['"a\tb"', '"a"', '"abcd"', r'"\ud83e\udd80"', r'"a\ud83e"', r'"a\x"'],
    ),
    ({"type": "string", "pattern": "^https?://"}, ['"https://a.b/c"'], ['"ftp://a"']),
    ({"type": "string", "pattern": r"\S"}, ['" many words "'], ['"  "', r'"\n"']),
    ({"pattern": r"^\p{L}+$", "maxLength": 3}, ['"é雪"', "7"], ['"a1"', '"abcd"']),
    ({"minimum": 5}, ["5", "5.5", "1e3", '"a"', "[1]"], ["1", "4.999", "-6", "1e-3"]),
    ({"type": "number", "minimum": 0, "maximum": 1}, ["0.12345678", "2.5e-07", "-0"], ["1.01"]),
    ({"type": "number", "exclusiveMaximum": 1}, ["0.9999"], ["1", "0." + "9" * 20]),
    ({"type": "integer", "maximum": 2**64 - 1}, [str(2**64 - 1)], [str(2**64), "1.5", "1.0"]),
    ({"type": "number", "multipleOf": 0.5}, ["2.5", "-3", "1.50"], ["0.75"]),
    ({"type": "integer", "multipleOf": 86400, "maximum": 31536000}, ["172800"], ["86401"]),
    ({"required": ["ab"], "patternProperties": {"^a": {"type": "null"}}}, ['{"ab": null}'], ["{}"]),
    ({"required": ["a"], "propertyNames": {"maxLength": 1}}, ['{"a": 1, "b": 2}'], ["{}"]),
    ({"anyOf": [{"type": "string"}, {"type": "null"}], "maxLength": 1}, ['"a"'], ['"ab"']),
    ({"$ref": "#/$defs/n", "maximum": 3, "$defs": {"n": {"type": "integer"}}}, ["3"], ["4"]),
    ({"type": "string", "enum": [7, "x"]}, ['"x"'], ["7"]),
    ({"$ref": "#/components/A", "components": {"A": {"required": ["k"]}}}, ['{"k": 1}'], ["{}"]),
    ({"oneOf": TAGGED}, ['{"kind": "a", "x": null}', '{"kind":"b"}'], ['{"kind": "a"}']),
    (
        {"type": "array", "uniqueItems": True},
        ['["a","b"]', '[1,11,"1"]', '[{"a": 1}, {"a": 2}]', "[[1, 2], [2, 1]]"],
        ['["a","a"]', r'["a", "\u0061"]', "[1,1]", "[1, 1.0]", '[{"a":1,"b":2}, {"b":2,"a":1}]'],
    ),
    ({"uniqueItems": True}, ["[0.3, 0.31]"], ["[0.30000000000000001, 0.30000000000000001]"]),
    ({"unevaluatedItems": False, "dependentSchemas": {"a": {"items": True}}}, ["[]"], ["[1]"]),
    ({"type": "number", "not": {"multipleOf": 0.25}}, ["0.3"], ["657755804171020.3"]),
    ({"type": "object", "minProperties": 2}, ['{"a": 1, "b": 1}'], ['{"a": 1, "a": 1}']),
    (
        record(a={"type": "null"}) | {"additionalProperties": {"type": "integer"}},
        ['{"a": null, "b": 1}'],
        ['{"a": null, "a": 1}', r'{"a": null, "\u0061": 1}'],
    ),
    (
        {"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"}
        | {"minimum": 0, "exclusiveMinimum": True},
        ["1"],
        ["0"],
    ),
    (
        {"$id": "http://a.example/b/c", "items": {"$ref": "../d#e"}}
        | {"$defs": {"x": {"$id": "/d", "$defs": {"y": {"$anchor": "e", "type": "null"}}}}},
        ["[null]"],
        ["[1]"],
    ),
]


@pytest.mark.parametrize(("schema", "valid", "invalid"), CASES, ids=lambda case: str(case)[:40])
def test_chosen_texts(probe, schema, valid, invalid):
    probe.assert_sorts("schema", schema, valid, invalid)
    for text in filter(None, valid + probe.ask("schema", schema, samples=20)["samples"]):
        if r"\p" not in schema.get("pattern", ""):
            jsonschema.validate(json.loads(text), schema)


def test_an_object_that_lists_properties_gets_only_those_and_in_order(probe):
    schema = {"properties": {"b": {}, "a": {}}, "if": {"required": ["a"]}, "then": record(c={})}
    admitted = ['{"b": 1}', '{"b": 1, "a": 2, "c": 3}', '{"c": 3}']
    probe.assert_sorts("schema", schema, admitted, ['{"a": 2, "b": 1, "c": 3}', '{"b": 1, "d": 4}'])


def test_the_last_item_of_a_small_set_closes_it(probe):
    schema = {"type": "array", "items": {"enum": ["a", "b", 1]}, "uniqueItems": True}
    replies = [json.loads(text) for text in probe.ask("schema", schema, samples=200)["samples"]]
    assert {len(reply) for reply in replies} == {0, 1, 2, 3}
    assert all(len(set(reply)) == len(reply) for reply in replies)


@pytest.mark.parametrize(
    ("name", "parse", "example"),
    [
        ("date", datetime.date.fromisoformat, "2024-02-29"),
        ("time", datetime.time.fromisoformat, "23:59:59.5+01:00"),
        ("date-time", datetime.datetime.fromisoformat, "2000-02-29T00:00:00Z"),
        ("ipv4", ipaddress.IPv4Address, "10.0.200.255"),
        ("ipv6", ipaddress.IPv6Address, "::ffff:1.2.3.4"),
        ("uuid", uuid.UUID, str(uuid.UUID(int=2**127))),
    ],
)
def test_formats_are_what_the_standard_library_reads(probe, name, parse, example):
    schema = {"type": "string", "format": name}
    probe.assert_sorts("schema", schema, [json.dumps(example)])
    for text in probe.ask("schema", schema, samples=500)["samples"]:
        parse(json.loads(text))


def test_the_format_regex(probe):
    valid = [r"^(?:a|[^\]b]+?)\d{2}(x(y)*)?$", "", "(?i)a|"]
    invalid = ["*", "\\", "(a", "a)", "[a", "a**"]
    probe.assert_sorts(
        "schema", {"format": "regex"}, *([*map(json.dumps, t)] for t in (valid, invalid))
    )


def test_a_format_never_makes_a_branch_fail(probe):
    schema = {"oneOf": [{"format": "ipv4"}, {"maxLength": 7}], "type": "string"}
    probe.assert_sorts("schema", schema, ['"10.10.10.10"'], ['"short"'])


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (record(a={"pattern": r"(a)\1"}), "pattern at #/properties/a: backreferences"),
        ({"items": {"$ref": "other.json"}}, "$ref at #/items: 'other.json' is in another document"),
        ({"$ref": "#/$defs/gone"}, "leads nowhere"),
        ({"$ref": "#"}, "circle"),
        ({"minimum": "5"}, "minimum at #: it must be a number"),
        ({"type": "banana"}, "'banana' is no type"),
        ({"contains": {}, "uniqueItems": True}, "uniqueItems cannot be enforced with contains"),
        ({"type": "string", "minLength": 2, "pattern": "^a$"}, "no reply can match"),
        (record(next={"$ref": "#"}), "no reply can match"),
        ({"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(30)}}, "more than 2048 ways"),
    ],
    ids=str,
)
def test_what_cannot_be_enforced_is_named(probe, schema, message):
    assert message in probe.error("schema", schema)


@pytest.mark.parametrize("library", EVERYDAY)
def test_everyday_models_with_a_real_vocabulary(library):
    schema, instance = EVERYDAY[library]
    texts = [json.dumps(instance), json.dumps(instance, ensure_ascii=False, indent=2)]
    with Probe(real_model_folder()) as real:
        real.assert_sorts("schema", schema, texts, [texts[0].replace("rains", "rains" * 500)])
