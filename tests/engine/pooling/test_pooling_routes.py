"""The routes, the queue behind them, and the commands, on tiny models."""

import base64
import concurrent.futures
import json
import re
import socket

import httpx
import numpy as np
import pytest
import torch

from support.checkpoints import edit_tensors
from support.embedders import (
    MAX_LENGTH,
    assert_same,
    edit_json,
    embed,
    score,
    texts_of,
    write_embedder,
)
from support.server import Server, sailfin

TEXTS = texts_of(3, 40, 1, 17)
# It takes seconds.
CORPUS = texts_of(MAX_LENGTH - 2) * 8000


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_embedder(root / "embedder", "bert")
    edit_json(root / "embedder/config.json", matryoshka_dimensions=[16, 64])
    write_embedder(root / "reranker", "bert", "AutoModelForSequenceClassification", num_labels=1)
    return root


@pytest.fixture(scope="module")
def embedder(folders):
    with Server(folders / "embedder", "--device", "cpu") as server:
        yield server


@pytest.fixture(scope="module")
def reranker(folders):
    with Server(folders / "reranker", "--device", "cpu") as server:
        yield server


def error_of(server, path, status=400, **fields):
    response = server.http.post(path, json=fields)
    assert response.status_code == status, response.text
    return response.json()["error"]


def metric(server, pattern):
    return float(
        re.search(rf"^vllm:{pattern}\S* (\S+)$", server.http.get("/metrics").text, re.M)[1]
    )


def test_every_form_of_input_and_of_output_has_the_same_values(embedder):
    wanted = embed(embedder, TEXTS)
    ids = [embedder.post("/tokenize", prompt=text)["tokens"] for text in TEXTS]
    assert torch.equal(embed(embedder, ids), wanted)
    assert torch.equal(embed(embedder, ids[1]), wanted[1:2])
    assert torch.equal(embed(embedder, TEXTS[1]), wanted[1:2])
    assert torch.equal(
        embed(embedder, f"<s> {TEXTS[1]} </s>", add_special_tokens=False)[0], wanted[1]
    )
    for name, kind in (("float32", "<f4"), ("float16", "<f2")):
        reply = embedder.post(
            "/invocations", input=TEXTS, encoding_format="base64", embed_dtype=name
        )
        values = [
            np.frombuffer(base64.b64decode(item["embedding"]), kind) for item in reply["data"]
        ]
        assert np.array_equal(values, wanted.numpy().astype(kind))
        assert reply["usage"]["prompt_tokens"] == sum(map(len, ids))


def test_fewer_dimensions_are_normalized_again(embedder):
    wanted = torch.nn.functional.normalize(embed(embedder, TEXTS)[:, :16])
    assert_same(embed(embedder, TEXTS, dimensions=16), wanted)


@pytest.mark.parametrize(("side", "kept"), [(None, slice(4)), ("left", slice(-4, None))])
def test_truncation_spares_the_special_tokens(embedder, side, kept):
    ours = embed(embedder, TEXTS[1], truncate_prompt_tokens=6, truncation_side=side)
    assert torch.equal(ours, embed(embedder, " ".join(TEXTS[1].split()[kept])))


@pytest.mark.parametrize(
    ("fields", "param", "complaint"),
    [
        ({"input": None}, "input", "required"),
        ({"input": []}, "input", "at least one"),
        ({"input": [[]]}, "input", "input[0] has no tokens"),
        ({"input": ["w1", 1.5]}, "input[1]", "a string"),
        ({"input": [100_000]}, "input", "out of vocabulary"),
        ({"input": ["w1", "w1 " * 399]}, "input", "input[1] is too long: 401 tokens > 400"),
        ({"input": ["w1"] * 16385}, "input", "split it"),
        ({"dimensions": 129}, "dimensions", "from 1 to 128"),
        ({"dimensions": 32}, "dimensions", "only for 16, 64 and 128"),
        ({"truncate_prompt_tokens": 0}, "truncate_prompt_tokens", "from 1 to"),
        ({"truncate_prompt_tokens": 1}, "truncate_prompt_tokens", "room for the 2 tokens"),
        ({"truncate_prompt_tokens": 401}, "truncate_prompt_tokens", "400 tokens"),
        ({"encoding_format": "bytes"}, "encoding_format", "base64"),
        ({"encoding_format": "base64", "endianness": "big"}, "endianness", "little"),
        ({"prompt_name": "poem"}, "prompt_name", "only query, document"),
        ({"chat_template_kwargs": {"a": 1}}, "chat_template_kwargs", "no template"),
        ({"messages": []}, "messages", "not supported"),
    ],
)
def test_a_bad_request_names_its_field(embedder, fields, param, complaint):
    error = error_of(embedder, "/v1/embeddings", **{"input": "w1", **fields})
    assert complaint in error["message"] and error["param"] == param


