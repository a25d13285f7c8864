"""--logprobs-mode and --max-logprobs, against transformers and its logits processors."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers

from support.checkpoints import RECIPES, VOCAB_SIZE, write_checkpoint
from support.parallel import Layout, serve
from support.parity import random_prompts, token_id
from support.server import DEVICE

pytestmark = pytest.mark.skipif(DEVICE != "cpu", reason="rounding moves a filter's cut")

ROUTE = "/v1/completions"
LOWEST = -9999
FAVOURED = [11, 12]
NAMED = [3, *FAVOURED]
# The favoured tokens repeat, so that lookup has something to draft.
BIAS = {"logit_bias": {str(token): 30 for token in FAVOURED}}
REQUESTS = [
    {"logprobs": 100, "temperature": 0, "repetition_penalty": 1.3, **BIAS},
    {"logprobs": 100, "temperature": 0.8, "top_k": 30, **BIAS},
    {"logprobs": -1, "temperature": 0.7, "top_k": 300, "top_p": 0.8, "min_p": 0.01},
    {"logprobs": 0, "temperature": 2, "top_k": 2, "logprob_token_ids": NAMED, **BIAS},
    {"logprobs": 7, "temperature": 1.5, "allowed_token_ids": list(range(40, 45))},
    {"logprobs": 3, "temperature": 0.5, "prompt_logprobs": -1},
    {"logprobs": 300, "temperature": 1, "prompt_logprobs": 2},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(RECIPES["llama2"], tmp_path_factory.mktemp("llama"))


def processed(logits, before, fields):
    logits = logits.clone()[None]
    for token, bias in fields.get("logit_bias", {}).items():
        logits[0, int(token)] += bias
    allowed = fields.get("allowed_token_ids", range(VOCAB_SIZE))
    steps = [
        transformers.SuppressTokensLogitsProcessor(sorted(set(range(VOCAB_SIZE)) - set(allowed))),
        transformers.RepetitionPenaltyLogitsProcessor(fields.get("repetition_penalty", 1.0)),
        transformers.TemperatureLogitsWarper(float(fields["temperature"] or 1)),
        transformers.MinPLogitsWarper(fields.get("min_p", 0.0)),
        transformers.TopKLogitsWarper(fields.get("top_k", VOCAB_SIZE)),
    ]
    if "top_p" in fields:
        steps.append(transformers.TopPLogitsWarper(fields["top_p"]))
    return transformers.LogitsProcessorList(steps)(torch.tensor([before]), logits)[0]


def check(listed, logits, mode, count, also):
    """`listed` must be the `count` likeliest tokens and those of `also`."""
    due = (logits if mode.endswith("logits") else logits.log_softmax(-1)).clamp(min=LOWEST)
    assert list(listed.values()) == pytest.approx(due[list(listed)].tolist(), abs=2e-3)
    count = VOCAB_SIZE if count == -1 else count
    assert set(also) <= set(listed) and count <= len(listed) <= count + len(also)
    best = sorted(listed.values(), reverse=True)[:count]
    assert best == pytest.approx(due.topk(count).values.tolist(), abs=2e-3)


@pytest.mark.parametrize(
    ("mode", "layout"),
    [
        ("raw_logprobs", Layout(runs_ahead=True)),
        ("raw_logits", Layout()),
        ("processed_logprobs", Layout(runs_ahead=True)),
        ("processed_logits", Layout(tp=3, dp_attention=True)),
    ],
)
def test_each_mode_gives_the_values_of_transformers(folder, mode, layout):
    prompts = random_prompts(1, [9, 20, 70, 5, 3, 90, 33], VOCAB_SIZE)
    flags = ["--logprobs-mode", mode, "--max-logprobs", -1]
    with serve(
        folder, layout, *flags, "--speculative-config", json.dumps({"method": "ngram"})
    ) as server:

        def ask(prompt, fields):
            common = {"max_tokens": 30, "ignore_eos": True, "return_tokens_as_token_ids": True}
            return server.post(ROUTE, prompt=prompt, seed=1, **common, **fields)["choices"][0]

        # Alone, a request is sure to get drafts.
        choices = [ask(prompts[0], REQUESTS[0]), ask(prompts[1], REQUESTS[1])]
        assert server.info()["tokens_per_step"] > 1
        with ThreadPoolExecutor(len(prompts)) as clients:
            choices += clients.map(ask, prompts[2:], REQUESTS[2:])
        server.assert_still_serves()

    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    for prompt, fields, choice in zip(prompts, REQUESTS, choices, strict=True):
        tokens = prompt + [token_id(name) for name in choice["logprobs"]["tokens"]]
        with torch.no_grad():
            logits = reference(torch.tensor([tokens])).logits[0]
        for position, entries in enumerate((choice["prompt_logprobs"] or [])[1:], 1):
            listed = {int(token): entry["logprob"] for token, entry in entries.items()}
            check(listed, logits[position - 1], mode, fields["prompt_logprobs"], [tokens[position]])
        for position, entries in enumerate(choice["logprobs"]["top_logprobs"], len(prompt)):
            row = logits[position - 1]
            if mode.startswith("processed"):
                row = processed(row, tokens[:position], fields)
            listed = {token_id(name): value for name, value in entries.items()}
            also = [tokens[position], *fields.get("logprob_token_ids", [])]
            check(listed, row, mode, fields["logprobs"], also)


def test_too_many_entries_are_refused_at_once(folder):
    with serve(folder, Layout(), "--max-logprobs", -1) as server:
        for fields, field in [({"logprobs": -1}, "logprobs"), ({"prompt_logprobs": -1}, "n")]:
            body = {"prompt": [5] * 50, "max_tokens": 50, "n": 4096, **fields}
            response = server.http.post(ROUTE, json=body)
            assert (response.status_code, response.json()["error"]["param"]) == (400, field)
            assert "such entries" in response.text
