"""/v1/responses, judged by the openai SDK's strict types and its stream helper."""

import contextlib
import json
import re

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from transformers.utils.chat_template_utils import render_jinja_template

from support.reciter import CUE, END, write_reciter
from support.server import DEVICE, TINY, Server
from support.templates import real_template

ROUTE = "/v1/responses"
KEY = "made-up"
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)
THOUGHT, REMARK, ANSWER = "Nine is high.", "Hold on, Tromsø!", "We have arrived."
PATCH = 'a "b"\n'
FLOOR = {"type": "object", "properties": {"floor": {"enum": [9]}}, "required": ["floor"]}
RIDE = {"type": "function", "name": "ride", "description": "Rides", "parameters": FLOOR}
LIFT = {"type": "namespace", "name": "lift", "description": "", "tools": [RIDE]}
EDIT = {"type": "custom", "name": "edit"}
SEARCH = {"type": "tool_search", "execution": "client"}
TOOLS = [LIFT, EDIT, SEARCH, {"type": "web_search"}]
CALLS = [("lift__ride", {"floor": 9}), ("edit", {"input": PATCH}), ("tool_search", {"query": "up"})]
REPLY = f"<think>\n{THOUGHT}\n</think>\n\n{REMARK}" + "".join(
    f"\n<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    for name, arguments in CALLS
)
QUESTION = {"role": "user", "content": "Take me up."}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    write_reciter(folder, real_template("Qwen3"), REPLY, ["<think>", "</think>"], ANSWER)
    flags = ["--device", DEVICE, "--num-gpu-blocks-override", 512, "--block-size", 16]
    with Server(folder, *flags, "--served-model-name", "m", "--api-key", KEY) as server:
        server.http.headers["Authorization"] = f"Bearer {KEY}"
        yield server


