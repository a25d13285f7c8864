"""gpt-oss's prompts and replies, against OpenAI's library, through all three APIs."""

import contextlib
import json
import re

import anthropic
import openai
import pytest

from python.scripts import PACKAGE_ROOT, TINY_KEYWORDS
from support import harmony
from support.reciter import write_reciter
from support.server import DEVICE, TINY, Server, sailfin
from support.templates import real_template
from text.tokenizer import real_tokenizers

CHAT = "/v1/chat/completions"
PARAMETERS = {
    "type": "object",
    "properties": {
        "town": {"type": "string", "description": "Where"},
        "floors": {"type": "array", "items": {"type": "integer"}},
    },
    "required": ["town"],
}
RIDE = {"name": "ride", "description": "Rides", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": RIDE}]
TROMSO, BODO = '{"town":"Tromsø"}', '{"town":"Bodø"}'
QUESTION = {"role": "user", "content": "Take me up."}


def said(text, channel=None, role="assistant"):
    message = harmony.library().Message.from_role_and_content(harmony.library().Role(role), text)
    return message.with_channel(channel) if channel else message


def called(arguments, channel="commentary"):
    call = said(arguments, channel).with_recipient("functions.ride")
    return call.with_content_type("<|constrain|>json")


def answered(text):
    lib = harmony.library()
    result = lib.Message.from_author_and_content(lib.Author.new("tool", "functions.ride"), text)
    return result.with_channel("commentary").with_recipient("assistant")


def calling(*arguments, **fields):
    calls = [
        {"id": f"id{number}", "type": "function", "function": {"name": "ride", "arguments": text}}
        for number, text in enumerate(arguments)
    ]
    return {"role": "assistant", "tool_calls": calls, **fields}


def result(text, number=0):
    return {"role": "tool", "tool_call_id": f"id{number}", "content": text}


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    """With the real vocabulary and template."""
    folder = tmp_path_factory.mktemp("gpt-oss")
    real_tokenizers.gpt_oss().save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"chat_template": real_template("gpt-oss"), "eos_token": "<|return|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    with open(f"{model}/config.json") as file:
        config = json.load(file) | {"vocab_size": 201_088, "hidden_size": 144}
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 200_002}))
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, *TINY) as running:
        yield running


def assert_prompt(ids, dialogue, instructions=None, has_tools=True, effort="Medium"):
    lib, encoding = harmony.library(), harmony.encoding()
    date = re.search(r"Current date: (\S+)", encoding.decode(ids))[1]
    system = lib.SystemContent.new().with_conversation_start_date(date)
    opening = [said(system.with_reasoning_effort(lib.ReasoningEffort(effort)), role="system")]
    developer = lib.DeveloperContent.new()
    if instructions:
        developer = developer.with_instructions(instructions)
    if has_tools:
        developer = developer.with_function_tools([lib.ToolDescription.new(**RIDE)])
    if instructions or has_tools:
        opening.append(said(developer, role="developer"))
    messages = [*opening, said(QUESTION["content"], role="user"), *dialogue]
    conversation = lib.Conversation.from_messages(messages)
    wanted = encoding.render_conversation_for_completion(conversation, lib.Role.ASSISTANT)
    assert encoding.decode(ids) == encoding.decode(wanted)
    assert ids == wanted


def prompt_of(server, messages, **fields):
    reply = server.post(CHAT, messages=messages, max_tokens=1, return_token_ids=True, **fields)
    return reply["prompt_token_ids"]


@pytest.mark.parametrize(
    ("fields", "effort"),
    [
        ({}, "Medium"),
        ({"reasoning_effort": "high"}, "High"),
        ({"reasoning_effort": "xhigh"}, "High"),
        ({"reasoning_effort": "none"}, "Low"),
        ({"thinking": {"type": "disabled"}}, "Low"),
    ],
)
def test_the_opening_has_the_effort(server, fields, effort):
    assert_prompt(prompt_of(server, [QUESTION], **fields), [], has_tools=False, effort=effort)


@pytest.mark.parametrize("tools", [TOOLS, None])
def test_instructions_become_one_developer_message(server, tools):
    rules = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Go."}]
    ids = prompt_of(server, [*rules, QUESTION], tools=tools)
    assert_prompt(ids, [], "Be brief.\n\nGo.", has_tools=bool(tools))


