"""Anthropic's Messages API, as its own SDK sees it. A model recites what a real template writes."""

import contextlib
import itertools
import json
import uuid

import anthropic
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from support.reciter import BEGIN, END, write_reciter
from support.server import DEVICE, TINY, Server
from support.templates import real_template

ROUTE = "/v1/messages"
KEY = "made-up"
PAGE_SIZE = 16
FLAGS = ["--served-model-name", "m", "--api-key", KEY, "--block-size", PAGE_SIZE]
QUESTION = {"role": "user", "content": "Take me up."}
SCHEMA = {"type": "object", "properties": {"floor": {"type": "integer"}}, "required": ["floor"]}
RIDE = {"name": "ride", "description": "Rides.", "input_schema": SCHEMA}
RING = {"name": "ring", "description": "Rings.", "input_schema": {"type": "object"}}
SAYING = (
    "<think>\nNine is high.\n</think>\n\nUp to Tromsø!\n"
    '<tool_call>\n{"name": "ride", "arguments": {"floor": 9}}\n</tool_call>\n'
    '<tool_call>\n{"name": "ring", "arguments": {}}\n</tool_call>'
)
THOUGHT = {"type": "thinking", "thinking": "Nine is high."}
TEXT = {"type": "text", "text": "Up to Tromsø!"}
RIDING = {"type": "tool_use", "name": "ride", "input": {"floor": 9}}
RINGING = {"type": "tool_use", "name": "ring", "input": {}}


@contextlib.contextmanager
def client_of(*arguments):
    with Server(*arguments, *FLAGS) as server:
        server.http.headers["x-api-key"] = KEY
        # It refuses a reply that does not fit the SDK's types.
        strict = {"_strict_response_validation": True, "max_retries": 0}
        with anthropic.Anthropic(base_url=server.url, api_key=KEY, **strict) as client:
            client.server = server
            yield client


def reciting(folder, text, model="Qwen3", special=("<think>", "</think>")):
    write_reciter(folder, real_template(model), text, special)
    return client_of(folder, "--device", DEVICE, "--num-gpu-blocks-override", 512)


@pytest.fixture(scope="module")
def claude(tmp_path_factory):
    with reciting(tmp_path_factory.mktemp("reciter"), SAYING) as client:
        yield client


def request_of(**fields):
    return {"model": "m", "max_tokens": 500, "messages": [QUESTION]} | fields


def ask_both_ways(client, **fields):
    """A whole reply, and the one that the SDK joins from a stream."""
    with client.messages.stream(**request_of(**fields)) as stream:
        streamed = stream.get_final_message()
    return client.messages.create(**request_of(**fields)), streamed


def blocks_of(message):
    keys = {"type", "text", "thinking", "name", "input"}
    return [block.model_dump(include=keys) for block in message.content]


def prompt_length(usage):
    return usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens


def test_thinking_text_and_calls_are_blocks(claude):
    replies = ask_both_ways(claude, tools=[RIDE, RING])
    for reply in replies:
        assert blocks_of(reply) == [THOUGHT, TEXT, RIDING, RINGING]
        assert (reply.stop_reason, reply.stop_sequence, reply.model) == ("tool_use", None, "m")
        assert reply.content[0].signature
    assert len({block.id for reply in replies for block in reply.content[2:]}) == 4
    chat = claude.server.post("/v1/chat/completions", messages=[QUESTION])
    assert {reply.usage.output_tokens for reply in replies} == {chat["usage"]["completion_tokens"]}


def test_a_stream_has_named_events_in_order(claude):
    response = claude.server.http.post(
        f"{ROUTE}?beta=true", json=request_of(tools=[RIDE, RING], stream=True)
    )
    *events, rest = response.text.split("\n\n")
    assert rest == ""
    steps = []
    for event in events:
        name, text = event.split("\n")
        data = json.loads(text.removeprefix("data: "))
        assert name == f"event: {data['type']}"
        step = (data.get("delta", {}).get("type", data["type"]), data.get("index"))
        steps += [step] if step not in steps[-1:] else []
    deltas = [["thinking_delta", "signature_delta"], ["text_delta"], *[["input_json_delta"]] * 2]
    blocks = [["content_block_start", *names, "content_block_stop"] for names in deltas]
    assert steps == [
        ("message_start", None),
        *[(name, index) for index, names in enumerate(blocks) for name in names],
        ("message_delta", None),
        ("message_stop", None),
    ]


