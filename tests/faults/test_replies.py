"""Faults of other engines in what a reply says, on every route that generates.

The model's tokens are bytes, and a constraint forces its text.
"""

import json
import math

import pytest

from support.reciter import write_reciter
from support.server import DEVICE, Server
from support.templates import real_template

pytestmark = pytest.mark.known_fault

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
GENERATE = "/generate"
ROUTES = [COMPLETIONS, CHAT, "/invocations", GENERATE]
QUESTION = [{"role": "user", "content": "Hello"}]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
ONE_FIELD = {"type": "object", "properties": {"n": {"const": 7}}, "required": ["n"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reciter")
    text = "<think>Hm.\n</think>\n\nSeven."
    write_reciter(folder, real_template("Qwen3"), text, ["<think>", "</think>"])
    with Server(folder, "--device", DEVICE, "--num-gpu-blocks-override", 256) as running:
        yield running


def body_for(route, max_tokens=64, seed=3, **fields):
    if route == GENERATE:
        sampling = {"max_new_tokens": max_tokens, "sampling_seed": seed, **fields}
        return {"text": "Hello", "sampling_params": sampling}
    prompt = {"prompt": "Hello"} if route == COMPLETIONS else {"messages": QUESTION, **NO_THINKING}
    return {**prompt, "max_tokens": max_tokens, "seed": seed, **fields}


def forcing(route, text, **fields):
    """`text` is a regular expression too."""
    return body_for(route, **{"regex" if route == GENERATE else "guided_regex": text}, **fields)


def text_of(choice):
    return (choice.get("message") or choice.get("delta") or {}).get("content") or choice.get("text")


def both_ways(server, route, body):
    """The text and the finish reason, which must not depend on streaming."""
    whole, chunks = server.post(route, **body), server.stream(route, **body)
    if route == GENERATE:
        assert all(whole["text"].startswith(chunk["text"]) for chunk in chunks)
        ends = [
            (it["text"], it["meta_info"]["finish_reason"]["type"]) for it in (whole, chunks[-1])
        ]
    else:
        ends = []
        for choices in (whole["choices"], [chunk["choices"][0] for chunk in chunks]):
            text = "".join(text_of(choice) or "" for choice in choices)
            ends.append((text, choices[-1]["finish_reason"]))
    assert ends[0] == ends[1]
    return ends[0]


@pytest.mark.parametrize("route", ROUTES)
def test_a_character_may_be_cut_short(server, route):
    for count in range(1, 7):
        text = "🦀🦀".encode()[:count].decode(errors="replace")
        assert both_ways(server, route, forcing(route, "🦀🦀", max_tokens=count)) == (
            text,
            "length",
        )


@pytest.mark.parametrize("route", ROUTES)
def test_a_stop_string_is_held_back_and_a_false_start_is_released(server, route):
    for stop, text in [("en blu", "red gre"), ("blue!", "red green blue")]:
        body = forcing(route, "red green blue", stop=stop)
        assert both_ways(server, route, body) == (text, "stop")


def test_the_bytes_of_logprobs_join_to_the_content_and_all_are_finite(server):
    body = forcing(CHAT, "雪 café", logprobs=True, top_logprobs=3, temperature=0.02, top_k=1)
    streamed = [chunk["choices"][0] for chunk in server.stream(CHAT, **body)]
    for choices in (server.post(CHAT, **body)["choices"], streamed):
        *entries, end = [entry for choice in choices for entry in choice["logprobs"]["content"]]
        assert "".join(text_of(choice) or "" for choice in choices) == "雪 café"
        assert b"".join(bytes(entry["bytes"]) for entry in entries) == "雪 café".encode()
        for entry in [*entries, end]:
            assert len(entry["top_logprobs"]) == 3
            assert all(math.isfinite(it["logprob"]) for it in [entry, *entry["top_logprobs"]])


@pytest.mark.parametrize("route", ROUTES)
def test_seeded_choices_differ_repeat_and_are_all_counted(server, route):
    body = forcing(route, "[a-d.]{12}", n=6, temperature=1, stop=".")
    runs = set()
    for _ in range(20):
        if route == GENERATE:
            choices = server.post(route, **body)
            counts = [choice["meta_info"]["completion_tokens"] for choice in choices]
            assert counts == [len(choice["output_ids"]) for choice in choices]
        else:
            reply = server.post(route, **body, return_token_ids=True)
            choices = reply["choices"]
            assert [choice["index"] for choice in choices] == list(range(6))
            assert reply["usage"]["completion_tokens"] == sum(len(c["token_ids"]) for c in choices)
        runs.add(tuple(text_of(choice) or "" for choice in choices))
    (texts,) = runs
    assert len(texts) == 6 and len(set(texts)) > 1
    assert not any("." in text for text in texts)


def test_a_schema_starts_after_the_thinking(server):
    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": ONE_FIELD}}
    body = {"messages": QUESTION, "response_format": schema, "seed": 1, "max_tokens": 500}
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, **body)]
    for parts in (deltas, [server.post(CHAT, **body)["choices"][0]["message"]]):
        assert "".join(part.get("reasoning") or "" for part in parts) == "Hm."
        assert json.loads("".join(part.get("content") or "" for part in parts)) == {"n": 7}