def test_reasoning_goes_back_between_calls_until_an_answer_follows(server):
    turn = calling(TROMSO, BODO, reasoning="Two rides.", content="On my way.")
    history = [QUESTION, turn, result('Said "up"', 1), result("Done")]
    dialogue = [said("Two rides.", "analysis"), said("On my way.", "commentary")]
    dialogue += [called(TROMSO), called(BODO), answered('Said "up"'), answered("Done")]
    assert_prompt(prompt_of(server, history, tools=TOOLS), dialogue)

    history += [{"role": "assistant", "content": "Here."}, {"role": "user", "content": "Again"}]
    dialogue += [said("Here.", "final"), said("Again", role="user")]
    assert_prompt(prompt_of(server, history, tools=TOOLS), dialogue)

    # The library is given only the reasoning since the last answer, as its documentation asks.
    history += [calling(BODO, reasoning_content="One more."), result("Done")]
    dialogue += [said("One more.", "analysis"), called(BODO), answered("Done")]
    assert_prompt(prompt_of(server, history, tools=TOOLS), dialogue[1:])


def test_pythons_chat_passes_reasoning_back_too(folder, monkeypatch):
    monkeypatch.syspath_prepend(PACKAGE_ROOT)
    from sailfin import LLM, SamplingParams

    history = [QUESTION, calling(BODO, reasoning="One ride."), result("Done")]
    with LLM(str(folder), **TINY_KEYWORDS) as llm:
        (output,) = llm.chat(history, SamplingParams(max_tokens=1), tools=TOOLS)
    dialogue = [said("One ride.", "analysis"), called(BODO), answered("Done")]
    assert_prompt(output.prompt_token_ids, dialogue)


def test_odd_histories_are_shown_or_refused(server):
    late = [QUESTION, result("Stray"), {"role": "system", "content": "Late"}]
    begun = {"role": "assistant", "content": "It is"}
    ending = {"continue_final_message": True, "add_generation_prompt": False}
    text = harmony.encoding().decode(prompt_of(server, [*late, begun], **ending))
    assert text.endswith(
        "Stray<|end|><|start|>developer<|message|># Instructions\n\nLate<|end|>"
        "<|start|>assistant<|channel|>final<|message|>It is"
    )
    for body, field in [
        ({"messages": [QUESTION, {"role": "narrator", "content": "So"}]}, "messages[1]"),
        ({"messages": [QUESTION, calling(BODO)], **ending}, "continue_final_message"),
        ({"messages": [begun], "tools": TOOLS, "tool_choice": "required", **ending}, "tool_choice"),
    ]:
        assert server.http.post(CHAT, json=body).json()["error"]["param"] == field


def test_a_tool_may_have_a_listed_number_as_its_default(server):
    floor = {"type": "integer", "enum": [1, 2], "default": 2}
    tool = {"name": "lift", "parameters": {"type": "object", "properties": {"floor": floor}}}
    ids = prompt_of(server, [QUESTION], tools=[{"type": "function", "function": tool}])
    assert "floor?: number, // default: 2" in harmony.encoding().decode(ids)


def test_a_call_token_ends_the_reply_though_the_config_lacks_it(server):
    reply = server.post(CHAT, messages=[QUESTION], max_tokens=9, logit_bias={200_012: 100})
    assert reply["usage"]["completion_tokens"] == 1


def test_whatever_passes_a_constraint_is_read_alike_by_the_library(server):
    """The weights are random, and lean to the special tokens and to what ends a value."""
    encoding, lib = harmony.encoding(), harmony.library()
    favoured = [*range(200_002, 200_009), *(encoding.encode(text)[0] for text in '"}')]
    lift = {"type": "object", "properties": {"floor": {"enum": [3, 4]}}, "required": ["floor"]}
    tool = {"name": "lift", "parameters": lift | {"additionalProperties": False}}
    fields = {"tools": [{"type": "function", "function": tool}], "tool_choice": "required"}
    fields |= {"logit_bias": dict.fromkeys(favoured, 30), "thinking_token_budget": 3, "n": 6}
    reply = server.post(
        CHAT, messages=[QUESTION], max_tokens=120, seed=1, return_token_ids=True, **fields
    )
    for choice in reply["choices"]:
        text = encoding.decode(choice["token_ids"][:-1]) + "<|call|>"
        ids = encoding.encode(text, allowed_special="all")
        *_, theirs = encoding.parse_messages_from_completion_tokens(ids, lib.Role.ASSISTANT)
        (ours,) = (call["function"] for call in choice["message"]["tool_calls"])
        assert theirs.recipient.partition("<|")[0] == f"functions.{ours['name']}"
        assert theirs.content[0].text == ours["arguments"]
        assert json.loads(ours["arguments"])["floor"] in (3, 4)


@contextlib.contextmanager
def reciting(folder, messages, flags=()):
    """What the library writes for these messages, less the token that ends a reply."""
    encoding = harmony.encoding()
    text = "".join(encoding.decode(encoding.render(message)) for message in messages)
    text = text.removeprefix("<|start|>assistant").rpartition("<|")[0]
    write_reciter(folder, real_template("gpt-oss"), text, end="<|return|>")
    limits = ["--device", DEVICE, "--num-gpu-blocks-override", 512, "--served-model-name", "m"]
    with Server(folder, *limits, *flags) as running:
        yield running