@pytest.mark.parametrize(
    ("fields", "blocks", "reason", "sequence"),
    [
        (
            {"stop_sequences": ["high", " to"]},
            [THOUGHT, TEXT | {"text": "Up"}],
            "stop_sequence",
            " to",
        ),
        ({"stop_sequences": ["</tool_call>"]}, [THOUGHT, TEXT, RIDING], "tool_use", None),
        ({"max_tokens": 1}, [TEXT | {"text": ""}], "max_tokens", None),
        ({"max_tokens": 0}, [], "max_tokens", None),
        (
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            [THOUGHT, TEXT, RIDING],
            "tool_use",
            None,
        ),
        (
            {"tool_choice": {"type": "none"}},
            [THOUGHT, TEXT | {"text": SAYING[SAYING.index("Up") :]}],
            "end_turn",
            None,
        ),
    ],
)
def test_how_a_reply_ends(claude, fields, blocks, reason, sequence):
    for reply in ask_both_ways(claude, tools=[RIDE, RING], **fields):
        assert blocks_of(reply) == blocks
        assert (reply.stop_reason, reply.stop_sequence) == (reason, sequence)


def test_a_call_that_is_cut_off_is_not_to_be_run(claude):
    whole, streamed = ask_both_ways(claude, tools=[RIDE], stop_sequences=["9"])
    assert whole.stop_reason == streamed.stop_reason == "stop_sequence"
    assert whole.content[-1].input == {"unparsed": '{"floor": '}
    length = whole.usage.output_tokens - 1
    for reply in ask_both_ways(claude, tools=[RIDE], max_tokens=length):
        assert (reply.stop_reason, reply.content[-1].type) == ("max_tokens", "tool_use")


UP = {"type": "object", "properties": {"up": {"const": True}}, "required": ["up"]}
FORMAT = {"type": "json_schema", "schema": UP}


@pytest.mark.parametrize("choice", [{"type": "any"}, {"type": "tool", "name": "lift"}])
def test_a_call_can_be_forced(claude, choice):
    choice = choice | {"disable_parallel_tool_use": True}
    tools = [{"name": "lift", "input_schema": UP}]
    for reply in ask_both_ways(claude, tools=tools, tool_choice=choice):
        assert blocks_of(reply) == [THOUGHT, RIDING | {"name": "lift", "input": {"up": True}}]
        assert reply.stop_reason == "tool_use"


def test_a_strict_tool_gets_only_what_its_schema_allows(claude):
    tools = [RIDE | {"input_schema": UP, "strict": True}]
    reply = claude.messages.create(**request_of(tools=tools, stop_sequences=["</tool_call>"]))
    assert blocks_of(reply)[2] == RIDING | {"input": {"up": True}}


@pytest.mark.parametrize("body", [{"output_config": {"format": FORMAT}}, {"output_format": FORMAT}])
def test_a_format_holds_for_the_answer(claude, body):
    for reply in ask_both_ways(claude, extra_body=body):
        assert blocks_of(reply)[0] == THOUGHT
        assert json.loads(reply.content[1].text) == {"up": True}


def test_thinking_ends_at_its_budget(claude):
    thinking = {"type": "enabled", "budget_tokens": 2}
    thought = claude.messages.create(**request_of(thinking=thinking)).content[0].thinking
    assert THOUGHT["thinking"].startswith(thought) and thought != THOUGHT["thinking"]


def test_a_model_that_knows_only_short_ids_takes_its_call_back(tmp_path):
    saying = '[TOOL_CALLS][{"name": "ride", "arguments": {"floor": 9}}]'
    with reciting(tmp_path, saying, "Mistral Nemo", ["[TOOL_CALLS]"]) as client:
        # It does not reason, and so stays within any budget.
        fields = {"tools": [RIDE], "thinking": {"type": "enabled", "budget_tokens": 1024}}
        first = client.messages.create(**request_of(**fields))
        result = {"type": "tool_result", "tool_use_id": first.content[0].id, "content": "Done"}
        history = [QUESTION, first.to_param(), {"role": "user", "content": [result]}]
        for reply in (first, *ask_both_ways(client, messages=history, **fields)):
            assert blocks_of(reply) == [RIDING]


def text(words):
    return {"type": "text", "text": words}


def turn(role, *blocks, **fields):
    return {"role": role, "content": list(blocks)} | fields


def said(role, content, **fields):
    return {"role": role, "content": content} | fields


def function(tool, **changes):
    fields = {"name": tool["name"], "description": tool["description"]}
    return {"type": "function", "function": fields | {"parameters": tool["input_schema"]} | changes}


