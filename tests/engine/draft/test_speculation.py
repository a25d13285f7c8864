"""Speculation gives the replies that there would be without it, in fewer steps."""

import functools
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.checkpoints import VOCAB_SIZE, edit_config, edit_tensors
from support.drafters import FAVOURED, counter
from support.parallel import LIMITS, SHARES_ALWAYS, Layout, case, reference, serve
from support.parity import complete, random_prompts
from support.programs import real_model_folder
from support.server import DEVICE, Server, sailfin

EXACT = () if DEVICE == "cpu" else ("--deterministic",)
BIAS = {str(token): 100 for token in FAVOURED}
SAMPLING = [
    {"temperature": 0},
    {"temperature": 5},
    {"temperature": 3, "frequency_penalty": 1, "repetition_penalty": 1.01},
    {"temperature": 5, "allowed_token_ids": FAVOURED},
    {"temperature": 4, "top_k": 2, "echo": True},
]


def speculating(model, drafter, **keys):
    named = {"method": "ngram"} if drafter == "lookup" else {"model": str(model(drafter))}
    return "--speculative-config", json.dumps(named | keys)


def replies(server):
    """One request alone, and then a crowd, of which one shares its prefix."""
    prompts = random_prompts(1, [150, 3, 70, 33, 20], VOCAB_SIZE)

    def ask(prompt, sampling):
        return complete(server, [prompt], 60, **{"echo": False, "logit_bias": BIAS, **sampling})[0]

    lone = ask(prompts[0], SAMPLING[1])
    prompts[0] = lone[0].tokens[:180]
    with ThreadPoolExecutor(len(prompts)) as clients:
        return [lone, *clients.map(ask, prompts, SAMPLING)]


@functools.cache
def plain_replies(folder, layout):
    with serve(folder, layout, *EXACT, "--speculative-config", "none") as server:
        assert server.info()["speculative_method"] == "none"
        return replies(server)


@pytest.mark.parametrize("drafter", ["lookup", "head", "small", "dflash2", "dspark"])
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        pytest.param("windows", Layout(runs_ahead=True), id="windows"),
        case("llama", Layout(tp=2, overlap="all", runs_ahead=True)),
        case("mixtral", Layout(tp=2, dp_attention=True, ep=True)),
        case("mixtral", Layout(tp=2, dp=2, ep=True)),
    ],
)
def test_replies_are_the_same_bits(model, name, layout, drafter):
    with serve(model(name), layout, *EXACT, *speculating(model, drafter)) as server:
        assert replies(server) == plain_replies(model(name), layout)
        assert counter(server, "draft_tokens") > counter(server, "accepted_tokens")
        # Those two know nothing of the bias.
        assert counter(server, "accepted_tokens") > 0 or drafter in ("small", "dflash2")
        server.wait_for(running=0, waiting=0, kv_cache_usage=0)


@pytest.mark.parametrize("drafter", ["lookup", "head", "small", "dflash2"])
def test_drafts_are_verified_against_a_prefix_that_is_read_once(model, drafter):
    flags = speculating(model, drafter)
    with serve(model("keen"), Layout(runs_ahead=True), *flags, env=SHARES_ALWAYS) as server:
        prompts = random_prompts(2, [300, 270], VOCAB_SIZE)
        sequences, _ = complete(server, prompts, 40, echo=False, n=3, temperature=0.3)
        assert server.info()["shared_prefix_steps"] > 0
        assert counter(server, "draft_tokens") > 0
    reference(model("keen")).check(sequences)


@pytest.mark.parametrize("quantization", [None, "none"])
def test_a_drafter_is_quantized_unless_that_is_turned_off(model, quantization):
    flags = speculating(model, "head", quantization=quantization)
    with serve(model("llama"), Layout(), *EXACT, *flags) as server:
        assert ("6 to ptpc_fp8" in server.log) == (quantization is None)
        assert replies(server) == plain_replies(model("llama"), Layout())
        assert counter(server, "accepted_tokens") > 0


