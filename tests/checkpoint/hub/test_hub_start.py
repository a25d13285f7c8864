"""A start with a model's name: what is refused before any weight comes, and the flags' token."""

import json

import pytest

from checkpoint.hub.hub_user import INDEX, SHARDS, index_of
from checkpoint.hub.mock_hub import REPO
from python.scripts import run
from support.server import DEVICE, sailfin

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_hidden_layers": 1,
    "vocab_size": 64,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
}
UNKNOWN = {"architectures": ["AbacusForCausalLM"], "model_type": "abacus"}
HUGE = {"hidden_size": 65536, "intermediate_size": 2**20, "num_hidden_layers": 256}


def publish(hub, changes=None, files=None):
    """With weights that no start could read."""
    config = json.dumps(CONFIG | (changes or {})).encode()
    hub.publish({"config.json": config, INDEX: index_of(SHARDS)} | SHARDS | (files or {}))


@pytest.fixture
def environment(user):
    unset = ["HF_TOKEN", "HF_TOKEN_PATH", "HF_PROFILE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]
    homes = {"HF_HOME": str(user.cache.parent), "HF_HUB_CACHE": str(user.cache)}
    return user.environment | homes | dict.fromkeys(unset, "") | {"no_proxy": "*"}


def refusal(environment, *flags, command=("serve", "--port=0")):
    done = sailfin(*command, "--model", REPO, "--device", DEVICE, *flags, env=environment)
    assert done.returncode == 1, done.stderr
    return done.stderr


def fetched_weights(hub):
    return any(seen.path.endswith(".safetensors") for seen in hub.seen)


@pytest.mark.parametrize(
    "changes, files, flags, words",
    [
        (UNKNOWN, {}, "", "Abacus"),
        ({"rope_scaling": {"rope_type": "spiral"}}, {}, "", "spiral"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, {}, "", "bitsandbytes"),
        ({}, {"quantize_config.json": b'{"bits": 5, "group_size": 128}'}, "", "bits"),
        ({}, {"generation_config.json": b"[]"}, "", "generation_config.json"),
        ({}, {"tokenizer_config.json": b"{}"}, "", "no tokenizer.json"),
        ({}, {"tokenizer.json": b"{}"}, "", "tokenizer.json"),
        ({}, {}, "--quantization awq", "not quantized"),
        ({}, {}, "--max-model-len 129", "is made for 128"),
        ({}, {}, "-tp 3 --devices 0,0,0", "--tensor-parallel-size to one of"),
        (
            {},
            {},
            "-tp 6 --devices 0,0,0 --nnodes 2 --node-rank 1 --master-addr 127.0.0.1",
            "one of",
        ),
        (HUGE | {"head_dim": 64}, {}, "", "weights and activations need"),
    ],
)
def test_what_cannot_start_is_refused_before_its_weights(
    hub, environment, changes, files, flags, words
):
    publish(hub, changes, files)
    assert words in refusal(environment, *flags.split())
    assert not fetched_weights(hub)


def test_other_commands_judge_first_too(hub, environment):
    publish(hub, UNKNOWN)
    assert "Abacus" in refusal(environment, command=("bench", "one-batch"))
    assert not fetched_weights(hub)


def test_overrides_count_and_notes_are_given_once(hub, environment):
    publish(hub, UNKNOWN)
    log = refusal(environment, "--hf-overrides", json.dumps(CONFIG), "--enable-expert-parallel")
    assert fetched_weights(hub)
    assert log.count("--enable-expert-parallel changes nothing") == 1


def test_python_judges_first_with_its_keywords(hub, environment):
    source = """
        try:
            LLM(MODEL, device=TINY["device"], max_model_len=129)
        except RuntimeError as error:
            print(error)
    """
    publish(hub)
    assert "max_model_len is 129" in " ".join(run(source, REPO, environment))
    assert not fetched_weights(hub)


SHY = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
TOKEN_CASES = [
    ("hf_Given", SHY, "Bearer hf_Given"),
    ("hf_Given", {"HF_PROFILE": "work", "HF_OIDC_RESOURCE": "a/b"}, "Bearer hf_Given"),
    (True, SHY, "Bearer stored"),
    (False, {}, None),
    ("", {}, "Bearer stored"),
]


@pytest.mark.parametrize("value, variables, sent", TOKEN_CASES)
@pytest.mark.parametrize("way", ["flag", "keyword"])
def test_the_flag_decides_on_the_token(hub, environment, way, value, variables, sent):
    publish(hub, UNKNOWN)
    environment |= variables | {"HF_TOKEN": "stored"}
    if way == "flag":
        refusal(environment, "--hf-token", value)
    else:
        source = f"try: LLM(MODEL, hf_token={value!r})\nexcept RuntimeError: pass"
        run(source, REPO, environment)
    assert {seen.authorization for seen in hub.seen if not seen.at_store} == {sent}