def result(*blocks, **fields):
    return {"type": "tool_result", "tool_use_id": "a", "content": list(blocks)} | fields


def change(kind, name):
    return {"type": kind, "tool": {"type": "tool_reference", "name": name}}


CALL = turn("assistant", RIDING | {"id": "a"})
CALLS = [{"function": {"name": "ride", "arguments": {"floor": 9}}}]
CALLED = said("assistant", "", tool_calls=CALLS)
HEADER = "x-anthropic-billing-header: cc_version=2.1.358.81b; cch=7f3a1;"
LATER = {"defer_loading": True}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
DOCUMENT = {"type": "document", "title": "Map", "source": {"type": "text", "data": "Nine floors."}}
FOUND = {"type": "search_result", "title": "Lift", "source": "wiki", "content": [text("It works.")]}
# The fields of a request, and the arguments with which transformers writes the same prompt.
PROMPTS = {
    "system blocks": (
        {
            "system": [
                text(HEADER),
                text("Be"),
                text("brief.") | {"cache_control": {"type": "ephemeral"}},
            ]
        },
        {"messages": [said("system", "Be\nbrief."), QUESTION]},
    ),
    "a billing header in a string": (
        {"system": f"{HEADER}\nBe brief."},
        {"messages": [said("system", "Be brief."), QUESTION]},
    ),
    "a billing header alone": ({"messages": [said("system", HEADER), QUESTION]}, {}),
    "later system messages": (
        {
            "messages": [
                QUESTION,
                turn("system", text("Old"), clear_at="next_user_message"),
                turn("system", text("Kept")),
                said("assistant", "No."),
                QUESTION,
                said("system", "New", clear_at="next_user_message"),
            ]
        },
        {
            "messages": [
                QUESTION,
                said("system", "Kept"),
                said("assistant", "No."),
                QUESTION,
                said("system", "New"),
            ]
        },
    ),
    "turns of one role": (
        {"messages": [turn("user", DOCUMENT, FOUND), QUESTION]},
        {"messages": [said("user", "Map\nNine floors.\nLift\nwiki\nIt works.\nTake me up.")]},
    ),
    "thinking, a call and its result": (
        {
            "messages": [
                QUESTION,
                turn("assistant", THOUGHT, {"type": "redacted_thinking", "data": "x"}, TEXT),
                CALL,
                turn("user", result(content="Stuck", is_error=True)),
            ],
            "tools": [RIDE],
        },
        {
            "messages": [
                QUESTION,
                CALLED | {"content": TEXT["text"], "reasoning_content": THOUGHT["thinking"]},
                said("tool", "Error: Stuck"),
            ],
            "tools": [function(RIDE)],
        },
    ),
    "text beside a result, and an image in it": (
        {"messages": [QUESTION, CALL, turn("user", text("Well?"), result(text("See"), IMAGE))]},
        {
            "messages": [
                QUESTION,
                CALLED,
                said("tool", "See\n[The image is left out: you can only read text.]"),
                said("user", "Well?"),
            ]
        },
    ),
    "a deferred tool, and examples": (
        {"tools": [RING | LATER, RIDE | {"input_examples": [{"floor": 1}]}]},
        {"tools": [function(RIDE, description='Rides.\nExample: {"floor": 1}')]},
    ),
    "a tool that was found": (
        {
            "messages": [
                QUESTION,
                CALL,
                turn("user", result({"type": "tool_reference", "tool_name": "ring"})),
            ],
            "tools": [RING | LATER, RIDE],
        },
        {
            "messages": [QUESTION, CALLED, said("tool", "You can now call ring.")],
            "tools": [function(RIDE), function(RING)],
        },
    ),
    "tools that come and go": (
        {
            "messages": [
                QUESTION,
                turn(
                    "system",
                    change("tool_addition", "ring"),
                    change("tool_removal", "ride"),
                    {
                        "type": "tool_addition",
                        "tool": {"type": "tool_definition", "definition": RIDE | {"name": "fall"}},
                    },
                ),
            ],
            "tools": [RIDE, RING | LATER],
        },
        {"tools": [function(RING), function(RIDE, name="fall")]},
    ),
    "no thinking": (
        {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}},
        {"enable_thinking": False},
    ),
    "variables": ({"chat_template_kwargs": {"enable_thinking": False}}, {"enable_thinking": False}),
    "a prefill": (
        {"messages": [QUESTION, said("assistant", "Floor")]},
        {"messages": [QUESTION, said("assistant", "Floor")], "continue_final_message": True},
    ),
    "an empty prefill": ({"messages": [QUESTION, said("assistant", "")]}, {}),
}


