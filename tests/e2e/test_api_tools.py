"""Tool calls and reasoning. A model recites what a real template writes for a known message."""

import contextlib
import copy
import json
import os
import re

import jsonschema
import openai
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.reciter import BEGIN, END, write_reciter
from support.server import DEVICE, Server, sailfin
from support.templates import real_template

QUESTION = [{"role": "user", "content": "Take me up."}]
PROPERTIES = {
    "floor": {"type": "integer"},
    "town": {"type": "string"},
    "zip": {"type": "string"},
    "stops": {"type": "array", "items": {"type": "number"}},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": name,
            "parameters": {
                "type": "object",
                "properties": {key: {**kind, "description": key} for key, kind in keys.items()},
            },
        },
    }
    for name, keys in [("ride", PROPERTIES), ("ring_bell", {})]
]
RIDE = ("ride", {"floor": 9, "town": 'Tromsø "}', "zip": "9008", "stops": [1, 2.5]})
RING = ("ring_bell", {})
THINK = ["<think>", "</think>"]
# The calls, the special tokens, and what ends a turn.
MODELS = {
    "Qwen2.5": ([RIDE, RING], [], "<|im_end|>"),
    "Hermes 3": ([RIDE, RING], [], "<|im_end|>"),
    "Qwen3": ([RIDE, RING], THINK, "<|im_end|>"),
    "Qwen3 Coder": ([RIDE, RING], [], "<|im_end|>"),
    "Qwen3.5": ([RIDE, RING], THINK, "<|im_end|>"),
    "Llama 3.1": ([RIDE], [], "<|eot_id|>"),
    "Mistral Nemo": ([RIDE, RING], ["[TOOL_CALLS]"], END),
    "Mistral Small 3.2": ([RIDE], ["[TOOL_CALLS]"], END),
    "MiniMax-M2": ([RIDE, RING], THINK, "[e~["),
    "MiniMax-M3": ([RIDE, RING], [], "[e~["),
    "Gemma 4": ([RIDE, RING], ["<|tool_call>", "<channel|>"], "<|tool_response>"),
    "Gemma 3": ([RIDE, RING], [], None),
    "SmolLM3": ([RIDE, RING], THINK, None),
    "DeepSeek-V3": ([RIDE, RING], THINK, None),
    "DeepSeek-V3.1": ([RIDE, RING], THINK, "<｜end▁of▁sentence｜>"),
    "Kimi K2": ([RIDE, RING], [], "<|im_end|>"),
}
REASONING = dict.fromkeys(
    ["Qwen3", "Qwen3.5", "MiniMax-M2", "MiniMax-M3", "SmolLM3", "DeepSeek-V3"], "Nine is high."
)
# Their templates write no calls. SmolLM3's asks for this syntax.
UNWRITTEN = {
    "Gemma 3": "```json\n{}\n```",
    "SmolLM3": "<think>\nNine is high.\n</think>\n\n<tool_call>\n{}\n</tool_call>",
}
BETWEEN_CALLS = {"Gemma 3": "\n\n", "SmolLM3": "\n</tool_call>\n<tool_call>\n"}


def turn_written_by(template, message, end):
    def render(messages, opens_turn):
        tokens = {"bos_token": BEGIN, "eos_token": END}
        rendered, _ = render_jinja_template(
            [messages], TOOLS, chat_template=template, add_generation_prompt=opens_turn, **tokens
        )
        return rendered[0]

    whole = render([*QUESTION, message], False)
    # Gemma 4's prompt ends with empty reasoning, which its earlier turns lack.
    prompt = render(QUESTION, True).removesuffix("<|channel>thought\n<channel|>")
    return whole[len(os.path.commonprefix([whole, prompt])) : whole.rindex(end)]


