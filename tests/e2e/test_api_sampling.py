"""Each sampling field reaches the sampler. The sampler's own tests check its arithmetic."""

import pytest

from support.server import DEVICE

ROUTE = "/v1/completions"
OPEN_PROMPT = "My favourite word is"


def sample(server, prompt=OPEN_PROMPT, **fields):
    reply = server.post(ROUTE, prompt=prompt, return_token_ids=True, **fields)
    return [tuple(choice["token_ids"]) for choice in reply["choices"]]


@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 1e-6}, {"top_p": 0}, {"min_p": 1}])
def test_a_tight_cut_leaves_only_the_likeliest_token(server, cut):
    hot = {"max_tokens": 1, "temperature": 2, "n": 4, "seed": 1}
    assert len(set(sample(server, **hot))) > 1
    assert set(sample(server, **hot, **cut)) == set(sample(server, max_tokens=1, temperature=0))


def test_a_seed_repeats_and_its_absence_does_not(server):
    hot = {"max_tokens": 3, "temperature": 2, "ignore_eos": True}
    assert sample(server, **hot, seed=7) == sample(server, **hot, seed=7)
    assert sample(server, **hot, seed=7) != sample(server, **hot, seed=-(2**63))
    assert sample(server, **hot, seed=-1) != sample(server, **hot, seed=-1)


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU's order of summation depends on the batch")
@pytest.mark.parametrize("temperature", [0, 1])
def test_on_a_cpu_neighbours_change_no_bit_of_a_reply(server, temperature):
    def logprobs_among(count):
        prompts = [OPEN_PROMPT] + [[100 + i] * i for i in range(1, count + 1)]
        request = {"max_tokens": 4, "ignore_eos": True, "seed": 7, "logprobs": 2}
        reply = server.post(ROUTE, prompt=prompts, temperature=temperature, **request)
        return reply["choices"][0]["logprobs"]

    alone = logprobs_among(0)
    # Each of the smallest batches has a kernel of its own.
    for count in (1, 2, 3, 4, 15):
        assert logprobs_among(count) == alone, f"among {count} others"


@pytest.mark.parametrize(
    ("route", "prompt"),
    [
        (ROUTE, {"prompt": OPEN_PROMPT}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "Name a thing."}]}),
    ],
)
def test_seeded_choices_differ_from_each_other_and_repeat(server, route, prompt):
    request = {"n": 6, "temperature": 1, "seed": 3, "stop": ".", "max_tokens": 4, **prompt}
    server.post(route, **request)  # From here on, every run finds the same prefix in the cache.
    reply = server.post(route, **request, return_token_ids=True)
    ids = [choice["token_ids"] for choice in reply["choices"]]
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    assert len({tuple(tokens) for tokens in ids}) > 1
    assert reply["usage"]["completion_tokens"] == sum(map(len, ids))

    streamed = [[] for _ in ids]
    for chunk in server.stream(route, **request, return_token_ids=True):
        (choice,) = chunk["choices"]
        streamed[choice["index"]] += choice["token_ids"]
    assert streamed == ids


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 2}]
)
def test_a_penalty_breaks_a_narrow_lead(server, tokenizer, penalty):
    """Two tokens are biased far above the rest, so the penalty decides between them."""
    red, blue = tokenizer.encode(" red blue").ids
    request = {"prompt": "Colours:", "max_tokens": 2, "temperature": 0}
    logprob = {}
    for second in (red, blue):
        ids = [*tokenizer.encode(request["prompt"]).ids, red, second]
        reply = server.post(ROUTE, prompt=ids, max_tokens=0, echo=True, logprobs=0)
        logprob[second] = reply["choices"][0]["logprobs"]["token_logprobs"][-1]

    # After " red", a second " red" leads " blue" by one nat.
    bias = {red: 50, blue: 50 + logprob[red] - logprob[blue] - 1}
    assert sample(server, **request, logit_bias=bias) == [(red, red)]
    assert sample(server, **request, logit_bias=bias, **penalty) == [(red, blue)]