@pytest.mark.parametrize("case", PROMPTS)
def test_the_prompt_is_what_transformers_writes(claude, case):
    """The prefix cache compares the two, as it is warmed with the one and then hit by the other."""
    fields, arguments = PROMPTS[case]
    arguments = {"messages": [QUESTION], "bos_token": BEGIN, "eos_token": END} | arguments
    (prompt,), _ = render_jinja_template(
        [arguments.pop("messages")],
        chat_template=real_template("Qwen3"),
        add_generation_prompt="continue_final_message" not in arguments,
        **arguments,
    )
    server, own = claude.server, {"max_tokens": 1, "cache_salt": uuid.uuid4().hex}
    length = server.post("/v1/completions", prompt=prompt, **own)["usage"]["prompt_tokens"]
    cached = (length - 1) // PAGE_SIZE * PAGE_SIZE
    assert server.post(ROUTE, **request_of(**fields, **own))["usage"] == {
        "input_tokens": length - cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": cached,
        "output_tokens": 1,
    }
    assert server.post(f"{ROUTE}/count_tokens", **request_of(**fields)) == {"input_tokens": length}


@pytest.mark.parametrize("model", ["Qwen3", "Qwen3.5", "Mistral Nemo", "MiniMax-M3"])
def test_new_headers_and_reminders_leave_the_conversation_cached(model, tmp_path):
    history = [QUESTION, said("system", "The lift is old.")]
    usages = []
    with reciting(tmp_path, "Hello", model) as client:
        for step in range(3):
            system = [text(f"{HEADER} {step}"), text("Be brief.")]
            fields = request_of(system=system, messages=history, tools=[RIDE])
            usages.append(client.messages.create(**fields).usage)
            call = turn("assistant", THOUGHT, RIDING | {"id": f"call{step:05}"})
            done = turn("user", result(text("Up"), tool_use_id=f"call{step:05}"))
            history += [call, done, said("system", f"Reminder {step}. " * 40)]
    for earlier, later in itertools.pairwise(usages):
        assert prompt_length(later) > prompt_length(earlier) + len(history[-1]["content"])
        assert later.cache_read_input_tokens >= prompt_length(earlier) - 2 * PAGE_SIZE


def test_the_latest_effort_reaches_the_template(tmp_path):
    write_reciter(tmp_path, "{{ reasoning_effort }}", "Hello")
    with client_of(tmp_path, "--device", DEVICE, "--num-gpu-blocks-override", 16) as client:
        later = turn("system", output_config={"effort": "low"})
        for messages, effort in [([QUESTION], "medium"), ([QUESTION, later], "low")]:
            count = client.messages.count_tokens(
                model="m", messages=messages, output_config={"effort": "medium"}
            )
            assert count.input_tokens == len(effort)


def test_counting_has_the_limit_of_tokenizing(model):
    with (
        client_of(model, *TINY, "--max-model-len", 64, "--max-tokenize-tokens", 64) as client,
        pytest.raises(anthropic.BadRequestError, match="--max-tokenize-tokens"),
    ):
        client.messages.count_tokens(model="m", messages=[said("user", "a " * 64)])


def test_what_one_request_writes_to_the_cache_the_next_reads(claude):
    request = request_of(extra_body={"cache_salt": uuid.uuid4().hex}, max_tokens=0)
    start, *_, delta, _ = claude.messages.create(**request, stream=True)
    cold, warm = start.message.usage, claude.messages.create(**request).usage
    assert cold.model_dump(exclude_none=True) == delta.usage.model_dump(exclude_none=True)
    assert cold.cache_read_input_tokens == warm.cache_creation_input_tokens == 0
    assert cold.cache_creation_input_tokens == warm.cache_read_input_tokens > 0
    assert prompt_length(cold) == prompt_length(warm)


def test_a_long_prompt_is_counted_but_refused_in_the_words_that_agents_read(claude):
    messages = [said("user", "a" * 5000)]
    count = claude.messages.count_tokens(model="m", messages=messages).input_tokens
    with pytest.raises(
        anthropic.BadRequestError, match=f"prompt is too long: {count} tokens > 4096 maximum"
    ):
        claude.messages.create(**request_of(messages=messages), stream=True)


