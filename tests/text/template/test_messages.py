"""What a request's messages look like to a template, and which requests are refused."""

import json

import pytest

USER = {"role": "user", "content": "Hi"}
UNFINISHED = [USER, {"role": "assistant", "content": "It is "}]


def seen(probe, message):
    return json.loads(probe.render("{{ messages[0] | tojson }}", [message])["text"])


def calling(**function):
    return {
        "role": "assistant",
        "tool_calls": [{"id": "1", "type": "function", "function": function}],
    }


def parts(*content):
    return {"role": "user", "content": content}


def test_text_parts_are_joined_with_newlines(probe):
    message = parts({"type": "text", "text": "a"}, "b", {"type": "refusal", "refusal": "c"})
    assert seen(probe, message) == {"role": "user", "content": "a\nb\nc"}


@pytest.mark.parametrize(
    "fields", [{}, {"content": None}, {"content": []}, {"tool_calls": []}, {"tool_calls": None}]
)
def test_empty_fields_are_as_if_absent(probe, fields):
    assert seen(probe, {"role": "assistant", **fields}) == {"role": "assistant", "content": ""}


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        ('{"floor": 9}', {"floor": 9}),
        ({"floor": 9}, {"floor": 9}),
        ('{"q": "unfini', '{"q": "unfini'),
        ("[" * 1000, "[" * 1000),
        ("", {}),
        ("null", {}),
        (None, {}),
    ],
    ids=lambda value: str(value)[:16],
)
def test_tool_arguments_are_parsed_if_they_can_be(probe, sent, received):
    message = seen(probe, calling(name="f", arguments=sent))
    assert message == {**calling(name="f", arguments=received), "content": ""}


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_reasoning_has_both_names(probe, name):
    assert seen(probe, {**USER, name: "Hm"}) == {
        **USER,
        "reasoning": "Hm",
        "reasoning_content": "Hm",
    }


def test_other_fields_reach_the_template(probe):
    assert seen(probe, {**USER, "prefix": True}) == {**USER, "prefix": True}


@pytest.mark.parametrize(
    ("messages", "field"),
    [
        ("[{", "messages"),
        ('[{"role": "\\ud800"}]', "messages"),
        ({}, "messages"),
        ([], "messages"),
        ([USER, "Hi"], "messages[1]"),
        ([{"content": "Hi"}], "messages[0].role"),
        ([{**USER, "content": 7}], "messages[0].content"),
        ([{**USER, "name": 7}], "messages[0].name"),
        ([{**USER, "reasoning": 7}], "messages[0].reasoning"),
        ([parts(7)], "messages[0].content[0]"),
        ([parts({"text": "a"})], "messages[0].content[0].type"),
        ([parts({"type": "text"})], "messages[0].content[0].text"),
        ([{**USER, "tool_calls": {}}], "messages[0].tool_calls"),
        ([{**USER, "tool_calls": [{}]}], "messages[0].tool_calls[0].function"),
        ([calling()], "messages[0].tool_calls[0].function.name"),
        ([calling(name="f", arguments=7)], "messages[0].tool_calls[0].function.arguments"),
    ],
)
def test_malformed_message_names_its_field(probe, messages, field):
    result = probe.render("ok", messages)
    assert result["field"] == field
    assert field in result["error"]


@pytest.mark.parametrize("kind", ["image_url", "雪" * 1000], ids=["image", "long"])
def test_part_that_is_not_text_is_refused(probe, kind):
    result = probe.render("ok", [parts("a", {"type": kind})])
    assert result["field"] == "messages[0].content[1].type"
    assert "only text parts" in result["error"]


@pytest.mark.parametrize(
    ("variables", "field"),
    [
        ({"tools": {}}, "tools"),
        ({"tools": ["f"]}, "tools[0]"),
        ({"documents": [7]}, "documents[0]"),
        ({"messages": []}, "chat_template_kwargs.messages"),
    ],
)
def test_malformed_variable_names_its_field(probe, variables, field):
    assert probe.render("ok", **variables)["field"] == field