def turn_with_calls(model, calls=None):
    usual, _, end = MODELS[model]
    if model in UNWRITTEN:
        objects = (json.dumps({"name": name, "arguments": value}) for name, value in calls or usual)
        return UNWRITTEN[model].format(BETWEEN_CALLS[model].join(objects))
    message = {"role": "assistant", "content": "", "reasoning_content": REASONING.get(model, "")}
    message["tool_calls"] = [
        {"id": "abcdefghi", "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls or usual
    ]
    if model != "DeepSeek-V3":
        return turn_written_by(real_template(model), message, end)
    # Its template takes arguments only as text, and opens reasoning that it never writes.
    for call in message["tool_calls"]:
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
    written = turn_written_by(real_template(model), message, "<｜end▁of▁sentence｜>")
    return f"{REASONING[model]}</think><{written}"


@contextlib.contextmanager
def reciting(folder, model, text, special=(), flags=()):
    write_reciter(folder, real_template(model), text, special)
    limits = ["--device", DEVICE, "--num-gpu-blocks-override", 512, "--served-model-name", "m"]
    with (
        Server(folder, *limits, *flags) as server,
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client,
    ):
        yield client


def ask_both_ways(client, messages=QUESTION, **fields):
    """The choices of a whole reply, then those that the client joins from a stream."""
    request = {"model": "m", "messages": messages, **fields}
    with client.chat.completions.stream(**request) as stream:
        streamed = stream.get_final_completion()
    return client.chat.completions.create(**request).choices + streamed.choices


def calls_of(choice):
    functions = [call.function for call in choice.message.tool_calls or []]
    return [(function.name, json.loads(function.arguments)) for function in functions]


def reasoning_of(choice):
    fields = choice.message.model_extra
    assert fields.get("reasoning") == fields.get("reasoning_content")
    return fields.get("reasoning")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.known_fault
def test_calls_come_back_as_the_template_wrote_them(model, tmp_path):
    calls, special, _ = MODELS[model]
    with reciting(tmp_path, model, turn_with_calls(model), special) as client:
        choices = ask_both_ways(client, tools=TOOLS, n=2)
        for choice in choices:
            assert (calls_of(choice), choice.finish_reason) == (calls, "tool_calls")
            assert (reasoning_of(choice), choice.message.content or None) == (
                REASONING.get(model),
                None,
            )
        ids = [call.id for choice in choices for call in choice.message.tool_calls]
        assert len(set(ids)) == 4 * len(calls)

        # The template must take the reply back, with its ids.
        results = [
            {"role": "tool", "tool_call_id": id, "content": "Done"} for id in ids[: len(calls)]
        ]
        history = [*QUESTION, choices[0].message, *results]
        assert calls_of(ask_both_ways(client, history, tools=TOOLS)[0]) == calls


@pytest.mark.parametrize(
    "model",
    [
        "Qwen3",
        "Qwen3 Coder",
        "Llama 3.1",
        "Mistral Nemo",
        "MiniMax-M2",
        "MiniMax-M3",
        "Gemma 4",
        "Gemma 3",
        "SmolLM3",
        "DeepSeek-V3",
        "Kimi K2",
    ],
)
def test_forced_calls_are_in_the_models_syntax(model, tmp_path):
    calls, special, _ = MODELS[model]
    fields = {"tools": TOOLS, "max_tokens": 900, "seed": 1}
    with reciting(tmp_path, model, turn_with_calls(model), special) as client:
        named = {"type": "function", "function": {"name": "ring_bell"}}
        for choice in ask_both_ways(client, tool_choice=named, **fields):
            assert (calls_of(choice), reasoning_of(choice)) == ([RING], REASONING.get(model))
            assert (choice.message.content or None, choice.finish_reason) == (None, "tool_calls")
        for choice in ask_both_ways(client, tool_choice="required", **fields):
            assert calls_of(choice) == calls


SHORT = {"type": "string", "maxLength": 5}
TANGLED = {
    "type": "object",
    "properties": {
        "text": {**SHORT, "pattern": r"""^[\n "'\\<|>,})a]*$"""},
        "Either": {"anyOf": [SHORT, {"type": ["null", "boolean"]}, {"enum": [7, "7", "None"]}]},
        "odd key:": {"type": "array", "items": {"enum": [1.5, "", [], {"a": None}]}, "maxItems": 3},
        "deep": {"type": "object", "additionalProperties": False, "properties": {"a": SHORT}},
    },
    "required": ["text", "Either", "odd key:"],
    "additionalProperties": False,
}


@pytest.mark.parametrize("parser", ["gemma4", "pythonic", "minimax_m2", "gemma3", "qwen3_coder"])
def test_random_forced_calls_are_read_as_valid_arguments(parser, tmp_path):
    """What the model wants to say is never allowed, so it draws bytes at random."""
    tools = [{"type": "function", "function": {"name": "f", "parameters": TANGLED}}]
    fields = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False, "n": 40}
    flags = ["--tool-call-parser", parser]
    with reciting(tmp_path, "Qwen2.5", "\0" * 7, flags=flags) as client:
        reply = client.chat.completions.create(
            model="m", messages=QUESTION, max_tokens=900, seed=1, **fields
        )
    for choice in reply.choices:
        ((_, arguments),) = calls_of(choice)
        jsonschema.validate(arguments, TANGLED)
        assert not choice.message.content