def changed_head(model, tmp_path, config=None, change=None, name="head"):
    folder = shutil.copytree(model(name), tmp_path / "head")
    edit_config(folder, config or {})
    edit_tensors(folder / "model.safetensors", change or (lambda tensors: None))
    return "--speculative-config", json.dumps({"model": str(folder)})


@pytest.mark.parametrize("name", ["head", "dflash2", "dspark"])
def test_a_drafter_that_gives_nan_costs_no_request(model, tmp_path, name):
    flags = changed_head(model, tmp_path, None, lambda t: t["fc.weight"].fill_(math.nan), name)
    with serve(model("windows"), Layout(), *EXACT, *flags) as server:
        assert replies(server) == plain_replies(model("windows"), Layout())
        assert counter(server, "draft_tokens") > 0


@pytest.mark.parametrize("command", ["serve", "inspect"])
@pytest.mark.parametrize(
    ("config", "change", "reason"),
    [
        ({"hidden_size": 64}, None, "hidden states of width 64, but the model's have 136"),
        ({"vocab_size": 2000}, None, "vocabulary of 2000 tokens, but the model has 1003"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 9]}}, None, "has 10 layers"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [1, 8]}}, None, "fc.weight"),
        ({"architectures": ["DFlashDraftModel"]}, None, "mask_token_id"),
        (None, lambda tensors: tensors["d2t"].add_(700), "outside the 1003 tokens"),
    ],
)
def test_a_drafter_that_does_not_fit_stops_the_start(
    model, tmp_path, command, config, change, reason
):
    flags = changed_head(model, tmp_path, config, change)
    port = ["--port=0"] if command == "serve" else []
    start = sailfin(command, model("llama"), *port, *LIMITS, *flags)
    assert start.returncode != 0
    assert reason in start.stdout + start.stderr


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"num_target_layers": 36}, "a model of 36 layers, but this one has 10"),
        ({"hidden_size": 64}, "hidden states of width 64"),
        ({"target_layer_ids": [1, 9]}, "has 10 layers"),
        ({"architectures": ["DominoDraftModel"]}, "only DFlashDraftModel"),
        ({"final_logit_softcapping": 30}, "final_logit_softcapping"),
    ],
)
def test_a_block_drafter_that_does_not_fit_is_refused(model, tmp_path, config, reason):
    flags = changed_head(model, tmp_path, config, name="dflash2")
    start = sailfin("serve", model("llama"), "--port=0", *LIMITS, *flags)
    assert start.returncode != 0
    assert reason in start.stderr


def test_a_head_that_borrows_embeddings_must_divide_as_the_model_does(model, tmp_path):
    flags = changed_head(model, tmp_path, {"num_attention_heads": 3, "num_key_value_heads": 1})
    report = sailfin("inspect", model("llama"), "--gpu-memory", "24GiB", "-tp", 2, *flags)
    assert "uses the model's embeddings or head, but" in report.stdout


def test_pinned_acceptance(model):
    pins = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2.5}
    flags = speculating(model, "lookup", num_speculative_tokens=4, **pins)
    with serve(model("llama"), Layout(), *flags) as server:
        complete(server, [[1, 2, 3]], 400, echo=False)
        assert "not the model's" in server.log
        length = 1 + counter(server, "accepted_tokens") / counter(server, "steps")
        assert length == pytest.approx(2.5, abs=0.15)


def test_by_default_a_real_model_copies_in_few_steps():
    real_model = real_model_folder()
    line = "The quick brown fox jumps over the lazy dog, and then it runs back into the wood.\n"
    prompt = 3 * line
    request = {"prompt": prompt, "max_tokens": 80, "temperature": 0, "logprobs": 1}
    with Server(real_model, "--device", DEVICE, *EXACT) as server:
        assert "--speculative-config none turns it off" in server.log
        choices = server.post("/v1/completions", **request)["choices"]
        assert counter(server, "steps") < 40
    with Server(real_model, "--device", DEVICE, *EXACT, "--speculative-config", "none") as server:
        assert server.post("/v1/completions", **request)["choices"] == choices
