"""Safetensors files and their index: what loads, and what stops the start."""

import json
import struct

import pytest
import torch

from support.checkpoints import edit_config, edit_tensors
from support.loading import assert_served_as, refusal

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
EMBEDDINGS = "model.embed_tokens.weight"
HEAD = "lm_head.weight"
NORM = "model.norm.weight"
KEYS = "model.layers.1.self_attn.k_proj.weight"


def edit_header(path, change, alignment=0):
    """The values then start `alignment` bytes past a multiple of 8."""
    content = path.read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = json.loads(content[8 : 8 + length])
    change(header)
    text = json.dumps(header).encode()
    text += b" " * ((alignment - len(text)) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + content[8 + length :])


def edit_index(folder, change):
    index = json.loads((folder / INDEX).read_text())
    change(index["weight_map"])
    (folder / INDEX).write_text(json.dumps(index))


def shard_of(folder, tensor):
    return folder / json.loads((folder / INDEX).read_text())["weight_map"][tensor]


HARMLESS = {
    "types mixed in one weight": lambda t: t.update({KEYS: t[KEYS].float()}),
    "saved RoPE table": lambda t: t.update(
        {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(32)}
    ),
    "tied pair under both names": lambda t: t.update({HEAD: t[EMBEDDINGS].clone()}),
    "tied pair under the head's name": lambda t: t.update({HEAD: t.pop(EMBEDDINGS)}),
    "tied pair that differs": lambda t: t.update({HEAD: t[EMBEDDINGS].flip(0)}),
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_loads_as_transformers_does(checkpoint, change):
    folder = checkpoint("qwen2")
    edit_tensors(folder / WEIGHTS, change)
    assert_served_as(folder, folder)


def test_values_need_no_alignment(checkpoint):
    folder = checkpoint("mistral")
    edit_header(folder / WEIGHTS, lambda header: None, alignment=3)
    assert_served_as(folder, checkpoint("mistral"))


MISMATCHES = {
    f"lack tensor {KEYS}": lambda t: t.pop(KEYS),
    f"lack tensor {HEAD}": lambda t: t.pop(HEAD),
    "shape [136, 128], but config.json calls for [128, 136]": lambda t: t.update(
        {KEYS: t[KEYS].T.contiguous()}
    ),
    "shape [1, 136], but config.json calls for [136]": lambda t: t.update({NORM: t[NORM][None]}),
    "type F8_E4M3, but only BF16, F16 and F32": lambda t: t.update(
        {KEYS: t[KEYS].to(torch.float8_e4m3fn)}
    ),
    "tensor lm_head.bias in": lambda t: t.update({"lm_head.bias": torch.ones(3)}),
}


@pytest.mark.parametrize("reason", MISMATCHES)
def test_a_tensor_that_does_not_fit_is_named(checkpoint, reason):
    folder = checkpoint("mistral")
    edit_tensors(folder / WEIGHTS, MISMATCHES[reason])
    assert reason in refusal(folder)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"num_hidden_layers": 1}, "tensor model.layers.1."),
        ({"num_hidden_layers": 3}, "lack tensor model.layers.2."),
        ({"mlp_bias": False}, "tensor model.layers.0.mlp.down_proj.bias in"),
        ({"vocab_size": 1000}, "calls for [1000, 192]"),
    ],
)
def test_a_config_of_another_model_is_noticed(checkpoint, changes, reason):
    folder = checkpoint("llama2")
    edit_config(folder, changes)
    assert reason in refusal(folder)


DAMAGE = {
    "empty": (lambda content: b"", "is truncated"),
    "cut in the length": (lambda content: content[:5], "is truncated"),
    "cut in the header": (lambda content: content[:100], "is truncated"),
    "last byte gone": (lambda content: content[:-1], "is truncated"),
    "byte added": (lambda content: content + b"\0", "its tensors end at"),
    "zeroed": (lambda content: bytes(len(content)), "not a safetensors file"),
    "web page": (lambda content: b"<!DOCTYPE html><html></html>", "not a safetensors file"),
    "pointer": (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "bad JSON": (lambda content: content[:8] + b"\xff" + content[9:], "not valid JSON"),
    "no object": (lambda content: struct.pack("<Q", 2) + b"[]", "must be a JSON object"),
}


@pytest.mark.parametrize(("damage", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_named(checkpoint, damage, reason):
    path = checkpoint("mistral") / WEIGHTS
    path.write_bytes(damage(path.read_bytes()))
    message = refusal(path.parent)
    assert str(path) in message
    assert reason in message


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"dtype": "F12"}, "must be a safetensors type"),
        ({"dtype": "F32"}, "a range of 544 bytes"),
        ({"shape": None}, "shape is null"),
        ({"shape": [-136, -1]}, "no tensor can have that shape"),
        ({"shape": [2**40, 2**40]}, "no tensor can have that shape"),
        ({"data_offsets": [0]}, "a range of 272 bytes"),
        ({"data_offsets": [-272, 0]}, "a range of 272 bytes"),
        ({"data_offsets": [2**64 - 272, 2**64]}, "data_offsets is"),
        ({"data_offsets": [0, 272]}, "the data before it ends at"),
        ({"data_offsets": [2**40, 2**40 + 272]}, "the data before it ends at"),
    ],
    ids=str,
)
def test_a_bad_header_entry_is_refused(checkpoint, fields, reason):
    path = checkpoint("mistral") / WEIGHTS
    edit_header(path, lambda header: header[NORM].update(fields))
    assert reason in refusal(path.parent)


def test_a_folder_without_safetensors_gets_advice(checkpoint):
    folder = checkpoint("mistral")
    (folder / WEIGHTS).rename(folder / "pytorch_model.bin")
    assert "save the model as safetensors" in refusal(folder)


def test_a_dangling_link_is_named(checkpoint):
    path = checkpoint("mistral") / WEIGHTS
    path.unlink()
    path.symlink_to("deleted-blob")
    assert f"cannot read {path}" in refusal(path.parent)


def test_a_missing_shard_is_named(checkpoint):
    shard = shard_of(checkpoint("llama3"), KEYS)
    shard.unlink()
    assert f"{shard} is missing" in refusal(shard.parent)


def test_a_shard_must_hold_what_the_index_says(checkpoint):
    shard = shard_of(checkpoint("llama3"), KEYS)
    edit_tensors(shard, lambda tensors: tensors.pop(KEYS))
    assert f"{shard} lacks tensor {KEYS}" in refusal(shard.parent)


def test_a_tensor_in_two_shards_is_refused(checkpoint):
    folder = checkpoint("llama3")
    edit_tensors(shard_of(folder, EMBEDDINGS), lambda t: t.update({KEYS: torch.ones(1)}))
    assert f"tensor {KEYS} is in both" in refusal(folder)


@pytest.mark.parametrize("shard", ["../other", "a/../../other", "/other", "..\0a", "", 7])
def test_the_index_must_name_files_in_the_folder(checkpoint, shard):
    folder = checkpoint("llama3")
    edit_index(folder, lambda weight_map: weight_map.update({KEYS: shard}))
    assert "not a file inside the model's folder" in refusal(folder)


def test_an_empty_index_is_refused(checkpoint):
    folder = checkpoint("llama3")
    edit_index(folder, dict.clear)
    assert "names no weights" in refusal(folder)


def test_an_unknown_load_format_lists_the_known_ones(checkpoint):
    assert "auto, safetensors or dummy" in refusal(checkpoint("mistral"), "--load-format", "gguf")