def test_fields_that_limit_calls(tmp_path):
    text = turn_with_calls("Qwen2.5")
    with reciting(tmp_path, "Qwen2.5", text) as client:
        for choice in ask_both_ways(client, tools=TOOLS, parallel_tool_calls=False):
            assert calls_of(choice) == [RIDE]
        for fields in [{}, {"tools": TOOLS, "tool_choice": "none"}]:
            for choice in ask_both_ways(client, **fields):
                assert (choice.message.content, choice.finish_reason) == (text, "stop")
        cut = client.chat.completions.create(
            model="m", messages=QUESTION, tools=TOOLS, max_tokens=18
        )
        assert cut.choices[0].finish_reason == "length"
        assert json.dumps(RIDE[1]).startswith(
            cut.choices[0].message.tool_calls[0].function.arguments
        )

        for tools, field in [
            ({}, "tools"),
            ([7], "tools[0]"),
            ([{"type": "web_search"}], "tools[0].type"),
            ([TOOLS[0], {"function": {}}], "tools[1].function.name"),
            ([{"function": {"name": "f", "parameters": 7}}], "tools[0].function.parameters"),
        ]:
            with pytest.raises(openai.BadRequestError) as refusal:
                client.chat.completions.create(
                    model="m", messages=QUESTION, extra_body={"tools": tools}
                )
            assert refusal.value.param == field


@pytest.mark.known_fault
def test_a_template_can_open_the_reasoning_or_turn_it_off(tmp_path):
    with reciting(tmp_path / "open", "Qwen3 2507", "Hm.\n</think>\n\nSeven.", THINK) as client:
        for choice in ask_both_ways(client):
            assert (reasoning_of(choice), choice.message.content) == ("Hm.", "Seven.")
        for choice in ask_both_ways(client, extra_body={"include_reasoning": False}):
            assert (reasoning_of(choice), choice.message.content) == (None, "Seven.")
    with reciting(tmp_path / "off", "Qwen3", "Seven.", THINK) as client:
        off = {"chat_template_kwargs": {"enable_thinking": False}}
        for choice in ask_both_ways(client, extra_body=off):
            assert (reasoning_of(choice), choice.message.content) == (None, "Seven.")


@pytest.mark.parametrize(("model", "start"), [("Qwen3", "<think>"), ("Qwen3 2507", "")])
def test_a_constraint_starts_after_the_reasoning(model, start, tmp_path):
    choice = {"guided_choice": ["Eight."], "max_tokens": 40}
    with reciting(tmp_path, model, f"{start}Hm.\n</think>\n\nSeven.", THINK) as client:
        for reply in ask_both_ways(client, extra_body=choice):
            assert (reasoning_of(reply), reply.message.content) == ("Hm.", "Eight.")
        if start:
            off = {"chat_template_kwargs": {"enable_thinking": False}}
            for reply in ask_both_ways(client, extra_body=choice | off):
                assert (reasoning_of(reply), reply.message.content) == (None, "Eight.")


def test_flags_override_the_models_syntax(tmp_path):
    text = 'Hm.</think>[TOOL_CALLS][{"name": "ring_bell"}]'
    flags = ["--tool-call-parser", "mistral", "--reasoning-parser", "none"]
    with reciting(tmp_path, "Qwen3 2507", text, THINK, flags) as client:
        for choice in ask_both_ways(client, tools=TOOLS):
            assert (choice.message.content, calls_of(choice)) == ("Hm.</think>", [RING])
    for flag in flags[::2]:
        assert f"{flag} must be auto" in sailfin("serve", "nowhere", flag, "morse").stderr


def test_calls_in_an_unknown_syntax_are_refused(tmp_path):
    with (
        reciting(tmp_path, "Functionary", "Hello there.") as client,
        pytest.raises(openai.BadRequestError, match="--tool-call-parser"),
    ):
        ask_both_ways(client, tools=TOOLS)


