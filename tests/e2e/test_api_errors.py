"""A bad request gets a 4xx in OpenAI's shape that names the field, and disturbs no other."""

import json

import openai
import pytest

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Hello"}]
GOOD = {COMPLETIONS: {"prompt": "Hello"}, CHAT: {"messages": MESSAGES}}
PAST_VOCABULARY = 10**6
IMAGE = {"type": "image_url", "image_url": {"url": "x"}}

BAD_ON_BOTH_ROUTES = {
    "model": [7],
    "temperature": [-1, "hot", True],
    "top_p": [-0.1, 1.5],
    "top_k": [-2, 1.5],
    "min_p": [-0.1, 2],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0],
    "seed": [2**63, 1e30, "7"],
    "n": [0, -1, 2**40],
    "max_tokens": [0, -1, 2**64],
    "max_completion_tokens": [0],
    "min_tokens": [-1, 3],
    "stop": [7, [7], [""], {}, ["x" * 40_000] * 2],
    "stop_token_ids": [7, [-1], [PAST_VOCABULARY], [2**32], ["7"]],
    "logit_bias": [[], {"x": 1}, {"7x": 1}, {"7": "x"}, {"-1": 1}, {str(2**32): 1}, {"7": 101}],
    "ignore_eos": ["yes"],
    "echo": [1],
    "stream": ["true"],
    "stream_options": [{"include_usage": True}, []],
    "tools": [[{"type": "function", "function": {"name": "ring_bell"}}]],
    "prompt_logprobs": [-1, 1000],
    "best_of": [2],
    "truncate_prompt_tokens": [0, -2, "7"],
    "priority": [1.5, 2**63],
    "cache_salt": ["", 7, "x" * 257],
}
BAD_ON_ONE_ROUTE = {
    COMPLETIONS: {
        "prompt": [None, "", [], [[]], 7, {}, [None], [7, "x"], [[[7]]], [-1], [PAST_VOCABULARY]],
        "logprobs": [-2, 1000, True],
        "suffix": ["x"],
    },
    CHAT: {
        "messages": [
            None,
            [],
            "Hello",
            [{"role": "user", "content": "word " * 5000}],
        ],
        "logprobs": [3],
        "top_logprobs": [2],
        "chat_template_kwargs": ["x"],
        "reasoning_effort": ["hard"],
        "documents": ["x"],
        "chat_template": ["{{ messages }}"],
    },
}


def bad_fields():
    for route, own in BAD_ON_ONE_ROUTE.items():
        for field, values in {**BAD_ON_BOTH_ROUTES, **own}.items():
            for value in values:
                yield pytest.param(route, field, value, id=f"{route}-{field}={value!r:.40}")