@pytest.fixture(scope="module")
def sdk(reciter):
    with openai.OpenAI(base_url=f"{reciter.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


def events_of(server, **fields):
    """Once their framing, numbers and types have been checked."""
    response = server.http.post(ROUTE, json={**fields, "stream": True})
    assert response.status_code == 200, response.text
    *texts, rest = response.content.decode().split("\n\n")
    assert rest == ""
    events = []
    for number, text in enumerate(texts):
        name, data = re.fullmatch("event: (.+)\ndata: (.+)", text).groups()
        events.append(EVENT.validate_json(data, strict=True))
        assert (events[-1].type, events[-1].sequence_number) == (name, number)
    return events


def ask_both_ways(server, **fields):
    whole = Response.model_validate_json(json.dumps(server.post(ROUTE, **fields)), strict=True)
    return whole, events_of(server, **fields)[-1].response


def prompt_of(server, **fields):
    reply = server.post(ROUTE, max_output_tokens=1, enable_response_messages=True, **fields)
    return reply["input_messages"][0]["message"].removesuffix(CUE)


def prompt_for(messages, functions=()):
    tools = [{"type": "function", "function": function} for function in functions] or None
    settings = {"chat_template": real_template("Qwen3"), "add_generation_prompt": True}
    return render_jinja_template([messages], tools, **settings)[0][0]


def test_each_piece_of_a_reply_is_an_item(reciter):
    for response in ask_both_ways(reciter, input="Up", tools=TOOLS, metadata={"a": "b"}):
        reasoning, message, ride, edit, search = response.output
        assert (reasoning.content[0].text, message.content[0].text) == (THOUGHT, REMARK)
        assert (ride.namespace, ride.name, ride.arguments) == ("lift", "ride", '{"floor": 9}')
        assert (edit.type, edit.name, edit.input) == ("custom_tool_call", "edit", PATCH)
        assert (search.type, search.arguments) == ("tool_search_call", {"query": "up"})
        assert len({item.id for item in response.output}) == 5
        assert len({call.call_id for call in (ride, edit, search)}) == 3
        assert (response.status, response.model, response.metadata) == (
            "completed",
            "m",
            {"a": "b"},
        )
        assert [tool.to_dict() for tool in response.tools] == TOOLS
    assert reciter.log.count('Skipping tools of the type "web_search"') == 1


def test_events_build_the_items_in_order(reciter, sdk):
    events = events_of(reciter, input="Up", tools=TOOLS)
    steps = [
        "reasoning_text.delta )+reasoning_text.done",
        "output_text.delta )+output_text.done",
        "function_call_arguments.delta )+function_call_arguments.done",
        "custom_tool_call_input.delta )custom_tool_call_input.done",
    ]
    items = [f"content_part.added ({step} content_part.done " for step in steps[:2]]
    items += [f"({step} " for step in steps[2:]] + [""]
    order = "".join(f"output_item.added {item}output_item.done " for item in items)
    names = " ".join(event.type.removeprefix("response.") for event in events)
    assert re.fullmatch(f"created in_progress {order}completed", names)

    output = events[-1].response.output
    assert [event.item for event in events if event.type.endswith("output_item.done")] == output
    texts = dict.fromkeys(range(4), "")
    for delta in (event for event in events if event.type.endswith(".delta")):
        assert delta.item_id == output[delta.output_index].id
        texts[delta.output_index] += delta.delta
    assert list(texts.values()) == [THOUGHT, REMARK, '{"floor": 9}', PATCH]
    with sdk.responses.stream(model="m", input="Up", tools=TOOLS) as stream:
        snapshots = [each.snapshot for each in stream if each.type == "response.output_text.delta"]
        assert snapshots[-1] == stream.get_final_response().output_text == REMARK


def test_a_reply_that_is_sent_back_is_the_prompt_that_was_cached(reciter, sdk):
    request = {"model": "m", "tools": TOOLS, "extra_body": {"enable_response_messages": True}}
    first = sdk.responses.create(input=[QUESTION], **request)
    ride, edit, search = first.output[2:]
    results = [
        {"type": "function_call_output", "call_id": ride.call_id, "output": "Up"},
        {"type": "custom_tool_call_output", "call_id": edit.call_id, "output": "Done"},
        {"type": "tool_search_output", "call_id": search.call_id, "tools": []},
    ]
    second = sdk.responses.create(input=[QUESTION, *first.output, *results], **request)
    assert second.output_text == ANSWER
    assert first.output_messages[0]["message"] == REPLY + END
    assert second.input_messages[0]["message"].startswith(
        first.input_messages[0]["message"] + REPLY
    )
    assert second.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - 16


def test_an_image_in_a_result_becomes_a_note(reciter):
    call = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
    parts = [{"type": "input_text", "text": "Seen"}, *IMAGE["content"], {"type": "input_file"}]
    result = {"type": "function_call_output", "call_id": "1", "output": parts}
    notes = [f"[The {kind} is left out: you can only read text.]" for kind in ("image", "file")]
    assert "\n".join(["Seen", *notes]) in prompt_of(reciter, input=[QUESTION, call, result])


def test_items_make_the_prompt_that_transformers_makes(reciter):
    def parts(kind, *texts):
        return [{"type": kind, "text": text} for text in texts]

    items = [
        {"role": "developer", "content": parts("input_text", "Be", "brief")},
        {"type": "agent_message", "content": parts("input_text", "Hi")},
        {"type": "reasoning", "summary": [], "encrypted_content": "abc"},
        {"type": "message", "role": "assistant", "content": parts("output_text", "Hello")},
        {"type": "additional_tools", "role": "developer", "tools": [LIFT]},
        QUESTION,
        {"type": "reasoning", "summary": parts("summary_text", THOUGHT)},
        {
            "type": "function_call",
            "call_id": "1",
            "namespace": "lift",
            "name": "ride",
            "arguments": "{}",
        },
        {"role": "assistant", "content": REMARK},
        {"type": "function_call_output", "call_id": "1", "output": parts("input_text", "Up")},
    ]
    call = {"function": {"name": "lift__ride", "arguments": {}}}
    messages = [
        {"role": "system", "content": "Serve\n\nBe\nbrief"},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
        QUESTION,
        {
            "role": "assistant",
            "content": REMARK,
            "reasoning_content": THOUGHT,
            "tool_calls": [call],
        },
        {"role": "tool", "content": "Up"},
    ]
    function = {"name": "lift__ride", "description": "Rides", "parameters": FLOOR}
    assert prompt_of(reciter, instructions="Serve", input=items) == prompt_for(messages, [function])


def test_an_unfinished_answer_is_continued(reciter):
    begun = {"role": "assistant", "content": "Floor", "status": "incomplete"}
    assert prompt_of(reciter, input=[QUESTION, begun]).endswith("Floor")
    assert prompt_of(reciter, input=[QUESTION, begun | {"status": "completed"}]).endswith(
        "assistant\n"
    )


def test_which_tools_the_model_sees(reciter):
    def seen(tools, *items, **fields):
        prompt = prompt_of(reciter, input=[QUESTION, *items], tools=tools, **fields)
        return re.findall(r'"function": {"name": "(\w+)"', prompt)

    deferred = RIDE | {"defer_loading": True}
    found = {"type": "tool_search_output", "call_id": "1", "tools": [deferred]}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [EDIT, {"type": "web_search"}]}
    assert seen(TOOLS) == ["lift__ride", "edit", "tool_search"]
    assert seen(TOOLS, tool_choice=allowed) == ["edit"]
    assert seen([deferred, deferred]) == ["ride"]
    assert seen([SEARCH, deferred]) == ["tool_search"]
    assert seen([SEARCH, deferred], found) == ["tool_search", "ride"]
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: WORD"}
    tools = [EDIT | {"format": grammar}, LIFT | {"description": "Of the north tower"}]
    prompt = prompt_of(reciter, input="Up", tools=tools)
    assert "start: WORD" in prompt and "Of the north tower" in prompt