@pytest.mark.known_fault
def test_kimi_is_shown_ids_of_its_own_form_and_thinking_is_a_switch(tmp_path):
    def turn(*names):
        calls = [
            {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
            for name in names
        ]
        results = [{"role": "tool", "tool_call_id": name, "content": name} for name in names[::-1]]
        return [{"role": "assistant", "tool_calls": calls}, *results]

    write_reciter(tmp_path, real_template("Kimi K2") + "{{ thinking }}", "Hello there.")
    messages = [*QUESTION, *turn("ride", "ring_bell"), *turn("ride")]
    with Server(tmp_path, "--device", DEVICE, "--num-gpu-blocks-override", 64) as server:
        switch = {"enable_thinking": False}
        reply = server.post("/tokenize", messages=messages, chat_template_kwargs=switch)
        prompt = server.post("/detokenize", tokens=reply["tokens"])["prompt"]
        server.assert_still_serves()
    ids = ["functions.ring_bell:1", "functions.ride:0", "functions.ride:2"]
    assert re.findall(r"Return of ([\w.:]+)", prompt) == ids
    assert prompt.endswith("False")


def test_gemma_4_reasons_before_a_call_and_after_its_result(tmp_path):
    call = '<|tool_call>call:ride{town:<|"|>Bodø<|"|>}<tool_call|>'
    flags = ["--reasoning-parser", "gemma4", "--tool-call-parser", "gemma4"]
    fields = {"tools": TOOLS, "reasoning_effort": "high", "tool_choice": "required"}
    text = f"<|channel>thought\nNorth.\n<channel|>{call}"
    with reciting(tmp_path, "Gemma 4, later", text, flags=flags) as client:
        choices = ask_both_ways(client, **fields)
        for choice in choices:
            assert (reasoning_of(choice), calls_of(choice)) == (
                "North.",
                [("ride", {"town": "Bodø"})],
            )
        turn = choices[0].message
        result = {"role": "tool", "tool_call_id": turn.tool_calls[0].id, "content": "Done"}
        prompt = prompt_of(client, [*QUESTION, turn, result], **fields)
        assert text in prompt and prompt.endswith("<tool_response|><|channel>thought\n")


def prompt_of(client, messages, **fields):
    fields |= {"max_tokens": 1, "extra_body": {"return_token_ids": True}}
    ids = client.chat.completions.create(model="m", messages=messages, **fields).prompt_token_ids
    url = str(client.base_url.join("/detokenize"))
    return client.post(url, cast_to=object, body={"tokens": ids})["prompt"]


def test_gemma_3_is_told_how_to_call_only_if_it_may(tmp_path):
    with reciting(tmp_path, "Gemma 3", "Hello there.") as client:
        assert '{"name": NAME' in prompt_of(client, QUESTION, tools=TOOLS)
        for fields in [{}, {"tools": TOOLS, "tool_choice": "none"}]:
            assert "NAME" not in prompt_of(client, QUESTION, **fields)


def test_pythonic_calls_are_read_and_forced(tmp_path):
    text = '[ride(floor=9, town="Bodø", stops=[1, 2.5]), ring_bell()]'
    wanted = [("ride", {"floor": 9, "town": "Bodø", "stops": [1, 2.5]}), RING]
    with reciting(tmp_path, "Gemma 3", text, flags=["--tool-call-parser", "pythonic"]) as client:
        for mode in ("auto", "required"):
            for choice in ask_both_ways(client, tools=TOOLS, tool_choice=mode):
                assert calls_of(choice) == wanted
        fields = {"tools": with_floor(strict=True), "parallel_tool_calls": False, "max_tokens": 40}
        reply = client.chat.completions.create(model="m", messages=QUESTION, seed=1, **fields)
        assert calls_of(reply.choices[0]) == [("ride", {"floor": 3})]


@pytest.mark.parametrize(
    ("calls", "reasoning", "is_separate"),
    [
        ("minimax_m2", "minimax_m2", True),
        ("minimax_m2", "minimax_m2_append_think", False),
        ("minimax-m2", "minimax-append-think", False),
    ],
)
def test_minimax_m2_has_the_peers_parsers(tmp_path, calls, reasoning, is_separate):
    flags = ["--tool-call-parser", calls, "--reasoning-parser", reasoning]
    with reciting(tmp_path, "MiniMax-M2", turn_with_calls("MiniMax-M2"), flags=flags) as client:
        for choice in ask_both_ways(client, tools=TOOLS):
            assert calls_of(choice) == [RIDE, RING]
            if is_separate:
                assert reasoning_of(choice) == "Nine is high."
            else:
                assert choice.message.content.rstrip() == "<think>Nine is high.\n</think>"


def test_a_name_that_the_syntax_cannot_hold_is_not_forced(tmp_path):
    tools = [{"type": "function", "function": {"name": "ring bell"}}]
    with (
        reciting(tmp_path, "Gemma 4", "Hello there.") as client,
        pytest.raises(openai.BadRequestError, match="cannot call 'ring bell'"),
    ):
        ask_both_ways(client, tools=tools, tool_choice="required")


def test_llamas_two_calls_can_be_sent_back(tmp_path):
    text = "; ".join(
        json.dumps({"name": name, "parameters": value}) for name, value in [RIDE, RING]
    )
    with reciting(tmp_path, "Llama 3.1", text) as client:
        message = ask_both_ways(client, tools=TOOLS)[-1].message
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": "Done"}
            for call in message.tool_calls
        ]
        for choice in ask_both_ways(client, [*QUESTION, message, *results], tools=TOOLS):
            assert calls_of(choice) == [RIDE, RING]


