"""Masks reach the rank that samples, on any host, while other ranks wait or idle."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers

from support.hosts import make_hosts, serving
from support.parallel import DTYPE, LIMITS, Layout, case, serve
from support.server import Server

SCHEMA = {"type": "array", "items": {"enum": [1, "two", None]}, "minItems": 3, "maxItems": 5}


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    """Its tokenizer has only the bytes, so most of its vocabulary is padding."""
    copy = shutil.copytree(model("mixtral"), tmp_path_factory.mktemp("bytes") / "model")
    letters = ["<unk>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    vocabulary = {letter: id for id, letter in enumerate(letters)}
    tokenizer = tokenizers.Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(letters[:3])
    tokenizer.save(str(copy / "tokenizer.json"))
    return copy


def replies(server):
    """One constrained request while all other lanes idle, and then a mixed crowd."""

    def ask(seed):
        schema = SCHEMA if seed % 3 < 2 else None
        fields = {"prompt": f"List {seed}", "seed": seed, "guided_json": schema}
        reply = server.post("/v1/completions", **fields, max_tokens=250 if schema else 20)
        text = reply["choices"][0]["text"]
        jsonschema.validate(json.loads(text) if schema else text, schema or {})
        return text

    lone = ask(0)
    with ThreadPoolExecutor(6) as clients:
        return [lone, *clients.map(ask, range(1, 7))]


@pytest.fixture(scope="module")
def on_one_rank(folder):
    with Server(folder, *LIMITS) as server:
        return replies(server)


@pytest.mark.parametrize(
    ("hosts", "layout"),
    [
        case(1, Layout(tp=2, dp_attention=True, ep=True, runs_ahead=True)),
        case(1, Layout(tp=2, runs_ahead=True)),
        case(1, Layout(dp=2, ep=True)),
        case(2, Layout(tp=2, dp_attention=True, overlap="all")),
        case(2, Layout(tp=2, runs_ahead=True)),
    ],
)
@pytest.mark.known_fault
def test_replies_are_those_of_one_rank(folder, on_one_rank, hosts, layout):
    if hosts == 1:
        with serve(folder, layout) as server:
            texts = replies(server)
    else:
        with serving(make_hosts(folder, layout)) as (leader, _):
            texts = replies(leader)
    assert DTYPE != "float32" or texts == on_one_rank