def assert_error(response, status, kind, words):
    body = response.json()
    assert words in body["error"].pop("message")
    assert (response.status_code, body) == (status, {"type": "error", "error": {"type": kind}})


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "max_tokens is required"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"top_p": 2}, "top_p"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"stop_sequences": ["a" * 70000]}, "stop_sequences has 70000 bytes"),
        ({"messages": []}, "at least one message"),
        ({"messages": [said("tool", "Hi")]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content is required"),
        ({"messages": [turn("user", IMAGE)]}, "messages[0].content[0] is an image"),
        ({"messages": [turn("user", THOUGHT)]}, "messages[0].content[0].type 'thinking'"),
        ({"messages": [turn("user", DOCUMENT | {"citations": {"enabled": True}})]}, "citations"),
        ({"messages": [QUESTION, turn("system", change("tool_removal", "x"))]}, "tool.name"),
        ({"system": [change("tool_addition", "ride")]}, "system[0].type"),
        ({"tools": [{"type": "web_search_20250305"}]}, "'web_search_20250305' is not supported"),
        ({"tools": [{"name": "ride"}]}, "tools[0].input_schema is required"),
        ({"tools": [RIDE | {"name": str(n)} for n in range(1025)]}, "at most 1024"),
        ({"tools": [RIDE], "tool_choice": {"type": "tool", "name": "fly"}}, "'fly'"),
        ({"tool_choice": {"type": "any"}}, "there are no tools"),
        ({"thinking": {"type": "enabled"}}, "thinking.budget_tokens is required"),
        ({"output_config": {"effort": "all"}}, "output_config.effort"),
        ({"output_config": {"format": {"schema": {"type": "lift"}}}}, "output_config.format"),
        ({"output_config": {"task_budget": {}}}, "task_budget is not supported"),
        ({"mcp_servers": [{}]}, "mcp_servers is not supported"),
        ({"kv_transfer_params": {"a": 1}}, "kv_transfer_params is not supported"),
    ],
)
def test_a_bad_field_is_named(claude, fields, words):
    response = claude.server.http.post(ROUTE, json=request_of(**fields))
    assert_error(response, 400, "invalid_request_error", words)


@pytest.mark.parametrize("route", [ROUTE, f"{ROUTE}/count_tokens"])
def test_the_key_is_in_either_header_and_all_errors_have_anthropics_shape(claude, route):
    def post(headers, **fields):
        return claude.server.http.post(route, json=request_of(**fields), headers=headers)

    wrong = {"x-api-key": "wrong"}
    assert post(wrong | {"authorization": f"Bearer {KEY}"}).status_code == 200
    assert post({"authorization": "Bearer wrong"}).status_code == 200
    assert_error(post(wrong), 401, "authentication_error", "x-api-key")
    assert_error(post({"x-api-key": ""}), 401, "authentication_error", "x-api-key")
    assert_error(post(wrong | {"origin": "https://a.example"}), 403, "permission_error", "origin")
    assert_error(post({}, model="claude"), 404, "not_found_error", "this server has 'm'")
    assert_error(claude.server.http.post(route, content="{"), 400, "invalid_request_error", "body")


def test_it_is_queued_counted_and_cut_off_as_any_other_request(model):
    flags = ["--max-num-seqs", 1, "--max-queued-requests", 1, "--shutdown-timeout", 0]
    with client_of(model, *TINY, *flags, "--no-enable-prefix-caching") as client:
        server = client.server
        usage = client.messages.create(**request_of(max_tokens=1)).usage
        assert usage.cache_creation_input_tokens == 0
        counters = [line.split() for line in server.http.get("/metrics").text.splitlines()]
        (prompts,) = (
            line[-1] for line in counters if line[0].startswith("vllm:prompt_tokens_total")
        )
        assert float(prompts) == usage.input_tokens > PAGE_SIZE

        endless = {"prompt": [[7]] * 64, "max_tokens": 4000, "ignore_eos": True, "stream": True}
        with server.http.stream("POST", "/v1/completions", json=endless):
            server.wait_for(running=1)
            queued = client.messages.create(**request_of(), stream=True)
            response = server.http.post(ROUTE, json=request_of())
            assert_error(response, 503, "overloaded_error", "--max-queued-requests")
            assert client.messages.count_tokens(model="m", messages=[QUESTION]).input_tokens > 0
            server.process.terminate()
            with pytest.raises(anthropic.APIStatusError, match="shut down") as raised:
                list(queued)
            assert raised.value.body["error"]["type"] == "overloaded_error"
        server.process.wait()
