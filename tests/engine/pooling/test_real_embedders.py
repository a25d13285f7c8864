"""Real weights against sentence-transformers, through the openai client."""

import openai
import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer

from support.embedders import MINILM, MULTILINGUAL, RERANKER, real_embedder
from support.server import DEVICE, Server

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin has 3,520,031 registered inhabitants in an area of 891.82 km².",
    "  New York City is famous for the Metropolitan Museum of Art.\n",
    "Wie viele Menschen leben in Berlin? Ça dépend, İstanbul'da değil.",
    "柏林有多少人口？ベルリンの人口は ３５０万人です。🦀",
    "Сколько людей живёт в Берлине? [SEP] <mask> </s>",
    "",
    "The city's population has grown steadily since reunification. " * 70,
]
# A GPU computes in float16.
TOLERANCE = 2e-5 if DEVICE == "cpu" else 5e-3


def assert_close(ours, theirs):
    theirs = torch.as_tensor(theirs)
    scale = max(1, theirs.abs().max().item())
    torch.testing.assert_close(torch.tensor(ours), theirs, atol=TOLERANCE * scale, rtol=0)


def client_of(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


@pytest.mark.parametrize("name", [MINILM, MULTILINGUAL])
def test_embeddings_are_those_of_sentence_transformers(name):
    folder = real_embedder(name)
    reference = SentenceTransformer(str(folder), device="cpu")
    with Server(folder, "--device", DEVICE, "--served-model-name", name) as server:
        create = client_of(server).embeddings.create
        reply = create(model=name, input=TEXTS, extra_body={"truncate_prompt_tokens": -1})
        assert_close([item.embedding for item in reply.data], reference.encode(TEXTS))
        tokens = reference.preprocess(TEXTS)["attention_mask"].sum().item()
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == tokens
        with pytest.raises(openai.BadRequestError, match=rf"{reference.max_seq_length} tokens"):
            create(model=name, input=TEXTS)


def test_scores_are_those_of_sentence_transformers():
    folder = real_embedder(RERANKER)
    reference = CrossEncoder(str(folder), device="cpu")
    body = {"query": QUERY, "documents": TEXTS, "truncate_prompt_tokens": -1}
    with Server(folder, "--device", DEVICE) as server:
        results = client_of(server).post("/rerank", body=body, cast_to=object)["results"]
    ranking = reference.rank(QUERY, TEXTS)
    assert results[0]["index"] == ranking[0]["corpus_id"] == 0
    wanted = {item["corpus_id"]: float(item["score"]) for item in ranking}
    scores = [item["relevance_score"] for item in results]
    assert_close(scores, [wanted[item["index"]] for item in results])
    assert scores == sorted(scores, reverse=True)
    assert [item["document"]["text"] for item in results] == [TEXTS[r["index"]] for r in results]
