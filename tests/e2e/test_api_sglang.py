"""SGLang's /generate, against the completions route."""

import pytest

ROUTE = "/generate"
PROMPTS = ["The capital of France is", "1, 2, 3,"]
GREEDY = {"temperature": 0, "max_new_tokens": 6}


def completion(server, prompt, **fields):
    request = {"temperature": 0, "max_tokens": 6, "return_token_ids": True, **fields}
    return server.post("/v1/completions", prompt=prompt, **request)["choices"][0]


def test_one_prompt_gets_an_object_and_several_an_array(server):
    due = [completion(server, prompt) for prompt in PROMPTS]
    assert server.post(ROUTE, text=PROMPTS[0], sampling_params=GREEDY, rid="r") == {
        "text": due[0]["text"],
        "output_ids": due[0]["token_ids"],
        "meta_info": {
            "id": "r",
            "prompt_tokens": 5,
            "cached_tokens": 0,
            "completion_tokens": 6,
            "finish_reason": {"type": "length", "length": 6},
        },
    }
    ids = [choice["prompt_token_ids"] for choice in due]
    replies = server.post(ROUTE, input_ids=ids, sampling_params=GREEDY | {"n": 2}, rid=["a", "b"])
    assert [(reply["meta_info"]["id"], reply["text"]) for reply in replies] == [
        (id, choice["text"]) for id, choice in zip("ab", due, strict=True) for _ in range(2)
    ]


def test_a_stream_is_cumulative(server):
    events = server.stream(ROUTE, text=PROMPTS, sampling_params=GREEDY)
    for index, prompt in enumerate(PROMPTS):
        *early, last = (event for event in events if event["index"] == index)
        assert last["text"] == completion(server, prompt)["text"]
        assert last["meta_info"]["finish_reason"]["type"] == "length"
        for event in early:
            assert last["text"].startswith(event["text"])
            assert event["meta_info"]["finish_reason"] is None


def test_stops_and_the_default_length(server):
    params = GREEDY | {"stop": "5", "no_stop_trim": True}
    reply = server.post(ROUTE, text=PROMPTS[1], sampling_params=params)
    assert reply["text"] == " 4, 5"
    assert reply["meta_info"]["finish_reason"] == {"type": "stop", "matched": "5"}
    reply = server.post(ROUTE, text="a", sampling_params={"ignore_eos": True})
    assert len(reply["output_ids"]) == 128


def test_logprobs_start_where_asked(server):
    due = completion(server, PROMPTS[0], echo=True, logprobs=2)
    ids = due["prompt_token_ids"] + due["token_ids"]
    scored = list(zip(due["logprobs"]["token_logprobs"], ids, strict=True))
    asking = {"text": PROMPTS[0], "return_logprob": True, "top_logprobs_num": 2}
    meta = server.post(ROUTE, sampling_params=GREEDY, logprob_start_len=2, **asking)["meta_info"]
    listed = meta["input_token_logprobs"] + meta["output_token_logprobs"]
    assert listed == [[None, ids[2], None], *([*pair, None] for pair in scored[3:])]
    assert [top[0] for top in meta["output_top_logprobs"]] == meta["output_token_logprobs"]
    assert [top and len(top) for top in meta["input_top_logprobs"]] == [None, 2, 2]

    only_scores = server.post(
        ROUTE, sampling_params={"max_new_tokens": 0}, logprob_start_len=0, **asking
    )
    assert (only_scores["text"], len(only_scores["meta_info"]["input_token_logprobs"])) == ("", 5)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"text": None}, "text"),
        ({"input_ids": [1]}, "text"),
        ({"text": None, "input_ids": [10**6]}, "input_ids"),
        ({"sampling_params": [{}]}, "sampling_params"),
        ({"sampling_params": {"stop_regex": "a"}}, "sampling_params"),
        ({"sampling_params": {"max_new_tokens": -1}}, "sampling_params.max_new_tokens"),
        ({"sampling_params": {"top_p": "x"}}, "sampling_params.top_p"),
        ({"sampling_params": {"n": 2**40}}, "sampling_params.n"),
        ({"return_logprob": True, "top_logprobs_num": 99}, "top_logprobs_num"),
        ({"return_logprob": True, "logprob_start_len": 2}, "logprob_start_len"),
        ({"rid": ["a", "b"]}, "rid"),
        ({"image_data": "cat.png"}, "image_data"),
    ],
)
def test_an_error_names_sglangs_field(server, fields, param):
    response = server.http.post(ROUTE, json={"text": "a", **fields})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_info_routes(server, model):
    for prefix in ["/", "/get_"]:
        assert server.http.get(f"{prefix}model_info").json()["model_path"] == model
        assert server.http.get(f"{prefix}server_info").json()["max_model_len"] == 4096
