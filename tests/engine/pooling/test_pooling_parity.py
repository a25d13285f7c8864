"""Each family against transformers, on the device under test."""

import copy
import json

import pytest
import torch

from support.embedders import FAMILIES, MAX_LENGTH, embed, score, texts_of, write_embedder
from support.server import DEVICE, Server

# The short ones share steps, and the long ones cross the kernels' tiles.
TEXTS = [*texts_of(1, 7, 30, 62, 63, 127, 200, MAX_LENGTH - 2, 300, 3), "w1 <pad> w2"]
POOLS = {
    "CLS": lambda rows: rows[0],
    "LAST": lambda rows: rows[-1],
    "MEAN": lambda rows: rows.mean(0),
    "MAX": lambda rows: rows.amax(0),
}


def serve(folder, *flags):
    return Server(folder, "--device", DEVICE, "--max-num-batched-tokens", 512, *flags)


def assert_agrees(server, ours, model, compute):
    """A 16-bit engine may be twice as far from the truth as transformers is in its type."""
    with torch.no_grad():
        truth = compute(model)
        narrow = copy.deepcopy(model).to(getattr(torch, server.info()["dtype"]))
        allowed = 2 * (compute(narrow).float() - truth).abs().max().item() + 3e-5
    assert truth.std() > 5 * allowed
    torch.testing.assert_close(ours, truth, atol=allowed, rtol=0)


@pytest.mark.parametrize(
    ("family", "pooling"),
    [
        *(("bert", pooling) for pooling in POOLS),
        ("xlm-roberta", "MEAN"),
        ("qwen3", "LAST"),
        ("qwen3", "MEAN"),
        *((family, "LAST") for family in ("qwen2", "llama", "mistral")),
    ],
)
def test_pooled_hidden_states_are_those_of_transformers(tmp_path, family, pooling):
    model, tokenizer = write_embedder(tmp_path, family)

    def compute(model):
        states = (model(**tokenizer(text, return_tensors="pt"))[0][0] for text in TEXTS)
        return torch.stack([POOLS[pooling](rows) for rows in states])

    config = json.dumps({"pooling_type": pooling, "use_activation": False})
    with serve(tmp_path, "--pooler-config", config) as server:
        assert server.info()["max_model_len"] == MAX_LENGTH
        assert_agrees(server, embed(server, TEXTS), model, compute)
        # In a step of their own, long texts take a GPU's other attention kernel.
        alone = torch.cat([embed(server, text) for text in TEXTS])
        assert_agrees(server, alone, model, compute)


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "qwen3"])
def test_scores_are_the_logits_of_transformers(tmp_path, family):
    head = "AutoModelForSequenceClassification"
    model, tokenizer = write_embedder(tmp_path, family, head, num_labels=1)
    queries, documents = texts_of(*range(1, 33)), texts_of(*range(250, 10, -8), 2, 1)

    def compute(model):
        pairs = zip(queries, documents, strict=True)
        return torch.cat([model(**tokenizer(*pair, return_tensors="pt"))[0][0] for pair in pairs])

    with serve(tmp_path) as server:
        logits = score(server, queries, documents, use_activation=False)
        assert_agrees(server, logits, model, compute)
        torch.testing.assert_close(score(server, queries, documents), logits.sigmoid())


@pytest.mark.parametrize("family", ["bert", "qwen3"])
def test_a_model_can_be_quantized_while_it_loads(tmp_path, family):
    write_embedder(tmp_path, family, intermediate_size=256)
    with serve(tmp_path) as plain:
        wanted, plain_bytes = embed(plain, TEXTS), plain.info()["ranks"][0]["weight_bytes"]
    with serve(tmp_path, "--quantization", "fp8") as server:
        assert server.info()["ranks"][0]["weight_bytes"] < 0.7 * plain_bytes
        cosines = (embed(server, TEXTS) * wanted).sum(1)
    assert 0.98 < cosines.min() < 0.99999


@pytest.mark.parametrize("family", FAMILIES)
def test_random_weights_need_only_a_config(tmp_path, family):
    write_embedder(tmp_path, family)
    (tmp_path / "model.safetensors").unlink()
    with serve(tmp_path, "--load-format", "dummy") as server:
        torch.testing.assert_close(embed(server, TEXTS).norm(dim=1), torch.ones(len(TEXTS)))
