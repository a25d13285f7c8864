"""Constrained replies of the real model, judged by jsonschema, re and the openai client."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import jsonschema
import pydantic
import pytest

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
WORD = {"type": "string", "maxLength": 6}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


SCHEMAS = [
    {"enum": ["up", "down", 3, None, "雪"]},
    {"const": {"a": [1, "é"]}},
    {"type": ["boolean", "null"]},
    {"type": "integer", "minimum": -40, "exclusiveMaximum": 17},
    {"type": "integer", "minimum": 1, "maximum": 99, "multipleOf": 7},
    {"type": "number", "minimum": 0.5, "maximum": 2},
    {"type": "string", "minLength": 2, "maxLength": 5},
    {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{1,3}$"},
    {"type": "string", "format": "uuid"},
    {"type": "array", "items": DIGIT, "minItems": 2, "maxItems": 3},
    {"type": "array", "prefixItems": [WORD, {"type": "null"}], "items": False, "minItems": 2},
    record(a=WORD, b=DIGIT),
    record(a=record(b={"type": "boolean"})),
    record(**{'"é': DIGIT}),
    {"type": "object", "properties": {"a": DIGIT, "b": DIGIT}, "additionalProperties": False},
    {"type": "object", "required": ["k"], "additionalProperties": DIGIT, "maxProperties": 1},
    {"anyOf": [DIGIT, WORD, record(a=DIGIT)]},
    {"oneOf": [record(k={"const": "x"}), record(k={"const": "y"}, n=DIGIT)]},
    {"allOf": [DIGIT]},
    {"type": "string", "pattern": "^https?://", "maxLength": 10},
    {"type": "array", "items": DIGIT, "uniqueItems": True, "minItems": 3, "maxItems": 5},
    {"type": "integer", "allOf": [DIGIT, {"minimum": 3}], "not": {"enum": [4, 5]}},
    {"type": "string", "enum": [7, "x"]},
    {"$defs": {"n": {"anyOf": [DIGIT, record(n={"$ref": "#/$defs/n"})]}}, "$ref": "#/$defs/n"},
]


class Weather(pydantic.BaseModel):
    town: str = pydantic.Field(max_length=8)
    sky: Literal["clear", "grey"]


def tool(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = {"weather": record(town=WORD), "ring": record(times=DIGIT)}


def complete(server, **fields):
    request = {"prompt": "Answer:", "temperature": 1, "seed": 1, "max_tokens": 120, **fields}
    return server.post(COMPLETIONS, **request, return_token_ids=True)["choices"]


def test_sampled_replies_meet_their_schemas(server):
    def sample(schema):
        return complete(server, structured_outputs={"json": schema}, n=10)

    with ThreadPoolExecutor(len(SCHEMAS)) as clients:
        replies = list(clients.map(sample, SCHEMAS))
    assert sum(map(len, replies)) == 10 * len(SCHEMAS)
    assert len({choice["text"] for choices in replies for choice in choices}) > 80
    for schema, choices in zip(SCHEMAS, replies, strict=True):
        for choice in choices:
            assert choice["finish_reason"] == "stop", (schema, choice["text"])
            value = json.loads(choice["text"])
            jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())


def test_the_clients_helpers_parse_replies(client, model):
    request = {"model": model, "messages": QUESTION, "response_format": Weather, "temperature": 0}
    whole = client.chat.completions.parse(**request).choices[0].message.parsed
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion().choices[0].message.parsed
    assert isinstance(whole, Weather)
    assert streamed == whole


def test_any_object_and_bounded_white_space(server, tokenizer):
    bias = {tokenizer.encode(text).ids[0]: 100 if text == " " else 50 for text in "{ }"}
    (choice,) = complete(server, response_format={"type": "json_object"}, logit_bias=bias)
    assert choice["text"] == "{" + " " * 16 + "}"


OLD_TAG = {"structures": [{"begin": "<a>", "schema": DIGIT, "end": "</a>"}], "triggers": ["<a"]}
NEW_TAG = {"format": {"type": "regex", "pattern": "x[0-9]"}}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"structured_outputs": {"regex": "🦀{2}[a-c]"}}, "🦀{2}[a-c]"),
        ({"structured_outputs": {"choice": ['a"\\', "b\nc", "é"]}}, 'a"\\\\|b\nc|é'),
        ({"structured_outputs": {"grammar": 'root ::= "(" [0-9] ")"'}}, r"\([0-9]\)"),
        ({"guided_grammar": 'start: "x" D\nD: /[0-9]/'}, "x[0-9]"),
        ({"guided_json": '{"enum": ["up", "down"]}'}, '"(up|down)"'),
        ({"guided_regex": "[0-9]{3}", "stop_token_ids": [100]}, "[0-9]{3}"),
        ({"guided_choice": ["yes", "no"], "ignore_eos": True}, "yes|no"),
        ({"guided_choice": ["yes", "no"], "min_tokens": 9}, "yes|no"),
        ({"guided_regex": "[0-9]{1,6}", "min_tokens": 4}, "[0-9]{4,6}"),
        ({"response_format": {"type": "structural_tag", **NEW_TAG}}, "x[0-9]"),
    ],
    ids=str,
)
def test_each_spelling_is_enforced(server, fields, pattern):
    for choice in complete(server, n=3, **fields):
        assert re.fullmatch(pattern, choice["text"])
        assert choice["finish_reason"] == "stop"


def test_a_trigger_starts_its_structure(server, tokenizer):
    spelling = [tokenizer.token_to_id(piece) for piece in ("<", "a", ">", "/", "7")]
    fields = {"allowed_token_ids": spelling, "max_tokens": 16, "temperature": 100, "n": 12}
    choices = complete(server, response_format={"type": "structural_tag", **OLD_TAG}, **fields)
    rests = [choice["text"].partition("<a")[2] for choice in choices]
    assert any(rest.startswith(">7</a>") for rest in rests)
    assert all(">7</a>".startswith(rest[:6]) for rest in rests)


def test_sglangs_fields(server):
    for field, source in [
        # Zero could also be written as -0.
        ("json_schema", json.dumps(DIGIT | {"minimum": 1})),
        ("regex", "[0-9]"),
        ("ebnf", "root ::= [0-9]"),
    ]:
        reply = server.post("/generate", text="Hello", sampling_params={field: source})
        assert re.fullmatch("[0-9]", reply["text"])
    refusal = server.http.post("/generate", json={"text": "Hi", "sampling_params": {"regex": "("}})
    assert (refusal.status_code, refusal.json()["error"]["param"]) == (400, "sampling_params.regex")


def test_special_tokens_match_only_if_the_text_keeps_them(server, tokenizer):
    special = tokenizer.token_to_id("<|im_start|>")
    fields = {"guided_regex": ".{12}", "logit_bias": {special: 100}}
    (skipping,) = complete(server, **fields)
    assert len(skipping["text"]) == 12
    assert special not in skipping["token_ids"]
    assert complete(server, **fields, skip_special_tokens=False)[0]["text"] == "<|im_start|>"


def test_allowed_tokens_leave_the_logprobs_raw(server):
    fields = {"max_tokens": 4, "logprobs": 1}
    (free,) = complete(server, **fields)
    (limited,) = complete(server, **fields, allowed_token_ids=[4000, 4001])
    assert set(limited["token_ids"]) <= {4000, 4001}
    assert limited["logprobs"]["token_logprobs"][0] < -5
    (best,) = free["logprobs"]["top_logprobs"][0].keys() & limited["logprobs"]["top_logprobs"][0]
    assert limited["logprobs"]["top_logprobs"][0][best] > -5


def test_bad_words_ban_only_their_last_token(server):
    fields = {"prompt": "a b c d e f", "temperature": 0, "max_tokens": 3}
    assert complete(server, **fields)[0]["text"] == " g h i"
    assert not complete(server, **fields, bad_words=["g"])[0]["text"].startswith(" g ")
    text = complete(server, **fields, bad_words=["h i"])[0]["text"]
    assert text.startswith(" g h")
    assert text != " g h i"


def test_rules_that_leave_no_token_end_only_their_request(server):
    request = {"prompt": "Hi", "guided_regex": "a", "allowed_token_ids": [4000]}
    assert "leave no token" in server.http.post(COMPLETIONS, json=request).text
    assert complete(server, guided_regex="a")[0]["text"] == "a"


def test_neighbours_get_the_tokens_that_they_get_alone(server):
    free = {"prompt": "1, 2, 3, 4,", "temperature": 0, "max_tokens": 12}
    (alone,) = complete(server, **free)
    request = {"prompt": "Hi", "guided_regex": "[a-z ]{2000}", "max_tokens": 2000, "stream": True}
    with server.http.stream("POST", COMPLETIONS, json=request) as constrained:
        lines = constrained.iter_lines()
        next(lines)
        beside = complete(server, **free, n=2)
        assert server.info()["running"] == 1
    assert [choice["token_ids"] for choice in beside] == [alone["token_ids"]] * 2
    server.wait_for(running=0)


def test_the_log_names_what_a_tool_that_is_not_strict_loses(server):
    loose = tool("loose", record(a={"enum": ["x"], "pattern": r"(.)\1"}))
    request = {"messages": QUESTION, "tool_choice": "required", "parallel_tool_calls": False}
    (choice,) = server.post(CHAT, tools=[loose], **request)["choices"]
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]) == {"a": "x"}
    assert re.search('"loose".* not enforced: pattern', server.log)
    loose["function"]["strict"] = True
    refusal = server.http.post(CHAT, json={"tools": [loose], **request})
    assert refusal.status_code == 400
    assert "tool 'loose', pattern at #/properties/a" in refusal.text


@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "ring"}}], ids=str
)
def test_calls_are_forced_though_the_template_knows_no_tools(client, model, choice):
    request = {"model": model, "messages": QUESTION, "seed": 1, "n": 2, "tool_choice": choice}
    request |= {"tools": [tool(*entry) for entry in TOOLS.items()], "parallel_tool_calls": False}
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    for reply in client.chat.completions.create(**request).choices + streamed.choices:
        (call,) = reply.message.tool_calls
        assert (reply.finish_reason, reply.message.content or None) == ("tool_calls", None)
        assert choice == "required" or call.function.name == "ring"
        jsonschema.validate(json.loads(call.function.arguments), TOOLS[call.function.name])


BAD_SCHEMAS = [
    {"type": "banana"},
    {"$ref": "#/$defs/gone"},
    {"$ref": "#"},
    {"$ref": "other.json"},
    {"enum": []},
    {"anyOf": []},
    {"type": "string", "pattern": "(?=a)b"},
    {"type": "array", "items": record(a={"pattern": "(?<=a)b"})},
    {"type": "object", "required": [1]},
    {"type": "object", "properties": 7, "required": ["a"]},
    {"enum": list(range(200_000))},
    '{"items":' * 5000 + "{}" + "}" * 5000,
    "{",
    7,
]
BAD_FIELDS = [
    *({"guided_json": schema} for schema in BAD_SCHEMAS),
    {"guided_regex": "(a"},
    {"guided_regex": "(" * 100_000 + ")" * 100_000},
    {"guided_grammar": "root ::= missing"},
    {"guided_grammar": "root ::= root"},
    {"guided_grammar": "start: " + "(" * 100_000},
    {"guided_choice": []},
    {"guided_choice": [1]},
    {"guided_regex": "a", "guided_json": DIGIT},
    {"structural_tag": "{"},
    {"response_format": {"type": "yaml"}},
    {"response_format": {"type": "json_schema"}},
    {"response_format": {"type": "structural_tag", "format": {"type": "banana"}}},
    {"allowed_token_ids": []},
    {"allowed_token_ids": [10**6]},
    {"bad_words": [" "]},
    {"tool_choice": "required"},
    {"tool_choice": "always"},
    {"tool_choice": {"function": {"name": "gone"}}, "tools": [tool("f", {})]},
    {"tool_choice": "required", "tools": [tool("f", record(a={"type": "banana"}))]},
]


@pytest.mark.parametrize("fields", BAD_FIELDS, ids=lambda fields: str(fields)[:60])
def test_what_cannot_be_enforced_is_refused(server, fields):
    request = {"messages": QUESTION, "stream": True, "max_tokens": 1, **fields}
    response = server.http.post(CHAT, json=request)
    assert (response.status_code, response.json()["error"]["param"]) == (400, next(iter(fields)))
