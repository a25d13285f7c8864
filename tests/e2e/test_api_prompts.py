"""Scores of prompts, and the flags and fields that change what the chat template does."""

import json

import pytest

from support.server import TINY, Server, sailfin

MESSAGES = [{"role": "user", "content": "Name a fish."}]
TEMPLATE = (
    "{{ bos_token }}{{ messages[0].content }}|{{ tone }}|{{ reasoning_effort }}|"
    "{{ enable_thinking }}|{{ documents | tojson }}"
)


def test_prompt_logprobs_are_those_of_an_echo(server):
    request = {"prompt": "The capital of France is Paris", "max_tokens": 1, "echo": True}
    request |= {"temperature": 0, "return_token_ids": True, "return_tokens_as_token_ids": True}
    echo = server.post("/v1/completions", **request, logprobs=3)["choices"][0]["logprobs"]
    (choice,) = server.post("/v1/completions", **request, logprobs=1, prompt_logprobs=3)["choices"]
    first, *positions = choice["prompt_logprobs"]
    assert first is None
    assert [
        {f"token_id:{token}": entry["logprob"] for token, entry in position.items()}
        for position in positions
    ] == echo["top_logprobs"][1:-1]
    assert all(len(top) <= 2 for top in choice["logprobs"]["top_logprobs"][1:])
    best_first = sorted(positions[-1].values(), key=lambda entry: -entry["logprob"])
    assert [entry["rank"] for entry in best_first] == [1, 2, 3]
    assert positions[-1][str(choice["prompt_token_ids"][-1])]["decoded_token"] == " Paris"


def test_a_chat_has_prompt_logprobs_beside_its_choices(server):
    request = {"messages": MESSAGES, "max_tokens": 2, "min_tokens": 2, "prompt_logprobs": 0}
    reply = server.post("/v1/chat/completions", **request, logprobs=True, return_token_ids=True)
    tokens = [int(token) for (token,) in reply["prompt_logprobs"][1:]]
    assert tokens == reply["prompt_token_ids"][1:]
    assert len(reply["choices"][0]["logprobs"]["content"]) == 2
    first, second = server.stream("/v1/chat/completions", **request)
    assert first["prompt_logprobs"] == reply["prompt_logprobs"]
    assert "prompt_logprobs" not in second


def test_no_stop_trim_keeps_the_stop(server):
    request = {"prompt": "1, 2, 3,", "temperature": 0, "stop": ",", "no_stop_trim": True}
    assert server.post("/v1/completions", **request)["choices"][0]["text"] == " 4,"


def test_tokenizer_info_has_the_models_own_settings(server, model):
    with open(f"{model}/tokenizer_config.json") as file:
        config = json.load(file)
    info = server.http.get("/tokenizer_info").json()
    assert {"eos_token", "chat_template", "tokenizer_class"} <= info.keys()
    assert info.items() <= config.items()


@pytest.mark.parametrize("is_file", [True, False])
def test_a_template_and_its_defaults_come_from_flags(model, tmp_path, is_file):
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    flags = ["--chat-template", tmp_path / "chat.jinja" if is_file else TEMPLATE]
    flags += ["--default-chat-template-kwargs", '{"tone": "dry", "enable_thinking": false}']
    with Server(model, *TINY, *flags) as server:
        info = server.http.get("/tokenizer_info").json()
        assert info["chat_template"] == TEMPLATE

        def rendered(**fields):
            request = {"messages": MESSAGES, "max_tokens": 1, "return_token_ids": True, **fields}
            tokens = server.post("/v1/chat/completions", **request)["prompt_token_ids"]
            text = server.post("/detokenize", tokens=tokens)["prompt"]
            return text.removeprefix(f"{info['bos_token']}Name a fish.|")

        assert rendered() == "dry||False|null"
        assert rendered(chat_template_kwargs={"tone": "warm"}) == "warm||False|null"
        assert rendered(reasoning_effort="low", documents=[{}]) == "dry|low|True|[{}]"
        assert rendered(reasoning_effort="none") == "dry|none|False|null"
        assert rendered(thinking={"type": "enabled"}) == "dry||True|null"
        assert rendered(thinking={"type": "disabled", "effort": "low"}) == "dry|low|False|null"
        assert (
            rendered(reasoning={"effort": "high"}, reasoning_effort="none") == "dry|high|True|null"
        )
        own = {"enable_thinking": False}
        assert rendered(reasoning_effort="high", chat_template_kwargs=own) == "dry|high|False|null"


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--chat-template", "missing.jinja"),
        ("--chat-template", "{% if %}"),
        ("--default-chat-template-kwargs", "[]"),
        ("--default-chat-template-kwargs", '{"messages": []}'),
    ],
)
def test_a_bad_template_flag_stops_the_start_before_the_model_is_read(tmp_path, flag, value):
    result = sailfin("serve", tmp_path, "--port=0", flag, value)
    assert result.returncode != 0 and f"cannot read {flag}" in result.stderr