def spellings_of(route, schema):
    if route == GENERATE:
        return [{"json_schema": json.dumps(schema)}]
    named = {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}
    return [
        {"guided_json": schema},
        {"structured_outputs": {"json": schema}},
        {"response_format": named},
    ]


@pytest.mark.parametrize("route", ROUTES)
def test_a_schema_is_enforced_or_refused_in_every_spelling(server, route):
    for fields in spellings_of(route, {"enum": ["up", "down"]}):
        text, _ = both_ways(server, route, body_for(route, **fields))
        assert json.loads(text) in ("up", "down")
    for schema in [{"type": "banana"}, {"$ref": "#/$defs/gone"}, {"enum": []}]:
        for fields in spellings_of(route, schema):
            assert_refused(server, route, body_for(route, **fields))


def assert_refused(server, route, body):
    """Before any event, though it asks for a stream. Returns the message."""
    response = server.http.post(route, json={**body, "stream": True})
    assert (response.status_code, response.headers["content-type"]) == (400, "application/json")
    return response.json()["error"]["message"]


@pytest.mark.parametrize("route", ROUTES)
def test_the_first_id_past_either_end_of_the_vocabulary_is_refused(server, route):
    least = {"min_new_tokens" if route == GENERATE else "min_tokens": 2}
    for token in [server.info()["vocab_size"], -1]:
        for fields in [{"stop_token_ids": [token], **least}, {"logit_bias": {token: 1}}]:
            assert str(token) in assert_refused(server, route, body_for(route, **fields))


@pytest.mark.parametrize("route", ROUTES)
def test_a_prompt_that_is_too_long_is_refused_before_its_stream(server, route):
    context = server.info()["max_model_len"]
    body = json.loads(json.dumps(body_for(route)).replace("Hello", "x" * context))
    assert str(context) in assert_refused(server, route, body)


@pytest.mark.parametrize("route", [*ROUTES, "/tokenize", "/detokenize"])
@pytest.mark.parametrize("bad", [b"\xff", b"\\ud800"])
def test_broken_unicode_gets_a_refusal_in_sound_unicode(server, route, bad):
    response = server.http.post(route, content=b'{"model": "a%sb"}' % bad)
    assert response.status_code == 400
    json.loads(response.content.decode())["error"]["message"].encode()


def test_so_it_does_outside_the_body(server):
    for path in ["/%FF", "/v1/models/%FF", "/v1/models/a" + "%F0%9F%A6%80" * 100]:
        response = server.http.get(path)
        assert response.status_code == 404
        assert json.loads(response.content.decode())["error"]["message"]
    response = server.http.post(CHAT, json=body_for(CHAT), headers={b"x-request-id": b"\xff"})
    assert json.loads(response.content.decode())["id"].endswith("\ufffd")