def test_the_routes_that_score_agree(reranker):
    scores = score(reranker, TEXTS[0], TEXTS)
    assert torch.equal(score(reranker, [TEXTS[0]] * len(TEXTS), TEXTS), scores)
    old = reranker.post("/v1/score", text_1=TEXTS[0], text_2=TEXTS[2])
    assert old["data"] == [
        {"index": 0, "object": "score", "score": pytest.approx(scores[2].item())}
    ]
    best = scores.argsort(descending=True).tolist()[:2]
    documents = [{"text": text} for text in TEXTS]
    for path in ("/rerank", "/v1/rerank", "/v2/rerank", "/invocations"):
        reply = reranker.post(path, query=TEXTS[0], documents=documents, top_n=2)
        assert [(item["index"], item["document"]) for item in reply["results"]] == [
            (index, documents[index]) for index in best
        ]
    bare = reranker.post("/rerank", query="w1", documents=TEXTS, top_n=9, return_documents=False)
    assert [set(item) for item in bare["results"]] == [{"index", "relevance_score"}] * len(TEXTS)
    error = error_of(reranker, "/score", queries=TEXTS[:2], documents=TEXTS)
    assert "2 queries for 4 documents" in error["message"]


@pytest.mark.parametrize("head", ["AutoModel", "AutoModelForSequenceClassification"])
def test_a_long_query_counts_for_each_document(tmp_path, head):
    write_embedder(tmp_path, "qwen3", head, num_labels=1, max_position_embeddings=4096)
    with Server(tmp_path, "--device", "cpu", "--max-model-len", 4096) as server:
        error = error_of(server, "/rerank", query="w1 " * 4000, documents=["w2"] * 9000)
    assert "tokens in all; split it" in error["message"]


def test_a_route_that_the_model_cannot_serve_says_so(embedder, reranker):
    assert "is a reranker" in error_of(reranker, "/v1/embeddings", input="w1")["message"]
    body = {"messages": [{"role": "user", "content": "w1"}], "prompt": "w1", "max_tokens": 1}
    for path in ("chat/completions", "completions", "responses", "messages", "completions/render"):
        assert "/v1/embeddings" in error_of(embedder, f"/v1/{path}", **body)["message"]
        assert "/rerank" in error_of(reranker, f"/v1/{path}", **body)["message"]


def test_the_other_routes_work(embedder, reranker):
    for server in (embedder, reranker):
        for path in ("/health", "/health_generate", "/v1/models", "/load", "/flush_cache"):
            assert server.http.get(path).status_code == 200, path
        assert server.http.get("/model_info").json()["is_generation"] is False
    before = metric(embedder, "prompt_tokens_total")
    tokens = embedder.post("/v1/embeddings", input=TEXTS)["usage"]["prompt_tokens"]
    assert metric(embedder, "prompt_tokens_total") == before + tokens


def test_a_query_passes_a_corpus_whose_client_can_leave(embedder):
    body = json.dumps({"input": CORPUS}).encode()
    head = f"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    address = httpx.URL(embedder.url)
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(head.encode() + body)
        embedder.wait_for(running=2)
        embed(embedder, TEXTS)
        assert embedder.info()["waiting"] > len(CORPUS) / 2
    embedder.wait_for(running=0, waiting=0)
    assert embedder.info()["ranks"][0]["requests"] < len(CORPUS)
    assert metric(embedder, r'request_success_total\S*"abort"') == len(CORPUS)


def test_results_depend_on_neither_the_batch_nor_the_replica(embedder, folders):
    texts = texts_of(*range(1, MAX_LENGTH - 2, 7))
    flags = ["--device", "cpu", "--data-parallel-size", 2, "--max-num-batched-tokens", 100]
    with Server(folders / "embedder", *flags) as server:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda first: embed(server, texts[first:]), range(8)))
        assert all(rank["requests"] > 0 for rank in server.info()["ranks"])
    wanted = embed(embedder, texts)
    assert all(torch.equal(ours, wanted[first:]) for first, ours in enumerate(results))


def test_nan_fails_only_the_request_that_has_it(tmp_path):
    _, tokenizer = write_embedder(tmp_path, "bert")

    def spoil(tensors):
        tensors["embeddings.word_embeddings.weight"][tokenizer.vocab["yes"]] = torch.nan

    edit_tensors(tmp_path / "model.safetensors", spoil)
    with Server(tmp_path, "--device", "cpu") as server:
        assert "not finite" in error_of(server, "/v1/embeddings", 500, input="yes")["message"]
        assert embed(server, TEXTS).isfinite().all()


def test_run_batch_takes_embeddings_and_scores(embedder, folders, tmp_path):
    bodies = {
        "/v1/embeddings": {"input": TEXTS},
        "/score": {"queries": "w1", "documents": TEXTS},
        "/v1/rerank": {"query": "w1", "documents": TEXTS},
        "/v1/completions": {"prompt": "w1"},
    }
    lines = [
        json.dumps({"custom_id": url, "url": url, "body": body}) for url, body in bodies.items()
    ]
    (tmp_path / "in").write_text("\n".join(lines))
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    sailfin("run-batch", folders / "embedder", "--device", "cpu", *files)
    records = map(json.loads, (tmp_path / "out").read_text().splitlines())
    responses = {record["custom_id"]: record["response"] for record in records}
    assert responses.pop("/v1/completions")["status_code"] == 400
    for url, key in {"/v1/embeddings": "data", "/score": "data", "/v1/rerank": "results"}.items():
        assert responses[url]["body"][key] == embedder.post(url, **bodies[url])[key]


def test_inspect_says_what_the_model_gives(folders):
    done = sailfin("inspect", folders / "reranker", "--gpu-memory", "80GiB")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (
        "scores from the first token, after a sigmoid" in done.stdout and "float16" in done.stdout
    )
    done = sailfin("inspect", folders / "reranker", "--gpu-memory", "80GiB", "--dtype", "float32")
    assert "no: the GPU kernels do not take float32" in done.stdout
