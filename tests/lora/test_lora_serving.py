"""Naming, loading and unloading adapters, and what is refused."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgspec
import pytest
import torch
import zmq

from checkpoint.hub.mock_hub import REPO, MockHub
from support.adapters import MAX_RANK, PeftReference, lora_flags, mixed_load, write_adapter
from support.checkpoints import VOCAB_SIZE, edit_tensors
from support.fleet import WITH_SECRET, events_flags, eventually, samples, transfer_flags
from support.hybrid import turn
from support.parallel import DTYPE, LIMITS, PAGE, Layout, serve
from support.parity import random_prompts
from support.programs import real_model_folder
from support.server import TINY, Server, sailfin

UPDATES = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
WEIGHTS = "adapter_model.safetensors"
CONFIG = "adapter_config.json"
QUERIES = "base_model.model.model.layers.0.self_attn.q_proj"
ENDLESS = {"prompt": [5], "max_tokens": 500, "ignore_eos": True}


@pytest.fixture(scope="module")
def base(adapted):
    return adapted("llama3")[0]


@pytest.fixture(scope="module")
def adapters(adapted):
    return adapted("llama3")[1]


@pytest.fixture(scope="module")
def reference(base, adapters):
    return PeftReference(base, DTYPE, adapters)


@pytest.fixture(scope="module")
def server(base, adapters):
    flags = *lora_flags(adapters), "--max-loras", 1, "--served-model-name", "base"
    with serve(base, Layout(runs_ahead=True), *flags, *events_flags(), env=UPDATES) as running:
        yield running


def load(server, name, path, **fields):
    body = {"lora_name": name, "lora_path": str(path), **fields}
    return server.http.post("/v1/load_lora_adapter", json=body)


def unload(server, name):
    return server.http.post("/v1/unload_lora_adapter", json={"lora_name": name})


def prompt_of(seed):
    return random_prompts(seed, [3 * PAGE + 5], VOCAB_SIZE)[0]


def gauge(server):
    (sample,) = samples(server, "vllm:lora_requests_info")
    assert abs(sample.value - time.time()) < 60
    return sample.labels


def test_adapters_are_listed_as_children_of_the_base(server, adapters):
    cards = server.http.get("/v1/models").json()["data"]
    assert {card["id"]: card["parent"] for card in cards} == {
        "base": None,
        **dict.fromkeys(adapters, "base"),
    }
    assert server.http.get("/v1/models/some").json()["root"] == str(adapters["some"])
    assert server.http.post("/v1/completions", json={**ENDLESS, "model": "none"}).status_code == 404


def test_an_adapter_and_each_reload_have_their_own_prefix_cache(server, adapters, reference):
    prompt = prompt_of(1)
    assert load(server, "new", adapters["all"]).text == (
        "Success: LoRA adapter 'new' added successfully."
    )
    for name in ["base", "all", "new"]:
        assert [turn(server, prompt, 4, model=name)[1] for _ in range(2)] == [0, 3 * PAGE]
    assert load(server, "new", adapters["some"]).status_code == 400
    assert load(server, "new", adapters["some"], load_inplace=True).status_code == 200
    reply, cached = turn(server, prompt, 4, model="new")
    assert cached == 0
    reference.check_each({"some": [reply]})
    assert [unload(server, "new").status_code for _ in range(2)] == [200, 404]
    assert server.http.get("/v1/models/new").status_code == 404


def test_running_and_waiting_requests_keep_the_weights_that_they_came_for(
    server, adapters, reference
):
    assert gauge(server) == {
        "max_lora": "1",
        "running_lora_adapters": "",
        "waiting_lora_adapters": "",
    }
    load(server, "new", adapters["uneven"]).raise_for_status()
    # More choices than may run at once keep the only slot for seconds.
    hog = {**ENDLESS, "model": "all", "n": 64, "stream": True}
    with ThreadPoolExecutor(1) as client:
        with server.http.stream("POST", "/v1/completions", json=hog):
            waiting = client.submit(turn, server, prompt_of(2), 8, model="new")
            eventually(lambda: gauge(server)["waiting_lora_adapters"] == "all,new")
            assert gauge(server)["running_lora_adapters"] == "all"
            load(server, "new", adapters["some"], load_inplace=True).raise_for_status()
            unload(server, "new").raise_for_status()
            unload(server, "all").raise_for_status()
        reference.check_each({"uneven": [waiting.result()[0]]})
    load(server, "all", adapters["all"]).raise_for_status()
    server.assert_still_serves()


def edit_settings(**changes):
    def edit(folder):
        settings = json.loads((folder / CONFIG).read_text())
        (folder / CONFIG).write_text(json.dumps(settings | changes))

    return edit


def change_tensors(change):
    return lambda folder: edit_tensors(folder / WEIGHTS, change)


def add_module(name, rows=136, columns=136):
    stem = f"base_model.model.{name}"
    pair = {"A": torch.zeros(8, columns), "B": torch.zeros(rows, 8)}
    more = {f"{stem}.lora_{side}.weight": tensor for side, tensor in pair.items()}
    return change_tensors(lambda tensors: tensors.update(more))


DAMAGE = {
    "modules_to_save": edit_settings(modules_to_save=["lm_head"]),
    "biases": edit_settings(bias="all"),
    "Activated LoRA": edit_settings(alora_invocation_tokens=[1]),
    "init_lora_weights": edit_settings(init_lora_weights="pissa_niter_4"),
    "use_a_new_variant": edit_settings(use_a_new_variant=True),
    "peft_type": edit_settings(peft_type="IA3"),
    "target_parameters": edit_settings(target_parameters=["mlp.experts.down_proj"]),
    "gives it 4": edit_settings(r=4),
    "regular expression": edit_settings(alpha_pattern={"(": 1}),
    "too large": edit_settings(lora_alpha=1e300),
    "routed experts": add_module("model.layers.0.mlp.experts.3.up_proj"),
    "model.layers.2.mlp.up_proj": add_module("model.layers.2.mlp.up_proj", rows=200),
    "lm_head": add_module("lm_head", rows=VOCAB_SIZE),
    "the model's takes 136 to 200": add_module("model.layers.1.mlp.up_proj", rows=208),
    "lacks tensor": change_tensors(lambda tensors: tensors.pop(f"{QUERIES}.lora_B.weight")),
    "NaN": change_tensors(lambda tensors: tensors[f"{QUERIES}.lora_A.weight"].fill_(torch.nan)),
    "has no tensors": change_tensors(dict.clear),
    f"has no {WEIGHTS}": lambda folder: (folder / WEIGHTS).unlink(),
    WEIGHTS: lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:-9]),
    CONFIG: lambda folder: (folder / CONFIG).write_text("{"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_bad_adapter_is_refused_by_name_and_replaces_none(server, adapters, tmp_path, words):
    folder = shutil.copytree(adapters["all"], tmp_path / "bad")
    DAMAGE[words](folder)
    response = load(server, "some", folder, load_inplace=True)
    assert response.status_code == 400 and words in response.json()["error"]["message"]
    assert server.http.get("/v1/models/some").json()["root"] == str(adapters["some"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"r": MAX_RANK + 1}, "--max-lora-rank"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "embed_tokens"),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_peft_can_write_and_we_do_not_apply(server, base, tmp_path, settings, words):
    response = load(server, "bad", write_adapter(base, tmp_path, **settings))
    assert response.status_code == 400 and words in response.json()["error"]["message"]


@pytest.mark.parametrize("name", ["", "base", "a,b", "x" * 257])
def test_names_that_could_not_be_served(server, adapters, name):
    response = load(server, name, adapters["all"])
    assert (response.status_code, response.json()["error"]["param"]) == (400, "lora_name")


def test_kv_events_name_the_adapter_of_each_page(server):
    prompt = prompt_of(3)
    for name in "base", "some":
        turn(server, prompt, 1, model=name, cache_salt="salt")

    def stored():
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.connect(server.http.get("/kv_event_sources").json()["0"]["replay_endpoint"])
            socket.send_multipart([b"", bytes(8)])
            batches = iter(socket.recv_multipart, [b"", b"", b"\xff" * 8, b""])
            events = [it for batch in batches for it in msgspec.msgpack.decode(batch[-1])[1]]
        ours = [event for event in events if event.get("token_ids") == prompt[: 3 * PAGE]]
        return len(ours) == 2 and ours

    plain, adapted = eventually(stored)
    assert (plain["lora_name"], plain["extra_keys"]) == (None, [["salt"], None, None])
    assert (adapted["lora_name"], adapted["lora_id"]) == ("some", 2)
    assert adapted["extra_keys"] == [["some", "salt"], ["some"], ["some"]]
    assert not set(plain["block_hashes"]) & set(adapted["block_hashes"])


def test_pages_are_handed_over_only_for_the_same_weights(base, adapters, reference):
    swapped = {"other": adapters["some"], "all": adapters["all"], "some": adapters["uneven"]}
    with (
        serve(base, Layout(), *lora_flags(adapters), *transfer_flags(), env=WITH_SECRET) as first,
        serve(base, Layout(), *lora_flags(swapped), *transfer_flags(), env=WITH_SECRET) as second,
    ):
        for each in first, second:
            each.wait_for(host_cache_pinned=1)
        for name, weights, hit in [("all", "all", 3 * PAGE), ("some", "uneven", 0)]:
            asks = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
            offer = first.post("/v1/completions", prompt=prompt_of(4), model=name, **asks)
            ticket = offer["kv_transfer_params"]
            reply, cached = turn(second, prompt_of(4), 4, model=name, kv_transfer_params=ticket)
            assert cached == hit
            reference.check_each({weights: [reply]})


def test_adapters_beyond_the_hosts_limit_are_read_again(base, adapters, reference, tmp_path):
    copies = {name: shutil.copytree(path, tmp_path / name) for name, path in adapters.items()}
    with serve(base, Layout(), *lora_flags(copies), "--max-cpu-loras", 1) as server:
        reference.check_each(mixed_load(server, copies))
        turn(server, [1], 1, model="some")
        edit_settings(lora_alpha=1)(copies["all"])
        response = server.http.post("/v1/completions", json={**ENDLESS, "model": "all"})
        assert response.status_code == 400 and "files have changed" in response.text
        # Without the variable, the routes are off.
        for response in load(server, "new", adapters["all"]), unload(server, "some"):
            assert response.status_code == 404 and next(iter(UPDATES)) in response.text


def test_an_adapter_comes_from_the_hub_and_then_from_its_cache(base, adapters, reference, tmp_path):
    with closing(MockHub()) as hub:
        hub.publish({file.name: file.read_bytes() for file in adapters["all"].iterdir()})
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
        entry = json.dumps({"name": "all", "path": REPO, "base_model_name": "base"})
        for offline in "", "1":
            variables = env | {"HF_HUB_OFFLINE": offline, "no_proxy": "*"}
            with serve(base, Layout(), "--lora-modules", entry, env=variables) as server:
                reference.check_each({"all": [turn(server, prompt_of(5), 4, model="all")[0]]})
        assert len(hub.downloads_of(WEIGHTS)) == 1


def test_every_protocol_applies_the_adapter_and_names_it(tmp_path):
    model = real_model_folder()
    layer = {"target_modules": ["up_proj", "v_proj"], "layers_to_transform": [0]}
    adapter = write_adapter(model, tmp_path, **layer)
    edit_settings(lora_alpha=1000)(adapter)
    turns = [{"role": "user", "content": "Hello"}]
    limited = {"messages": turns, "max_tokens": 6}
    routes = {
        "/v1/chat/completions": (limited, lambda it: it["choices"][0]["message"]["content"]),
        "/v1/messages": (limited, lambda it: it["content"][0]["text"]),
        "/v1/responses": (
            {"input": turns, "max_output_tokens": 6},
            lambda it: it["output"][0]["content"][0]["text"],
        ),
    }
    with Server(model, *TINY, "--lora-modules", f"tuned={adapter}") as server:
        for path, (body, text_of) in routes.items():
            plain, tuned = (
                server.post(path, model=name, temperature=0, **body)
                for name in (str(model), "tuned")
            )
            assert tuned["model"] == "tuned" and text_of(tuned) != text_of(plain)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--lora-modules", "nameless"], "NAME=PATH"),
        (["--lora-modules", "a=/x", "a=/y"], "twice"),
        (["--lora-modules", "a=/no/such/folder"], "cannot load the adapter 'a'"),
        (["--lora-modules", "a=/x", "--served-model-name", "a"], "a name of the base model"),
        (["--enable-lora", "--max-loras", 4, "--max-cpu-loras", 2], "at least --max-loras"),
        (["--enable-lora", "--max-lora-rank", 513], "from 1 to 512"),
        (["--enable-lora", "--lora-target-modules", "o_proj"], "not supported"),
    ],
)
def test_bad_flags_stop_the_start(base, flags, words):
    done = sailfin("serve", base, "--port=0", *LIMITS, *flags)
    assert done.returncode == 1 and words in done.stderr
