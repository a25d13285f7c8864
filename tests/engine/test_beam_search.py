"""use_beam_search, against transformers' own search."""

import pytest
import torch
import transformers

from support.checkpoints import RECIPES, VOCAB_SIZE, write_checkpoint
from support.parallel import PAGE, Layout, serve
from support.parity import FLOAT32_TOLERANCE, random_prompts, token_id
from support.server import DEVICE

ROUTE = "/v1/completions"
SEARCH = {"use_beam_search": True, "ignore_eos": True, "return_token_ids": True}
PROMPTS = random_prompts(0, [1, PAGE - 3, 5 * PAGE], VOCAB_SIZE)
PADDING = VOCAB_SIZE + 1
in_float32 = pytest.mark.skipif(DEVICE != "cpu", reason="rounding changes which beams survive")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(RECIPES["llama2"], tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


@pytest.fixture(scope="module", params=[Layout(), Layout(dp=2, runs_ahead=True)], ids=str)
def server(request, folder):
    with serve(folder, request.param) as server:
        yield server


def beams_of(reference, prompt, n, max_tokens, length_penalty=1.0, stop_token_ids=None):
    rows = reference.generate(
        torch.tensor([prompt]),
        num_beams=n,
        num_return_sequences=n,
        max_new_tokens=max_tokens,
        length_penalty=length_penalty,
        eos_token_id=stop_token_ids or [PADDING],
        pad_token_id=PADDING,
    )
    return [[token for token in row[len(prompt) :] if token != PADDING] for row in rows.tolist()]


def assert_same_beams(server, reference, prompts, **fields):
    choices = server.post(ROUTE, prompt=prompts, **SEARCH, **fields)["choices"]
    due = [beam for prompt in prompts for beam in beams_of(reference, prompt, **fields)]
    assert [choice["token_ids"] for choice in choices] == due
    return choices


@in_float32
@pytest.mark.parametrize("n", [2, 10])
def test_the_beams_are_those_of_transformers(server, reference, n):
    assert_same_beams(server, reference, PROMPTS, n=n, max_tokens=8)
    server.assert_still_serves()


@in_float32
@pytest.mark.parametrize("length_penalty", [-1.0, 0.0, 1.0, 2.0])
def test_beams_end_as_in_transformers(server, reference, length_penalty):
    prompt = PROMPTS[1]
    stops = sorted({token for beam in beams_of(reference, prompt, 4, 6) for token in beam[2::3]})
    fields = {"max_tokens": 20, "length_penalty": length_penalty, "stop_token_ids": stops}
    choices = assert_same_beams(server, reference, [prompt], n=4, **fields)
    reasons = ["stop" if each["token_ids"][-1] in stops else "length" for each in choices]
    assert [each["finish_reason"] for each in choices] == reasons
    assert "stop" in reasons or length_penalty > 0


@in_float32
def test_a_beam_has_the_logprobs_of_its_own_tokens(server, reference):
    prompt, fields = PROMPTS[1], {"n": 3, "max_tokens": 5, "return_tokens_as_token_ids": True}
    reply = server.post(ROUTE, prompt=prompt, logprobs=8, **SEARCH, **fields)
    assert reply["usage"]["completion_tokens"] == 3 * 5
    for choice in reply["choices"]:
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + choice["token_ids"][:-1]])).logits[0]
        rows = logits[len(prompt) - 1 :].log_softmax(-1)
        for top, due in zip(choice["logprobs"]["top_logprobs"], rows, strict=True):
            tokens = [token_id(name) for name in top]
            assert set(tokens) >= set(due.topk(8).indices.tolist())
            assert list(top.values()) == pytest.approx(due[tokens].tolist(), abs=FLOAT32_TOLERANCE)


def test_a_stream_has_a_chunk_for_each_beam(server):
    chunks = server.stream(ROUTE, prompt=PROMPTS[0], n=3, max_tokens=4, **SEARCH)
    beams = [tuple(choice["token_ids"]) for chunk in chunks for choice in chunk["choices"]]
    assert [len(beam) for beam in set(beams)] == [4] * 3


def test_a_search_ends_with_its_connection(server):
    body = {"prompt": PROMPTS, "n": 10, "max_tokens": 400, "stream": True, **SEARCH}
    with server.http.stream("POST", ROUTE, json=body) as response:
        assert response.status_code == 200
    server.assert_still_serves()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": 11}, "--max-logprobs"),
        ({"length_penalty": 21}, "length_penalty"),
        ({"min_tokens": 2}, "min_tokens"),
        ({"presence_penalty": 1}, "presence_penalty"),
        ({"allowed_token_ids": [3]}, "allowed_token_ids"),
        ({"echo": True, "logprobs": 1}, "logprobs of the prompt"),
    ],
    ids=str,
)
def test_what_a_search_cannot_honour_is_refused(server, fields, cause):
    response = server.http.post(ROUTE, json={"prompt": [5], **SEARCH, **fields})
    assert response.status_code == 400 and cause in response.text