def test_usage_counts_the_tokens(reciter):
    for response in ask_both_ways(reciter, input="Up", enable_response_messages=True):
        usage, tokens = response.usage, response.output_messages[0]["tokens"]
        assert (
            usage.input_tokens
            == reciter.post("/tokenize", messages=[{"role": "user", "content": "Up"}])["count"]
        )
        assert (usage.output_tokens, usage.total_tokens) == (
            len(tokens),
            usage.input_tokens + len(tokens),
        )
        count = usage.output_tokens_details.reasoning_tokens
        texts = [
            reciter.post("/detokenize", tokens=tokens[:end])["prompt"] for end in (count - 1, count)
        ]
        assert ["</think>" in text for text in texts] == [False, True]


@pytest.mark.parametrize("most", [3, 16, 32])
def test_a_reply_that_is_cut_is_incomplete(reciter, most):
    for response in ask_both_ways(reciter, input="Up", tools=TOOLS, max_output_tokens=most):
        assert (response.status, response.usage.output_tokens) == ("incomplete", most)
        assert response.incomplete_details.reason == "max_output_tokens"
        *earlier, last = (item.status for item in response.output)
        assert set(earlier) <= {"completed"} and last == "incomplete"


def test_reasoning_and_parallel_calls_can_be_left_out(reciter):
    fields = {"tools": TOOLS, "include_reasoning": False, "parallel_tool_calls": False}
    for response in ask_both_ways(reciter, input="Up", **fields):
        assert [item.type for item in response.output] == ["message", "function_call"]
    assert prompt_of(reciter, input="Up", reasoning={"effort": "none"}).endswith("</think>\n\n")


class Forecast(pydantic.BaseModel):
    rains: bool


def test_structured_text_parses(client, model):
    response = client.responses.parse(
        model=model, input="Will it rain?", text_format=Forecast, temperature=0
    )
    assert isinstance(response.output_parsed, Forecast)


@pytest.mark.parametrize("choice", ["required", {"type": "function", "name": "ride"}])
def test_a_call_can_be_forced(server, choice):
    fields = {"tools": [LIFT], "tool_choice": choice, "parallel_tool_calls": False}
    for response in ask_both_ways(server, input="Hello", temperature=0, **fields):
        (call,) = response.output
        assert (call.namespace, call.name, json.loads(call.arguments)) == (
            "lift",
            "ride",
            {"floor": 9},
        )


def test_a_format_leaves_calls_possible(tmp_path):
    text = '<tool_call>\n{"name": "ride", "arguments": {"floor": 9}}\n</tool_call>'
    write_reciter(tmp_path, real_template("Qwen2.5"), text, after_result='{"rains": true}')
    schema = {"type": "json_schema", "name": "forecast", "schema": Forecast.model_json_schema()}
    fields = {"tools": [RIDE | {"strict": True}], "text": {"format": schema}, "temperature": 0}
    with Server(tmp_path, "--device", DEVICE, "--num-gpu-blocks-override", 256) as server:
        (call,) = server.post(ROUTE, input=[QUESTION], **fields)["output"]
        result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Up"}
        for response in ask_both_ways(server, input=[QUESTION, call, result], **fields):
            assert response.output_text == '{"rains": true}'


def test_text_and_logprobs_are_those_of_a_chat(server):
    shared = {"temperature": 0.8, "top_k": 20, "seed": 5, "top_logprobs": 2}
    chat = server.post(
        "/v1/chat/completions", messages=[QUESTION], max_tokens=4, logprobs=True, **shared
    )
    (choice,) = chat["choices"]
    for response in ask_both_ways(server, input=[QUESTION], max_output_tokens=4, **shared):
        (part,) = response.output[0].content
        assert part.text == choice["message"]["content"]
        for ours, theirs in zip(part.logprobs, choice["logprobs"]["content"], strict=True):
            assert (ours.bytes, len(ours.top_logprobs)) == (theirs["bytes"], 2)
            assert ours.logprob == pytest.approx(theirs["logprob"], abs=0.1)