def message_of(server, **fields):
    """The reasoning, the content and the calls, which a stream must give too."""
    request = {"model": "m", "messages": [QUESTION], "max_tokens": 300, "seed": 1}
    request["extra_body"] = fields
    with (
        openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as client,
        client.chat.completions.stream(**request) as stream,
    ):
        replies = [stream.get_final_completion(), client.chat.completions.create(**request)]
    streamed, whole = (
        (
            message.model_extra.get("reasoning"),
            message.content or None,
            [call.function.arguments for call in message.tool_calls or []],
        )
        for message in (reply.choices[0].message for reply in replies)
    )
    assert streamed == whole
    return whole


def test_an_answer_meets_stops_budgets_and_constraints(tmp_path):
    with reciting(
        tmp_path, [said("Say nine.", "analysis"), said("Floor nine.", "final")]
    ) as served:
        assert message_of(served) == ("Say nine.", "Floor nine.", [])
        assert message_of(served, stop=["in", "assistant"]) == ("Say nine.", "Floor n", [])
        for tools in (None, TOOLS):
            chosen = message_of(served, guided_choice=["Floor nine!"], tools=tools)
            assert chosen == ("Say nine.", "Floor nine!", [])
        strict = [{"type": "function", "function": RIDE | {"strict": True}}]
        assert message_of(served, tools=strict) == ("Say nine.", "Floor nine.", [])
        reasoning, content, _ = message_of(served, thinking_token_budget=1, guided_choice=["Up"])
        assert "Say nine.".startswith(reasoning) and len(reasoning) < 7 and content == "Up"


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--enable-auto-tool-choice --tool-call-parser openai --reasoning-parser openai_gptoss",
        "--tool-call-parser gpt-oss --reasoning-parser gpt-oss",
    ],
)
def test_a_call_is_read_and_forced(tmp_path, flags):
    with reciting(tmp_path, [said("Go.", "analysis"), called(TROMSO)], flags.split()) as served:
        for choice in ("auto", "required", {"type": "function", "function": {"name": "ride"}}):
            assert message_of(served, tools=TOOLS, tool_choice=choice) == ("Go.", None, [TROMSO])


def test_responses_and_messages_take_their_own_replies_back(tmp_path):
    turn = [said("Go.", "analysis"), said("On my way.", "commentary"), called(TROMSO, "analysis")]
    with reciting(tmp_path, turn) as served:
        history = [QUESTION, calling(TROMSO, reasoning="Go.", content="On my way."), result("Done")]
        size = served.post("/tokenize", messages=history, tools=TOOLS)["count"]

        with openai.OpenAI(base_url=f"{served.url}/v1", api_key="unused") as client:
            request = {"model": "m", "tools": [{"type": "function", "strict": False, **RIDE}]}
            with client.responses.stream(input=[QUESTION], **request) as stream:
                reply = stream.get_final_response()
            thought, _, call = reply.output
            assert (thought.content[0].text, reply.output_text) == ("Go.", "On my way.")
            assert (call.name, call.arguments) == ("ride", TROMSO)
            assert 0 < reply.usage.output_tokens_details.reasoning_tokens < 20
            done = {"type": "function_call_output", "call_id": call.call_id, "output": "Done"}
            items = [item.model_dump(exclude_none=True) for item in reply.output]
            again = client.responses.create(input=[QUESTION, *items, done], **request)
            assert again.usage.input_tokens == size

        with anthropic.Anthropic(base_url=served.url, api_key="unused") as client:
            tool = {"name": "ride", "description": "Rides", "input_schema": PARAMETERS}
            request = {"model": "m", "tools": [tool]}
            with client.messages.stream(messages=[QUESTION], max_tokens=300, **request) as stream:
                reply = stream.get_final_message()
            thought, text, call = reply.content
            assert (thought.thinking, text.text) == ("Go.", "On my way.")
            assert (call.input, reply.stop_reason) == (json.loads(TROMSO), "tool_use")
            done = {"type": "tool_result", "tool_use_id": call.id, "content": "Done"}
            blocks = [block.model_dump(exclude_none=True) for block in reply.content]
            turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [done]}]
            count = client.messages.count_tokens(messages=[QUESTION, *turns], **request)
            # The arguments come back as an object, which is written with a space.
            assert count.input_tokens == size + 1


def test_harmony_is_the_format_of_both_parsers_or_of_neither():
    flags = ["--tool-call-parser", "hermes", "--reasoning-parser", "gpt-oss"]
    assert "cannot be used with" in sailfin("serve", "nowhere", *flags).stderr