def test_refusal_quotes_the_template(probe):
    result = probe.render("{{ raise_exception('Roles must alternate' ~ '!' * 100000) }}")
    assert result["field"] == "messages"
    assert "Roles must alternate!" in result["error"]
    assert len(result["error"]) < 2000


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
def test_final_message_is_continued_as_in_transformers(probe, reference, content):
    template = f"{{% for m in messages %}}<{{{{ {content} }}}}>{{% endfor %}}"
    expected = reference(probe.folder({})).apply_chat_template(
        UNFINISHED, chat_template=template, continue_final_message=True, tokenize=False
    )
    assert probe.render(template, UNFINISHED, continue_final_message=True) == {"text": expected}


def test_message_that_the_template_drops_cannot_be_continued(probe):
    result = probe.render("{{ messages[0].content }}", UNFINISHED, continue_final_message=True)
    assert result["field"] == "continue_final_message"


def test_continuing_excludes_a_generation_prompt(probe):
    both = {"continue_final_message": True, "add_generation_prompt": True}
    result = probe.render("{{ messages }}", UNFINISHED, **both)
    assert result["field"] == "continue_final_message"


KIMI = "{{ tools_ts_str or tools | tojson }}{{ messages[0].content }}"


def declared(probe, **function):
    tools = [{"type": "function", "function": {"name": "ride", **function}}]
    return probe.render(KIMI, tools=tools)["text"].removesuffix("Hi")


def test_kimi_gets_its_tools_in_typescript(probe):
    stop = {"type": "object", "description": "A halt", "properties": {"next": {"$ref": "#"}}}
    properties = {
        "town": {"type": "string", "description": "Where\n\nto", "pattern": "^B", "minLength": 2},
        "fast": {"type": ["boolean", "null"], "default": True},
        "gears": {"type": "array", "items": {"type": "integer", "minimum": 1.0}, "default": [1, 2]},
        "mood": {"anyOf": [{"enum": ["glad", None]}, {"type": "array"}, {}]},
        "via": {"type": "object", "additionalProperties": {"$ref": "#/$defs/Stop"}},
    }
    parameters = {"properties": properties, "required": ["town"], "$defs": {"Stop": stop}}
    assert declared(probe, description="Rides", parameters=parameters).split("\n") == [
        *("# Tools", "", "## functions", "namespace functions {"),
        *("// A halt", "interface Stop {", "  next?: parameters", "}"),
        *("// Rides", "type ride = (_: {"),
        *("  // Where", "", "  // to", "  // minLength: 2, pattern: ^B", "  town: string,"),
        *("  // Default: True", "  fast?: boolean | null,"),
        *("  // Default: [1, 2]", "  gears?: Array<", "    // minimum: 1.0", "    number", "  >,"),
        '  mood?: "glad" | None | Array<any> | any,',
        *("  via?: {", "    [k: string]: Stop", "  }"),
        *("}) => any;", "}", ""),
    ]
    assert "type ride = (_: {}) => any;" in declared(probe)
    tree = declared(probe, parameters={"properties": {"left": {"$ref": "#"}}})
    assert "interface parameters {\n  left?: parameters\n}\ntype ride = (_: parameters)" in tree


@pytest.mark.parametrize(
    "schema",
    [
        *({"oneOf": []}, {"$ref": "#/$defs/Absent"}, {"type": "string", "enum": [1]}, 7),
        {"type": "string", "description": "a\n" * 2_500_000},
    ],
    ids=["oneOf", "reference", "enum", "number", "huge"],
)
def test_and_in_sorted_json_if_a_schema_has_no_declaration(probe, schema):
    text = declared(probe, parameters={"properties": {"key": schema}}, description="")
    assert text.startswith('[{"function": {"description": "", "name": "ride", "parameters": ')