def test_qwens_xml_is_streamed_and_has_its_flag(tmp_path):
    text = turn_with_calls("Qwen3 Coder", [("ride", {"town": "A long way up the coast"})])
    flags = ["--tool-call-parser", "qwen3_coder"]
    with reciting(tmp_path, "Qwen2.5", text, flags=flags) as client:
        chunks = client.chat.completions.create(
            model="m", messages=QUESTION, tools=TOOLS, stream=True
        )
        calls = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
    pieces = [call.function.arguments for call in calls]
    assert json.loads("".join(pieces)) == {"town": "A long way up the coast"}
    assert max(map(len, pieces[1:])) < len("A long way")


FLOOR = {"type": "object", "properties": {"floor": {"enum": [3]}}, "required": ["floor"]}
AS_FLOOR = {"type": "json_schema", "json_schema": {"name": "floor", "schema": FLOOR}}


def with_floor(**fields):
    tools = copy.deepcopy(TOOLS)
    tools[0]["function"] |= {"parameters": {**FLOOR, "additionalProperties": False}, **fields}
    return tools


@pytest.mark.parametrize("model", MODELS)
def test_a_call_under_auto_meets_a_strict_tool_and_passes_a_response_format(model, tmp_path):
    said = ("ride", {"floor": 9})
    fields = {"max_tokens": 900, "seed": 1, "parallel_tool_calls": False}
    with reciting(tmp_path, model, turn_with_calls(model, [said]), MODELS[model][1]) as client:

        def calls(**more):
            reply = client.chat.completions.create(model="m", messages=QUESTION, **fields, **more)
            assert reasoning_of(reply.choices[0]) == REASONING.get(model)
            return calls_of(reply.choices[0])

        assert calls(tools=with_floor()) == [said]
        assert calls(tools=with_floor(), response_format=AS_FLOOR) == [said]
        beside_strict = with_floor()
        beside_strict[1]["function"]["strict"] = True
        assert calls(tools=beside_strict) == [said]
        for more in [{}, {"response_format": AS_FLOOR}]:
            assert calls(tools=with_floor(strict=True), **more) == [("ride", {"floor": 3})]


@pytest.mark.parametrize(
    "text",
    [
        '<|python_tag|>{"type": "function", "name": "ride", "parameters": {"floor": 9}}',
        '{"name":"ride","arguments":{"floor":9}}',
        '{"parameters": {"floor": 9}, "name": "ride", "id": 1}',
    ],
)
def test_llamas_other_spellings_meet_a_strict_tool(text, tmp_path):
    fields = {"tools": with_floor(strict=True), "parallel_tool_calls": False, "max_tokens": 300}
    with reciting(tmp_path, "Llama 3.1", text) as client:
        reply = client.chat.completions.create(model="m", messages=QUESTION, seed=1, **fields)
    assert calls_of(reply.choices[0]) == [("ride", {"floor": 3})]