def error_of(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    error = json.loads(response.content.decode("utf-8"))["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["code"] == status and error["message"]
    return error


@pytest.mark.parametrize(("route", "field", "value"), list(bad_fields()))
def test_bad_field_is_named(server, route, field, value):
    response = server.http.post(route, json={**GOOD[route], "max_tokens": 2, field: value})
    assert error_of(response, 400)["param"] == field


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        (CHAT, {"messages": ["Hello"]}, "messages[0]"),
        (CHAT, {"messages": [{"content": "Hello"}]}, "messages[0].role"),
        (CHAT, {"messages": [*MESSAGES, {"role": "user", "content": 7}]}, "messages[1].content"),
        (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0].type"),
        (CHAT, {"logprobs": True, "top_logprobs": 1000}, "top_logprobs"),
        (CHAT, {"add_generation_prompt": True, "continue_final_message": True}, "continue_final"),
        (COMPLETIONS, {"echo": True, "logprobs": 1000}, "logprobs"),
        (COMPLETIONS, {"echo": True, "prompt": [PAST_VOCABULARY]}, "prompt"),
        (COMPLETIONS, {"prompt": ["Hello"] * 100, "n": 1000}, "prompt"),
        (COMPLETIONS, {"prompt": [[7]] * 70_000, "n": 0}, "prompt"),
        (COMPLETIONS, {"prompt": [[7]] * 100, "stop_token_ids": [7] * 50_000}, "prompt"),
        (COMPLETIONS, {"stream": True, "prompt": [7] * 5000}, "prompt"),
        (COMPLETIONS, {"stream": True, "stream_options": {"include_usage": 1}}, "stream_options."),
        (COMPLETIONS, {"prompt": [7] * 4000, "n": 60_000, "echo": True}, "n"),
        (COMPLETIONS, {"prompt": [7] * 4000, "n": 60_000, "return_token_ids": True}, "n"),
        (COMPLETIONS, {"prompt": [[7] * 2000] * 2, "n": 500, "prompt_logprobs": 20}, "n"),
        ("/tokenize", {}, "prompt"),
        ("/tokenize", {"prompt": [7]}, "prompt"),
        ("/detokenize", {}, "tokens"),
        ("/detokenize", {"tokens": [-1]}, "tokens"),
    ],
)
def test_bad_combination_is_named(server, route, fields, param):
    response = server.http.post(route, json={**GOOD.get(route, {}), **fields})
    assert error_of(response, 400)["param"].startswith(param)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"prompt": "Hello"',
        b'{"prompt": "Hello", "model": "\xff"}',
        b'{"prompt": "\\ud800"}',
        b'{"prompt": "Hello", "temperature": NaN}',
        b'{"prompt": "Hello", "temperature": 1e999}',
        b"[" * 100_000,
    ],
    ids=lambda body: repr(body[:48]),
)
@pytest.mark.known_fault
def test_malformed_body_gets_valid_utf8(server, body):
    assert error_of(server.http.post(COMPLETIONS, content=body), 400)["param"] is None


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_official_client_raises_the_fitting_errors(client, model):
    with pytest.raises(openai.NotFoundError) as unknown:
        client.chat.completions.create(model="雪" * 1000, messages=MESSAGES)
    assert unknown.value.param == "model" and len(unknown.value.message) < 1000
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        client.completions.create(model=model, prompt=[7] * 5000, stream=True)


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
def test_a_text_far_beyond_the_context_is_refused_before_it_is_all_tokenized(server, route):
    text = "雪 word " * 20_000
    fields = (
        {"messages": [{"role": "user", "content": text}]} if route == CHAT else {"prompt": text}
    )
    error = error_of(server.http.post(route, json=fields), 400)
    assert error["param"] in fields
    assert "too long: over 8192 tokens > 4096 maximum" in error["message"]
    assert server.post("/tokenize", **fields)["count"] > 20_000
    cut = server.post(route, **fields, truncate_prompt_tokens=3, max_tokens=1)
    assert cut["usage"]["prompt_tokens"] == 3


def test_unknown_route_and_wrong_method(server):
    error_of(server.http.get("/v1/nothing"), 404)
    response = server.http.get(COMPLETIONS)
    error_of(response, 405)
    assert response.headers["allow"] == "POST"


@pytest.mark.known_fault
def test_bad_requests_leave_a_running_neighbour_alone(server):
    request = {"prompt": "1, 2, 3,", "max_tokens": 8, "temperature": 0}
    alone = server.post(COMPLETIONS, **request)["choices"][0]["text"]
    with server.http.stream("POST", COMPLETIONS, json={**request, "stream": True}) as neighbour:
        for bad in ({"stop_token_ids": [-1], "min_tokens": 2}, {"prompt": [[7], [-1]]}):
            error_of(server.http.post(COMPLETIONS, json={**request, **bad}), 400)
        events = [line[len("data: ") :] for line in neighbour.iter_lines() if "choices" in line]
    assert "".join(json.loads(event)["choices"][0]["text"] for event in events) == alone


@pytest.mark.parametrize("route", [COMPLETIONS, CHAT])
def test_bad_words_that_leave_a_constraint_no_token_are_the_requests_fault(server, route):
    fields = {**GOOD[route], "guided_regex": "12", "bad_words": ["2"]}
    error = error_of(server.http.post(route, json=fields), 400)
    assert error["param"] == "bad_words"
    assert server.stream(route, **fields)[-1] == {"error": error}