def test_logprobs_leave_out_the_reasoning_and_its_markers(tmp_path):
    write_reciter(
        tmp_path,
        real_template("Qwen3"),
        f"<think>\n{THOUGHT}\n</think>\n\n{REMARK}",
        ["<think>", "</think>"],
    )
    with Server(tmp_path, "--device", DEVICE, "--num-gpu-blocks-override", 256) as server:
        for response in ask_both_ways(server, input="Up", include=["message.output_text.logprobs"]):
            first, *rest = (bytes(each.bytes) for each in response.output[1].content[0].logprobs)
            # The model's tokens cut through markers, so the first may begin within one.
            joined = b"".join([first, *rest])
            assert joined.endswith(REMARK.encode()) and len(joined) - len(first) < len(
                REMARK.encode()
            )


IMAGE = {"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}
BAD_SCHEMA = {"type": "string", "pattern": "("}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"background": True}, "background", "stores nothing"),
        ({"prompt": {"id": "1"}}, "prompt", "stores nothing"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input[0]", "send the item itself"),
        ({"input": None}, "input", "input"),
        ({"input": []}, "input", "at least one"),
        ({"input": [QUESTION, {"role": "user"}]}, "input[1].content", "required"),
        ({"input": [{"role": "robot", "content": "a"}]}, "input[0].role", "developer"),
        ({"input": [{"type": "mcp_call"}]}, "input[0].type", "mcp_call"),
        ({"input": [IMAGE]}, "input[0].content[0].type", "only text"),
        ({"tools": [{"type": "function", "function": RIDE}]}, "tools[0].name", "beside `type`"),
        ({"tools": [LIFT, RIDE | {"name": "lift__ride"}]}, "tools[1]", "rename one"),
        ({"tools": [RIDE | {"name": f"f{i}"} for i in range(1025)]}, "tools", "at most 1024"),
        ({"tools": [RIDE | {"strict": True, "parameters": BAD_SCHEMA}]}, "tools", "tools"),
        ({"tools": TOOLS, "tool_choice": {"type": "web_search"}}, "tool_choice.type", "runs no"),
        ({"tools": TOOLS, "tool_choice": RIDE | {"name": "fly"}}, "tool_choice.name", "fly"),
        ({"tool_choice": "required"}, "tool_choice", "no tools"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "required"),
        (
            {"text": {"format": {"type": "json_schema", "schema": BAD_SCHEMA}}},
            "text.format",
            "pattern",
        ),
        ({"text": {"format": {"type": "json_object"}}, "regex": "a"}, "text.format", "only one"),
        ({"max_output_tokens": 0}, "max_output_tokens", "at least 1"),
        ({"top_logprobs": 21}, "top_logprobs", "20"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort", "medium"),
        ({"n": 2}, "n", "must be 1"),
    ],
)
def test_a_bad_request_names_its_field(reciter, fields, param, cause, stream):
    response = reciter.http.post(ROUTE, json={"input": "Up", "stream": stream, **fields})
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (400, param) and cause in error["message"]


@pytest.mark.parametrize("length", [5000, 500_000])
def test_a_long_prompt_has_openais_code_unless_it_is_truncated(sdk, length):
    with pytest.raises(openai.BadRequestError) as raised:
        sdk.responses.create(model="m", input="a" * length)
    assert (raised.value.code, raised.value.param) == ("context_length_exceeded", "input")
    cut = sdk.responses.create(
        model="m", input="a" * length, truncation="auto", max_output_tokens=6
    )
    assert cut.usage.total_tokens == 4096


def test_it_needs_the_key_and_counts_in_the_metrics(reciter):
    def generated():
        page = reciter.http.get("/metrics").text
        return float(re.search(r"^vllm:generation_tokens_total\S* (\S+)", page, re.MULTILINE)[1])

    wrong = reciter.http.post(ROUTE, json={"input": "Up"}, headers={"Authorization": "Bearer no"})
    assert wrong.status_code == 401
    before = generated()
    ask_both_ways(reciter, input="Up", max_output_tokens=5)
    assert generated() == before + 10


def test_it_is_admitted_as_others_are_and_a_shutdown_ends_its_stream(model):
    limits = ["--max-num-seqs", 1, "--max-queued-requests", 1, "--shutdown-timeout", 0.1]
    # Long enough for a fast machine, too.
    limits += ["--num-gpu-blocks-override", 512]
    request = {"model": model, "input": "Hi", "stream": True, "extra_body": {"ignore_eos": True}}
    with Server(model, *TINY, *limits) as server, contextlib.ExitStack() as stack:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)
        stack.enter_context(client)
        stack.enter_context(client.responses.create(**request))
        server.wait_for(running=1)
        waiting = stack.enter_context(client.responses.create(**request))
        assert server.http.post(ROUTE, json={"input": "Hi"}).status_code == 503
        server.process.terminate()
        with pytest.raises(openai.APIError, match="shut down"):
            list(waiting)
        assert server.process.wait(10) == 0
