"""A model that wants to say one text says it if its constraint allows, and else something valid."""

import json
import re

import jsonschema
import pytest

from support.reciter import write_reciter
from support.server import DEVICE, Server

COMPLETIONS = "/v1/completions"
NULL = {"type": "null"}
STRING = {"type": "string"}
# By what the model says: the constraints that allow it, and those that do not.
CASES = {
    r'"say\n\"x\""': ([STRING | {"minLength": 1}, STRING | {"maxLength": 9}], []),
    '"raw\ttab"': ([], [STRING | {"minLength": 1, "maxLength": 9}]),
    '"https://a.b/c"': (
        [
            STRING | {"pattern": "^https?://"},
            STRING | {"pattern": r"\S", "maxLength": 20},
            STRING | {"pattern": r"^\p{L}+:"},
            STRING | {"format": "uri", "minLength": 1, "maxLength": 2083},
        ],
        [{"anyOf": [STRING, NULL], "maxLength": 3}],
    ),
    "0.12345678": ([{"type": "number", "minimum": 0, "maximum": 1}], []),
    "77.5": ([{"type": "number", "multipleOf": 0.5}], []),
    "18446744073709551615": ([{"type": "integer", "maximum": 2**64 - 1}], []),
    "1234": (
        [],
        [
            {"minimum": 5000, "maximum": 9999, "not": {"type": ["string", "array", "object"]}},
            {
                "$ref": "#/$defs/n",
                "maximum": 200,
                "$defs": {"n": {"type": "integer", "minimum": 0}},
            },
            STRING | {"enum": [1234, "x"]},
        ],
    ),
    "{ }": (
        [],
        [
            {"required": ["a"], "patternProperties": {"^a$": NULL}, "maxProperties": 1},
            {"required": ["a"], "propertyNames": {"const": "a"}, "additionalProperties": NULL},
            {
                "$ref": "#/components/A",
                "components": {"A": {"required": ["a"], "additionalProperties": NULL}},
            },
        ],
    ),
}


@pytest.fixture(scope="module", params=CASES)
def says(request, tmp_path_factory):
    folder = write_reciter(tmp_path_factory.mktemp("reciter"), "", request.param)
    with Server(folder, "--device", DEVICE, "--num-gpu-blocks-override", 64) as running:
        yield request.param, running


def reply_of(server, **fields):
    (choice,) = server.post(COMPLETIONS, prompt="?", max_tokens=200, **fields)["choices"]
    return choice


def test_what_is_valid_is_said_and_nothing_else(says):
    text, server = says
    allowing, forbidding = CASES[text]
    for schema in allowing:
        assert reply_of(server, guided_json=schema, temperature=0)["text"] == text, schema
    for schema in forbidding:
        choice = reply_of(server, guided_json=schema, temperature=0)
        assert choice["text"] != text, schema
        if choice["finish_reason"] == "stop":
            jsonschema.validate(json.loads(choice["text"]), schema)


@pytest.mark.parametrize(
    ("pattern", "meaning"), [(r"\Aab\Z", "ab"), ("[[:alpha:]]{3}", "[A-Za-z]{3}")]
)
def test_other_dialects_of_patterns_are_understood(server, pattern, meaning):
    assert re.fullmatch(meaning, reply_of(server, guided_regex=pattern)["text"])


def test_an_escape_that_dialects_differ_on_is_refused(server):
    assert (
        server.http.post(COMPLETIONS, json={"prompt": "?", "guided_regex": r"\h"}).status_code
        == 400
    )