def test_an_answer_beside_tools_is_free_or_meets_its_constraint(tmp_path):
    with reciting(tmp_path, "Qwen3", '<think>Hm.</think>{"floor": 9}', THINK) as client:

        def answer(**fields):
            reply = client.chat.completions.create(model="m", messages=QUESTION, seed=1, **fields)
            return reply.choices[0].message.content

        assert answer(tools=with_floor(strict=True)) == '{"floor": 9}'
        assert json.loads(answer(tools=TOOLS, response_format=AS_FLOOR)) == {"floor": 3}
        for constraint in [{"guided_regex": r'\{"flat'}, {"guided_choice": ['{"flat']}]:
            assert answer(tools=TOOLS, extra_body=constraint) == '{"flat'


@pytest.mark.known_fault
def test_a_call_ends_reasoning_that_was_left_open(tmp_path):
    text = '<think>I will ring.\n<tool_call>\n{"name": "ring_bell", "arguments": {}}\n</tool_call>'
    with reciting(tmp_path, "Qwen3", text, THINK) as client:
        for fields in [{}, {"tool_choice": "required"}, {"response_format": AS_FLOOR}]:
            for choice in ask_both_ways(client, tools=TOOLS, max_tokens=200, **fields):
                assert (reasoning_of(choice), calls_of(choice)) == ("I will ring.", [RING])
                assert choice.finish_reason == "tool_calls"


REASONED = "Try Result: 7.\n</think>\n\nSeven.\n\nResult: 8"


@pytest.mark.known_fault
@pytest.mark.parametrize(("model", "start"), [("Qwen3", "<think>"), ("Qwen3 2507", "")])
def test_stop_strings_apply_to_the_answer(model, start, tmp_path):
    with reciting(tmp_path, model, start + REASONED, THINK) as client:
        for stop, content in [
            (["Result:"], "Seven.\n\n"),
            (["\n\n"], "Seven."),
            (["Try"], "Seven.\n\nResult: 8"),
            (["Result:", "</think>"], None),
            (["</think>\n\nSev"], None),
        ]:
            for choice in ask_both_ways(client, stop=stop):
                assert reasoning_of(choice) == "Try Result: 7."
                assert (choice.message.content or None) == content

        ask = {"model": "m", "messages": QUESTION}
        whole = client.chat.completions.create(**ask, extra_body={"return_token_ids": True})
        third = whole.choices[0].token_ids[2]
        cut = client.chat.completions.create(**ask, extra_body={"stop_token_ids": [third]})
        assert cut.usage.completion_tokens == 3

        for choice in ask_both_ways(client, extra_body={"separate_reasoning": False}):
            assert (reasoning_of(choice), choice.message.content) == (None, start + REASONED)


def test_a_budget_ends_the_reasoning(tmp_path):
    thought = "One, two, three, four, five, six, and so forth."
    with reciting(tmp_path, "Qwen3", f"<think>{thought}</think>Seven.", THINK) as client:
        fields = {"thinking_token_budget": 4, "guided_choice": ["Eight."]}
        for choice in ask_both_ways(client, extra_body=fields, seed=1, max_tokens=60):
            assert (reasoning_of(choice), choice.message.content) == ("One, two, th", "Eight.")
        for choice in ask_both_ways(client, extra_body={"thinking_token_budget": -1}):
            assert reasoning_of(choice) == thought
        with pytest.raises(openai.BadRequestError, match="thinking_token_budget must be"):
            ask_both_ways(client, extra_body={"thinking_token_budget": -2})


def test_minimaxs_own_switch_follows_the_request(tmp_path):
    with reciting(tmp_path, "MiniMax-M3", "Hm.</mm:think>Seven.") as client:
        for fields, reasoning in [
            ({"thinking": {"type": "enabled"}}, "Hm."),
            ({"thinking": {"type": "adaptive"}}, None),
            (
                {"reasoning_effort": "none", "chat_template_kwargs": {"thinking_mode": "enabled"}},
                "Hm.",
            ),
        ]:
            assert reasoning_of(ask_both_ways(client, extra_body=fields)[0]) == reasoning
        body = {"messages": QUESTION, "reasoning_effort": "none"}
        root = str(client.base_url).removesuffix("v1/")
        tokens = client.post(f"{root}tokenize", cast_to=object, body=body)["tokens"]
        prompt = client.post(f"{root}detokenize", cast_to=object, body={"tokens": tokens})["prompt"]
        assert prompt.endswith("ai\n</mm:think>")
